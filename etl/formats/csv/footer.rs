//! Tells a table's totals, headings and notes from its data.
//!
//! A label alone proves nothing, as a company may be called Total. The row must also add up the rows above it, leave
//! out what they all have, or have words where they have numbers or dates. A last row that is only cut short is data.

use std::cell::Cell;

use super::labels::{LABEL_CELLS, Label, says_there_is_none};
use super::sample::{SampledTable, is_rule};
use super::split::Row;
use super::totals::Sums;
use crate::data::types::Shape;

/// Beside a row of so many cells, one of two cells is no record of the same kind.
const WIDE_ROW_CELLS: usize = 6;
const MOST_LABELLED_ROWS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    Data,
    /// Data, though it is labelled as a total.
    CalledTotal,
    Totals,
    /// A comment, or the caption of a group of rows.
    Heading,
    /// These two are data if any data follows.
    TotalsIfLast,
    NoteIfLast,
}

#[derive(Default)]
pub struct FooterDetector {
    sums: Sums,
    /// As in `SampledTable`.
    shapes: Vec<Shape>,
    required: usize,
    width: usize,
    /// No row of the sample that is like the others starts with a letter.
    starts_with_digits: bool,
    /// The first columns, but for those of numbers or dates.
    label_columns: Vec<usize>,
    /// The columns that the sample's fullest row fills.
    fullest: Vec<usize>,
    /// The table is a report, whose groups of rows have captions or subtotals.
    has_groups: bool,
    /// The line of a first row that adds up those below it.
    leading_total: Option<u64>,
    /// The rows of data that came after a blank one.
    spaced: u64,
    has_sum_formulas: bool,
    /// The row before was not data.
    is_in_footer: bool,
    /// The row before was a line drawn across the table.
    follows_rule: bool,
    /// A row labelled as a total has been taken for data, so the next such row is of its kind.
    has_data_called_total: bool,
    /// How many rows have been looked at closely for nothing but their label.
    whole_labelled_rows: Cell<u64>,
}

impl FooterDetector {
    /// For rows of `width` fields, of which `required` must be there. `is_whole` says that `table` has all the rows.
    pub fn new(table: &SampledTable<'_>, required: usize, width: usize, is_whole: bool) -> Self {
        let first_column = || table.rows().filter(|row| Some(&row.shapes[0]) == table.shapes.first());
        let mut detector = Self {
            shapes: table.shapes.clone(),
            starts_with_digits: matches!(table.shapes.first(), Some(Shape::Number | Shape::Time))
                && !first_column().any(|row| row.row.get(0).starts_with(char::is_alphabetic)),
            required,
            width,
            ..Self::default()
        };
        let may_have_label = |&column: &usize| match column {
            0 => !detector.starts_with_digits,
            _ => table.shapes.get(column).is_some_and(|shape| !shape.is_typed()),
        };
        detector.label_columns = (0..LABEL_CELLS).filter(may_have_label).collect();
        if let Some(fullest) = table.rows().max_by_key(|row| row.cells().count()) {
            detector.fullest = (0..fullest.filled).filter(|&column| !fullest.row.get(column).is_empty()).collect();
        }
        if table.rows().any(|row| row.cells().take(LABEL_CELLS).any(Label::may_be_in)) {
            detector.find_leading_total(table, is_whole);
            if is_whole {
                detector.find_groups(table);
            }
        }
        detector
    }

    /// In a short table, two totals that each add up the rows above them are subtotals, and so is one that repeats a
    /// caption. A long table with rows called Total is statistics, in which they are data.
    fn find_groups(&mut self, table: &SampledTable<'_>) {
        let (mut sums, mut captions, mut subtotals) = (Sums::default(), Vec::new(), 0);
        let is_total = |row: &Row| Label::of(row) > Some(Label::Summary);
        for sampled in table.rows() {
            let row = &sampled.row;
            if is_total(row) && sums.compare(row).adds_up {
                let repeats_caption = captions.iter().any(|caption| row.raw().contains(caption));
                subtotals += if repeats_caption { 2 } else { 1 };
                sums.begin_group();
            } else if let [caption] = sampled.cells().take(2).collect::<Vec<_>>()[..] {
                captions.push(caption);
            } else {
                sums.add(row, self.required);
            }
        }
        self.has_groups = subtotals > 1;
    }

