//! Counts the values that a destination could not take as they were, so that none changes unseen.

use std::collections::BTreeMap;

use super::cell::Cell;
use crate::base::{redact, text};

const EXAMPLE_BYTES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Nulled,
    KeptAsText,
    NulReplaced,
    CutToMicroseconds,
    CutToMilliseconds,
    BytesSpelled,
    CutToCellLimit,
    FormulaEscaped,
}

impl Loss {
    /// Whether it is no cause for a warning: the value can still be had from what was stored, or the format is
    /// known to be that coarse.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::KeptAsText | Self::BytesSpelled | Self::FormulaEscaped | Self::CutToMilliseconds)
    }

    /// What follows "3 values".
    fn description(self) -> &'static str {
        match self {
            Self::Nulled => "that the column's type cannot hold stored as NULL",
            Self::KeptAsText => "that the column's type cannot hold stored as text",
            Self::NulReplaced => "stored with \u{fffd} in place of each NUL character",
            Self::CutToMicroseconds => "cut to microseconds",
            Self::CutToMilliseconds => "kept only to the millisecond",
            Self::BytesSpelled => "of bytes stored as hexadecimal text",
            Self::CutToCellLimit => "cut to the 32,767 characters that a cell holds",
            Self::FormulaEscaped => "written with ' in front, so that no spreadsheet runs a formula",
        }
    }
}

/// By column and kind: how many, and the first of them.
#[derive(Default)]
pub struct Losses(BTreeMap<(usize, Loss), (u64, String)>);

/// One kind of loss in one column.
pub struct ColumnLoss {
    pub column: usize,
    pub loss: Loss,
    pub count: u64,
    /// As in `3 values cut to microseconds, such as "…"`.
    pub sentence: String,
}

impl Losses {
    #[cold]
    pub fn count(&mut self, column: usize, loss: Loss, value: Cell<'_>) {
        self.0.entry((column, loss)).or_insert_with(|| (0, redact::excerpt(&value.to_string(), EXAMPLE_BYTES))).0 += 1;
    }

    pub fn into_list(self) -> impl Iterator<Item = ColumnLoss> {
        self.0.into_iter().map(|((column, loss), (count, example))| {
            let sentence = format!("{} {}, such as {example:?}", text::count(count, "value"), loss.description());
            ColumnLoss { column, loss, count, sentence }
        })
    }
}
