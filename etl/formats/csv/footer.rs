//! Tells a table's totals, headings and notes from its data.
//!
//! A label alone proves nothing, as a company may be called Total. The row must also add up the rows above it, leave
//! out what they all have, or have words where they have numbers or dates. A last row that is only cut short is data.

use super::split::Row;
use super::totals::Sums;
use crate::data::types::Shape;

const TOTAL_WORDS: &str = "total totals totale totales totais totaal totaux totalt totali sum soma suma somme summe summa \
    gesamt gesamtsumme gesamtbetrag subtotal subtotals sub-total sous-total zwischensumme";
/// Words for other figures that close a table.
const SUMMARY_WORDS: &str =
    "average mean median count balance saldo solde kontostand endsaldo média media promedio moyenne mittelwert";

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

pub struct FooterDetector {
    pub sums: Sums,
    /// As in `Table`.
    shapes: Vec<Shape>,
    required: usize,
    width: usize,
    /// The rows of data that came after a blank one.
    spaced: u64,
    has_sum_formulas: bool,
    /// The row before was not data.
    is_in_footer: bool,
    /// A row labelled as a total has been taken for data, so the next such row is of its kind.
    has_data_called_total: bool,
    has_headings: bool,
}

impl FooterDetector {
    pub fn new(shapes: Vec<Shape>, required: usize, width: usize) -> Self {
        Self {
            sums: Sums::default(),
            shapes,
            required,
            width,
            spaced: 0,
            has_sum_formulas: false,
            is_in_footer: false,
            has_data_called_total: false,
            has_headings: false,
        }
    }

    /// Takes the verdict on a row.
    #[inline]
    pub fn add(&mut self, row: &Row, kind: RowKind) {
        self.is_in_footer = !matches!(kind, RowKind::Data | RowKind::CalledTotal | RowKind::Heading);
        match kind {
            RowKind::Data | RowKind::CalledTotal => {
                self.spaced += u64::from(row.follows_blank && self.sums.rows > 0);
                self.has_sum_formulas |= row.has_sum_formula;
                self.has_data_called_total |= kind == RowKind::CalledTotal;
                self.sums.add(row, self.required);
            }
            RowKind::Totals | RowKind::Heading => {
                self.has_headings |= kind == RowKind::Heading;
                self.sums.begin_group();
            }
            RowKind::TotalsIfLast | RowKind::NoteIfLast => {}
        }
    }

    #[inline]
    pub fn classify(&self, row: &Row) -> RowKind {
        let first = row.get(0);
        let is_whole =
            !first.is_empty() && !row.get(self.required.saturating_sub(1)).is_empty() && row.len() <= self.width + 1;
        let is_plain =
            is_whole && !(row.follows_blank || self.is_in_footer || row.has_sum_formula || may_be_label(first));
        if is_plain { RowKind::Data } else { self.classify_closely(row) }
    }

    fn classify_closely(&self, row: &Row) -> RowKind {
        let mut cells = row.iter().enumerate().filter(|(_, text)| !text.is_empty());
        let Some((column, first)) = cells.next() else { return RowKind::Data };
        let is_alone = cells.next().is_none() && self.width > 1;
        let is_apart = (row.follows_blank && self.spaced * 2 < self.sums.rows.max(1)) || self.is_in_footer;
        let is_misshapen = row.len() < self.required || row.filled() > self.width;
        let has_gap = self.sums.has_gap(row);
        if !(is_alone
            || is_apart
            || is_misshapen
            || has_gap
            || row.has_sum_formula
            || may_be_label(first)
            || self.has_headings)
        {
            return RowKind::Data;
        }
        let is_word = Shape::of(first) == Shape::Word;
        let is_misplaced =
            is_word && self.shapes.get(column).is_some_and(|shape| matches!(shape, Shape::Number | Shape::Time));
        if is_word
            && ((is_alone && first.ends_with(':'))
                || (first.starts_with('#') && (is_misshapen || (is_alone && is_misplaced))))
        {
            return RowKind::Heading;
        }
        let totals = self.classify_totals(row, first, has_gap, is_misplaced);
        if totals != RowKind::Data {
            return totals;
        }
        // Words that are cut off are few, and are no sentence.
        let words = first.split_whitespace().count();
        let is_prose = first.ends_with(':')
            || first.contains(": ")
            || first.starts_with(['(', '*', '©', '['])
            || (is_alone && words > 4);
        let may_be_cut_value = words < 2 && first.starts_with(|c: char| c.is_ascii_digit());
        let is_unlike_data = is_misshapen || (is_alone && (has_gap || self.sums.rows == 0));
        let is_note = match is_word {
            true if is_misplaced && !may_be_cut_value => is_unlike_data || is_apart,
            true => {
                is_unlike_data
                    && (is_apart || is_prose)
                    && (is_alone || is_prose || self.is_in_footer || !self.begins_like_data(row))
            }
            false => self.is_in_footer && is_misshapen,
        };
        if is_note { RowKind::NoteIfLast } else { RowKind::Data }
    }