    /// A first row called Total is one if it adds up the rest, or leaves out words or dates that they all have.
    fn find_leading_total(&mut self, table: &SampledTable<'_>, is_whole: bool) {
        let is_total = |row: &Row| Label::of(row) >= Some(Label::BareTotal);
        let Some(first) = table.rows().next().filter(|first| is_total(&first.row)) else { return };
        let mut below = Sums::default();
        table.rows().skip(1).for_each(|row| below.add(&row.row, self.required));
        let is_left_out = |column: usize| {
            first.row.get(column).is_empty()
                && table.shapes[column] != Shape::Number
                && table.rows().skip(1).all(|row| !row.row.get(column).is_empty() && !is_total(&row.row))
        };
        let lacks_details = below.rows > 1 && (0..table.shapes.len()).any(is_left_out);
        self.leading_total =
            (lacks_details || (is_whole && below.compare(&first.row).adds_up)).then_some(first.row.line);
    }

    /// Whether a row has a cell or two, and only in columns of its own, as a statement's balances may have.
    fn lies_beside_the_table(&self, row: &Row) -> bool {
        self.fullest.len() >= WIDE_ROW_CELLS
            && self.fullest.iter().all(|&column| row.get(column).is_empty())
            && row.cells().count() <= 2
    }

    /// Takes the verdict on a row.
    #[inline]
    pub fn add(&mut self, row: &Row, kind: RowKind) {
        self.is_in_footer = !matches!(kind, RowKind::Data | RowKind::CalledTotal | RowKind::Heading)
            && self.leading_total != Some(row.line);
        self.follows_rule = kind == RowKind::Heading && is_rule(row);
        match kind {
            RowKind::Data | RowKind::CalledTotal => {
                self.spaced += u64::from(row.follows_blank && self.sums.rows > 0);
                self.has_sum_formulas |= row.has_sum_formula;
                self.has_data_called_total |= kind == RowKind::CalledTotal;
                self.sums.add(row, self.required);
            }
            RowKind::Totals | RowKind::Heading => self.sums.begin_group(),
            RowKind::TotalsIfLast | RowKind::NoteIfLast => {}
        }
    }

    #[inline]
    pub fn classify(&self, row: &Row) -> RowKind {
        let is_whole = !row.get(0).is_empty()
            && !row.get(self.required.saturating_sub(1)).is_empty()
            && row.len() <= self.width + 1;
        if is_whole && !self.stands_out(row) { RowKind::Data } else { self.classify_closely(row) }
    }

    #[inline]
    fn stands_out(&self, row: &Row) -> bool {
        let starts_with_letter = || row.get(0).as_bytes().first().is_some_and(u8::is_ascii_alphabetic);
        row.follows_blank
            || self.is_in_footer
            || row.has_sum_formula
            || (self.starts_with_digits && starts_with_letter())
            || self.label_columns.iter().any(|&column| Label::may_be_in(row.get(column)))
    }

