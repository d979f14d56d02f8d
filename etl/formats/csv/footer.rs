//! Tells a table's totals and footers from its data.
//!
//! A label alone proves nothing, as a company may be called Total. The row must also add up the
//! rows above it, or leave out what they all have. Only the first rows are added up, so that a
//! long file costs nothing: there, a total is what exceeds their sum.

use super::split::Row;
use crate::data::cell::Cell;
use crate::data::types::{amounts, is_value};

const SUMMED_ROWS: u64 = 1_000;
const LABELS: [&str; 15] = [
    "total",
    "totals",
    "totale",
    "totales",
    "totais",
    "totaal",
    "totaux",
    "grand",
    "sum",
    "soma",
    "suma",
    "summe",
    "gesamt",
    "subtotal",
    "subtotals",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Footer {
    Totals,
    /// Totals if no row follows, and else data.
    TotalsIfLast,
    Note,
}

/// What the rows of data have had in one column. Sums are by decimal mark.
#[derive(Clone, Default)]
struct ColumnSums {
    filled: u64,
    sum: [f64; 2],
    since_subtotal: [f64; 2],
}

/// The rows of data so far.
#[derive(Default)]
pub struct FooterDetector {
    columns: Vec<ColumnSums>,
    rows: u64,
    /// Those that came after a blank row.
    spaced: u64,
    has_sum_formulas: bool,
    at_note: bool,
}

impl FooterDetector {
    /// Takes a row of data, of which the first `width` fields count.
    #[inline]
    pub fn add(&mut self, row: &Row, width: usize) {
        self.rows += 1;
        self.spaced += u64::from(row.follows_blank && self.rows > 1);
        self.has_sum_formulas |= row.has_sum_formula;
        self.at_note = false;
        if self.rows <= SUMMED_ROWS {
            self.add_up(row, width);
        }
    }

    fn add_up(&mut self, row: &Row, width: usize) {
        self.columns.resize_with(width, ColumnSums::default);
        for (field, column) in self.columns.iter_mut().enumerate() {
            column.filled += u64::from(!row.get(field).is_empty());
            for (mark, amount) in amounts(row.cell(field)).into_iter().enumerate() {
                column.sum[mark] += amount.unwrap_or(0.0);
                column.since_subtotal[mark] += amount.unwrap_or(0.0);
            }
        }
    }

    /// Takes a row that is not data.
    pub fn pass(&mut self, footer: Footer) {
        self.at_note = footer == Footer::Note;
        self.columns.iter_mut().for_each(|column| column.since_subtotal = [0.0; 2]);
    }

    #[inline]
    pub fn classify(&self, row: &Row) -> Option<Footer> {
        let first = row.get(0);
        let is_plain = !(first.is_empty() || row.follows_blank || self.at_note || row.has_sum_formula);
        if (is_plain && label(first).is_none()) || self.rows == 0 { None } else { self.classify_closely(row) }
    }

    fn classify_closely(&self, row: &Row) -> Option<Footer> {
        let filled = || row.iter().filter(|text| !text.is_empty());
        let always_filled = |column: &ColumnSums| column.filled == self.rows.min(SUMMED_ROWS);
        let has_gap =
            self.columns.iter().zip(row.iter()).any(|(column, text)| text.is_empty() && always_filled(column));
        let first = filled().next()?;
        let is_apart = (row.follows_blank && self.spaced * 2 < self.rows) || self.at_note;
        if is_apart && has_gap && filled().count() == 1 && !is_value(first) {
            return Some(Footer::Note);
        }
        let (label, has_new_formula) = (label(first), row.has_sum_formula && !self.has_sum_formulas);
        if label.is_none() && !has_gap && !has_new_formula {
            return None;
        }
        let (mut numbers, mut sums, mut serials) = (0, 0, 0);
        for (field, column) in self.columns.iter().enumerate() {
            let amounts = amounts(row.cell(field));
            let is_sum = self.is_sum(column, amounts);
            numbers += usize::from(amounts != [None; 2]);
            sums += usize::from(is_sum);
            serials += usize::from(is_sum && amounts[0] == Some(self.rows as f64 + 1.0));
        }
        // The third row's number is the sum of the first two by chance.
        let adds_up = sums > 0 && (sums == numbers || sums > serials) && (self.rows > 1 || has_gap);
        match label {
            Some(word) if adds_up && (has_gap || word.starts_with("sub")) => Some(Footer::Totals),
            Some(word) => {
                let is_bare =
                    first.trim_end_matches(':').len() == word.len() || first.eq_ignore_ascii_case("grand total");
                (adds_up || (has_gap && is_bare)).then_some(Footer::TotalsIfLast)
            }
            None => {
                let only_sums = self.rows > 1 && sums == filled().count() && row.cell(0) == Cell::Untyped("");
                (adds_up && (has_new_formula || only_sums)).then_some(Footer::TotalsIfLast)
            }
        }
    }

    fn is_sum(&self, column: &ColumnSums, amounts: [Option<f64>; 2]) -> bool {
        amounts.into_iter().enumerate().any(|(mark, amount)| {
            let Some(amount) = amount.filter(|&amount| amount != 0.0) else { return false };
            let sum = column.sum[mark];
            // Amounts that were rounded one by one miss their total by a little.
            let slack = if sum.fract() == 0.0 && amount.fract() == 0.0 { 0.0 } else { amount.abs() * 1e-4 };
            match self.rows > SUMMED_ROWS {
                true => sum != 0.0 && amount / sum >= 1.0,
                false => [sum, column.since_subtotal[mark]].iter().any(|sum| (amount - sum).abs() <= slack),
            }
        })
    }
}

/// The word for a total that `text` starts with.
#[inline]
fn label(text: &str) -> Option<&'static str> {
    let start = text.as_bytes().first_chunk::<3>()?.map(|byte| byte | 0x20);
    if !matches!(&start, b"tot" | b"gra" | b"sum" | b"som" | b"sub" | b"ges") {
        return None;
    }
    let word = text.split([' ', ':']).next()?;
    LABELS.into_iter().find(|label| label.eq_ignore_ascii_case(word))
}
