//! Words the check's findings for the summary: a line for each symbol and kind, and few enough for a phone.

use serde::{Deserialize, Serialize};

use super::check::{FindingKind, SeriesFinding};
use crate::base::text;
use crate::data::TableName;
use crate::step::Context;

const MAX_WARNINGS: usize = 8;
const MAX_NOTES: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct SymbolRemark {
    symbol: String,
    text: String,
    is_warning: bool,
    /// A close was mended, which matters more than any other note.
    is_repair: bool,
}

/// `findings` are in order of kind and date. The latest of each kind is spelled out, and the others are counted.
pub fn of(symbol: &str, findings: &[SeriesFinding]) -> Vec<SymbolRemark> {
    let remark = |alike: &[SeriesFinding]| {
        let SeriesFinding { kind, first, last, detail } = &alike[alike.len() - 1];
        let dates = if first == last { first.to_string() } else { format!("{first} to {last}") };
        let others = if alike.len() > 1 { format!(", and {} earlier", alike.len() - 1) } else { String::new() };
        let text = format!("{symbol} {dates}: {detail}{others}");
        SymbolRemark {
            symbol: symbol.to_owned(),
            text,
            is_warning: kind.is_warning(),
            is_repair: matches!(kind, FindingKind::Unit | FindingKind::Split),
        }
    };
    findings.chunk_by(|a, b| a.kind == b.kind).map(remark).collect()
}

/// Adds the remarks to the summary. Of those that do not fit, it names the symbols and the table that has them.
pub fn say(context: &Context, remarks: &[SymbolRemark], findings_table: &TableName) {
    let (warnings, mut notes): (Vec<_>, Vec<_>) = remarks.iter().partition(|remark| remark.is_warning);
    notes.sort_by_key(|remark| !remark.is_repair);
    let lines = |remarks: &[&SymbolRemark], limit: usize| {
        let (shown, rest) = remarks.split_at(limit.min(remarks.len()));
        let mut lines: Vec<String> = shown.iter().map(|remark| remark.text.clone()).collect();
        let mut symbols: Vec<String> = rest.iter().map(|remark| remark.symbol.clone()).collect();
        symbols.dedup();
        if !rest.is_empty() {
            lines.push(format!("the table {findings_table} has more, on {}", list(&symbols)));
        }
        lines
    };
    lines(&warnings, MAX_WARNINGS).into_iter().for_each(|line| context.warn(line));
    lines(&notes, MAX_NOTES).into_iter().for_each(|line| context.note(line));
}

/// The first few of `items`, and how many more there are.
pub fn list(items: &[String]) -> String {
    text::first_of(items, 12)
}