    fn begins_like_data(&self, row: &Row) -> bool {
        row.iter().zip(&self.shapes).all(|(text, column)| !column.is_typed() || Shape::of(text) != Shape::Word)
    }

    fn classify_totals(&self, row: &Row, first: &str, has_gap: bool, is_misplaced: bool) -> RowKind {
        let words: Vec<String> =
            first.split([' ', ':']).filter(|word| !word.is_empty()).take(6).map(str::to_lowercase).collect();
        let is_among = |list: &str, word: &String| list.split_ascii_whitespace().any(|known| known == word);
        let total_words = words.iter().filter(|word| is_among(TOTAL_WORDS, word) || *word == "grand").count();
        let is_labelled = words.iter().any(|word| is_among(TOTAL_WORDS, word));
        let is_bare = is_labelled && total_words == words.len();
        let has_new_formula = row.has_sum_formula && !self.has_sum_formulas;
        if self.sums.rows == 0 || self.width < 2 {
            return if is_bare && self.width > 1 { RowKind::CalledTotal } else { RowKind::Data };
        } else if !is_labelled && !has_gap && !has_new_formula && !is_misplaced {
            return RowKind::Data;
        }
        let comparison = self.sums.compare(row);
        if is_labelled {
            let is_subtotal =
                words.iter().any(|word| is_among(TOTAL_WORDS, word) && word.starts_with(['s', 'z']) && word.len() > 7);
            return match comparison.adds_up {
                _ if is_misplaced && (is_bare || comparison.adds_up) => RowKind::Totals,
                true if has_gap || is_subtotal || self.has_headings => RowKind::Totals,
                _ if self.has_data_called_total && is_bare => RowKind::CalledTotal,
                true => RowKind::TotalsIfLast,
                false if is_misplaced || (has_gap && (is_bare || self.is_in_footer)) => RowKind::TotalsIfLast,
                false if is_bare => RowKind::CalledTotal,
                false => RowKind::Data,
            };
        }
        let is_summary = words.iter().any(|word| is_among(SUMMARY_WORDS, word)) && (has_gap || is_misplaced);
        let is_sum = comparison.adds_up
            && (has_new_formula || is_misplaced || (comparison.has_only_sums && row.get(0).is_empty()));
        if is_summary || is_sum { RowKind::TotalsIfLast } else { RowKind::Data }
    }
}

/// Whether `text` starts or ends as a word for a total or a summary does, or as a comment.
#[inline]
fn may_be_label(text: &str) -> bool {
    let lower = |bytes: &[u8; 3]| bytes.map(|byte| byte | 0x20);
    let (Some(start), Some(end)) = (text.as_bytes().first_chunk().map(lower), text.as_bytes().last_chunk().map(lower))
    else {
        return false;
    };
    matches!(
        &start,
        b"tot" | b"gra" | b"sum" | b"som" | b"sou" | b"sub" | b"ges" | b"zwi" | b"ave" | b"mea" | [b'#', ..]
    ) || end == *b"tal"
}

/// The count in a note such as `(3 rows)` or `Total records: 3`.
pub fn stated_count(note: &Row) -> Option<u64> {
    let text = note.iter().collect::<Vec<_>>().join(" ").to_lowercase();
    let words: Vec<&str> = text.split([' ', '(', ')', ':']).filter(|word| !word.is_empty()).collect();
    let is_filler =
        |word: &&str| matches!(*word, "total" | "number" | "of" | "count" | "affected" | "selected." | "exported");
    match words.into_iter().filter(|word| !is_filler(word)).collect::<Vec<_>>()[..] {
        [count, "row" | "rows" | "record" | "records"] | ["row" | "rows" | "record" | "records", count] => {
            count.parse().ok()
        }
        _ => None,
    }
}