    #[inline(never)]
    fn classify_closely(&self, row: &Row) -> RowKind {
        let mut cells = row.iter().enumerate().filter(|(_, text)| !text.is_empty());
        let Some((column, first)) = cells.next() else { return RowKind::Data };
        let is_alone = cells.next().is_none() && self.width > 1;
        let is_misshapen = row.len() < self.required || row.filled() > self.width;
        let has_gap = self.sums.has_gap(row);
        if self.lies_beside_the_table(row) {
            return RowKind::Heading;
        } else if !(is_alone || is_misshapen || has_gap || self.stands_out(row)) {
            return RowKind::Data;
        }
        let is_word = Shape::of(first) == Shape::Word;
        let is_misplaced = is_word && matches!(self.shapes.get(column), Some(Shape::Number | Shape::Time));
        let opens_the_body = self.sums.rows == 0 && is_misshapen && is_misplaced && first.contains(' ');
        let is_caption = is_alone && (first.ends_with(':') || self.has_groups || opens_the_body);
        let is_comment = first.starts_with('#') && (is_misshapen || (is_alone && is_misplaced));
        if (is_word && (is_caption || is_comment)) || (is_misshapen && is_rule(row)) {
            return RowKind::Heading;
        }
        let totals = self.classify_totals(row, has_gap, is_misplaced);
        if totals != RowKind::Data {
            return totals;
        }
        let is_apart =
            (row.follows_blank && self.spaced * 2 < self.sums.rows.max(1)) || self.is_in_footer || self.follows_rule;
        // Words that are cut off are few, and are no sentence.
        let words = first.split_whitespace().count();
        let is_prose = first.ends_with(':')
            || first.contains(": ")
            || first.starts_with(['(', '*', '©', '['])
            || (is_alone && (words > 4 || (self.sums.rows == 0 && says_there_is_none(first))));
        let may_be_cut_value = words < 2 && first.starts_with(|c: char| c.is_ascii_digit());
        let is_unlike_data = is_misshapen || (is_alone && (has_gap || self.sums.rows == 0));
        let is_note = match is_word {
            _ if self.is_in_footer && (is_misshapen || has_gap) => true,
            true if column > 0 && self.sums.lacks_most(row) => true,
            true if is_misplaced && !may_be_cut_value => is_unlike_data || is_apart,
            true => is_unlike_data && (is_prose || (is_apart && (is_alone || !self.begins_like_data(row)))),
            false => false,
        };
        if is_note { RowKind::NoteIfLast } else { RowKind::Data }
    }

    fn begins_like_data(&self, row: &Row) -> bool {
        row.iter().zip(&self.shapes).all(|(text, column)| !column.is_typed() || Shape::of(text) != Shape::Word)
    }

    fn classify_totals(&self, row: &Row, has_gap: bool, is_misplaced: bool) -> RowKind {
        let label = Label::of(row).filter(|_| self.width > 1);
        let has_new_formula = row.has_sum_formula && !self.has_sum_formulas;
        let lacks_first_cell = has_gap && row.get(0).is_empty();
        if self.leading_total == Some(row.line) {
            return RowKind::Totals;
        } else if label.is_none() && !(has_new_formula || is_misplaced || lacks_first_cell) {
            return RowKind::Data;
        }
        let is_plainly_total = label >= Some(Label::BareTotal);
        // Where many whole rows have such labels, they are data, and adding up each would cost more than the load.
        let is_whole = !(is_misplaced || has_gap || self.has_groups || self.is_in_footer || row.follows_blank)
            && label != Some(Label::Subtotal);
        if is_whole && self.whole_labelled_rows.replace(self.whole_labelled_rows.get() + 1) > MOST_LABELLED_ROWS {
            return if is_plainly_total { RowKind::CalledTotal } else { RowKind::Data };
        }
        let figures = self.sums.compare(row);
        match label {
            None if figures.adds_up
                && self.sums.rows > 1
                && (has_new_formula || is_misplaced || figures.stand_alone) =>
            {
                RowKind::TotalsIfLast
            }
            Some(Label::Summary) if has_gap || is_misplaced || figures.are_all_sums_or_means => RowKind::TotalsIfLast,
            None | Some(Label::Summary) => RowKind::Data,
            Some(_) if is_misplaced && (is_plainly_total || figures.adds_up) => RowKind::Totals,
            Some(label) if figures.adds_up && (has_gap || self.has_groups || label == Label::Subtotal) => {
                RowKind::Totals
            }
            Some(_) if is_plainly_total && self.has_data_called_total => RowKind::CalledTotal,
            Some(_) if figures.adds_up || is_misplaced || self.is_in_footer => RowKind::TotalsIfLast,
            // The total of one row is that row again, and the total of none is zero.
            Some(label) if is_plainly_total && (has_gap || figures.are_trivial || label == Label::TotalOf) => {
                RowKind::TotalsIfLast
            }
            Some(_) if is_plainly_total => RowKind::CalledTotal,
            Some(_) => RowKind::Data,
        }
    }
}
