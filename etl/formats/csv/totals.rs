//! Keeps the sums of a table's columns, to tell whether a row adds them up.
//!
//! Only the first rows are added up, so that a long file costs nothing. There, a total is what exceeds their sum.

use super::split::Row;
use crate::data::types::amounts;

const SUMMED_ROWS: u64 = 1_000;

/// What the rows of data have had in one column. Sums are by decimal mark.
#[derive(Clone, Default)]
struct ColumnSums {
    filled: u64,
    sum: [f64; 2],
    since_subtotal: [f64; 2],
}

/// The rows of data so far.
#[derive(Default)]
pub struct Sums {
    columns: Vec<ColumnSums>,
    pub rows: u64,
}

/// How a row's numbers compare with the sums above them.
pub struct Comparison {
    pub adds_up: bool,
    /// It has nothing but numbers.
    pub stand_alone: bool,
    pub are_all_sums_or_means: bool,
    /// They are all sums, of fewer than two rows.
    pub are_trivial: bool,
}

impl Sums {
    /// Takes a row of data, of which the first `width` fields count.
    #[inline]
    pub fn add(&mut self, row: &Row, width: usize) {
        self.rows += 1;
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

    pub fn begin_group(&mut self) {
        self.columns.iter_mut().for_each(|column| column.since_subtotal = [0.0; 2]);
    }

    /// Whether `row` leaves empty a cell that every row above fills.
    #[inline]
    pub fn has_gap(&self, row: &Row) -> bool {
        let always = self.rows.min(SUMMED_ROWS);
        self.columns.iter().enumerate().any(|(field, column)| column.filled == always && row.get(field).is_empty())
    }

    /// Whether `row` leaves empty over two thirds of the cells that every row above fills, the first among them.
    pub fn lacks_most(&self, row: &Row) -> bool {
        let always = self.rows.min(SUMMED_ROWS);
        let usual =
            || self.columns.iter().enumerate().filter(|(_, column)| column.filled == always).map(|(field, _)| field);
        let lacking = usual().filter(|&field| row.get(field).is_empty()).count();
        self.rows > 2
            && usual().next() == Some(0)
            && row.get(0).is_empty()
            && lacking > 2
            && lacking * 3 > usual().count() * 2
    }

    pub fn compare(&self, row: &Row) -> Comparison {
        let (mut numbers, mut sums, mut serials, mut means) = (0, 0, 0, 0);
        for (field, column) in self.columns.iter().enumerate() {
            let amounts = amounts(row.cell(field));
            let is_sum = self.is_sum(column, amounts);
            numbers += usize::from(amounts != [None; 2]);
            sums += usize::from(is_sum);
            let is_mean = |(amount, sum): (Option<f64>, f64)| {
                amount.is_some_and(|amount| (amount - sum / column.filled as f64).abs() <= amount.abs() * 0.005)
            };
            means += usize::from(amounts.into_iter().zip(column.sum).any(is_mean));
            serials += usize::from(is_sum && amounts[0] == Some(self.rows as f64 + 1.0));
        }
        Comparison {
            // The third row's number is the sum of the first two by chance.
            adds_up: sums > 0 && (sums == numbers || sums > serials) && (self.rows > 1 || self.has_gap(row)),
            stand_alone: numbers == row.cells().count(),
            are_all_sums_or_means: self.rows > 2 && numbers > 0 && (sums == numbers || means == numbers),
            are_trivial: match self.rows {
                0 => !row.raw().contains(|digit| matches!(digit, '1'..='9')),
                rows => rows == 1 && sums > 0 && sums == numbers,
            },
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
