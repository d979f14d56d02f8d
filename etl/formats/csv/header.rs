//! A table's column names, from one row or from several that are joined.

use std::collections::HashSet;

use super::Csv;
use super::sample::{SampledRow, SampledTable, is_rule};
use super::split::Row;
use crate::data::types::Shape;
use crate::formats::error::{Result, quote, refuse};

/// The most rows that are joined without `header_rows`.
const MAX_ROWS: usize = 3;

pub struct Header {
    pub names: Vec<String>,
    /// Its rows, top first. None if the names are from the settings.
    pub rows: Vec<Row>,
    pub first_line: u64,
    /// No earlier line is data.
    pub body_line: u64,
}

impl Header {
    /// That of a file with no rows, or with `names`.
    pub fn absent(settings: &Csv) -> Self {
        let line = settings.first_line().unwrap_or(1);
        let body_line = if settings.names.is_some() { line } else { u64::MAX };
        Self { names: settings.names.clone().unwrap_or_default(), rows: Vec::new(), first_line: line, body_line }
    }

    /// `table` has `rows[last]` for its header, which may go on in the rows above that.
    pub fn find(
        name: &str,
        rows: &[SampledRow],
        last: usize,
        table: &SampledTable<'_>,
        settings: &Csv,
    ) -> Result<Self> {
        if settings.names.is_some() {
            return Ok(Self::absent(settings));
        }
        let is_given = settings.header_line.is_some();
        if !is_given && (table.is_headless() || recurs_in_its_column(table)) {
            let (line, raw) = (table.header.row.line, quote(table.header.row.raw()));
            let start = if last > 0 { format!(" and set header_line = {line}") } else { String::new() };
            refuse!(
                "{name} line {line}: {raw} looks like data, not a header; list the columns in `names`{start}, \
                 or if it is one, set {}header_line = {line}",
                if last > 0 { "only " } else { "" }
            );
        }
        if let Some(row) = first_value_under_facts(rows, last).filter(|_| !is_given) {
            let line = row.row.line;
            refuse!(
                "{name} has a list of facts, and from line {line} on rows with no header; list the columns in `names` and set header_line = {line}"
            );
        }
        let first = if is_given { 0 } else { first_row(name, rows, last, table)? };
        let goes_on =
            repeats_first_name(&rows[last..]) || rows.get(last + 1).is_some_and(|row| gives_units(row, table));
        let last = last + usize::from(!is_given && first == last && goes_on);
        let mut names = joined(&rows[first..=last], table);
        let mut end = last;
        match rows.get(last + 1) {
            Some(below) if is_rule(&below.row) => end += 1,
            Some(below) if (first < last || names[0].is_empty()) && is_name_of_row_labels(below, table) => {
                names[0] = below.row.get(0).to_owned();
                end += 1;
            }
            _ => {}
        }
        let own_rows = rows[first..=last].iter().map(|row| row.row.clone()).collect();
        Ok(Self { names, rows: own_rows, first_line: rows[first].row.line, body_line: rows[end].row.line + 1 })
    }
}

/// pandas writes that name in a row of its own, under a header of several rows.
fn is_name_of_row_labels(row: &SampledRow, table: &SampledTable<'_>) -> bool {
    row.filled == 1
        && row.row.len() > 1
        && row.shapes[0] == Shape::Word
        && table.shapes[0].is_typed()
        && !row.row.get(0).contains([' ', ':'])
}

/// In two columns of facts such as `Unit,%` that run straight into the figures, the first of those.
fn first_value_under_facts(rows: &[SampledRow], header: usize) -> Option<&SampledRow> {
    let is_figure = |row: &SampledRow| {
        row.shapes.get(1) == Some(&Shape::Number) && row.row.get(0).starts_with(|c: char| c.is_ascii_digit())
    };
    let (facts, figures) = rows.split_at(rows.iter().position(is_figure)?);
    let has_own_header = header + 1 >= facts.len() && rows[header].filled == 2;
    let is_fact = |row: &&SampledRow| row.shapes[0] == Shape::Word && row.shapes.get(1) == Some(&Shape::Word);
    let is_list = rows.iter().all(|row| row.row.len() == 2) && facts.iter().filter(is_fact).count() > 2;
    (is_list && !has_own_header && figures.iter().all(|row| is_figure(row) || row.filled == 1)).then(|| &figures[0])
}

/// Whether the second row has the first one's first cell and no later row has, as when a merged cell is saved in both.
fn repeats_first_name(rows: &[SampledRow]) -> bool {
    let [header, second, body @ ..] = rows else { return false };
    let has_name = |row: &SampledRow| row.row.get(0) == header.row.get(0);
    header.shapes[0] == Shape::Word
        && has_name(second)
        && second.row.raw() != header.row.raw()
        && !body.is_empty()
        && !body.iter().any(has_name)
}

/// A header of words over columns of words shows no sign of being one. It is data if its words come again below it.
fn recurs_in_its_column(table: &SampledTable<'_>) -> bool {
    let header = &table.header.row;
    let is_other_row = |row: &&SampledRow| {
        !row.row
            .iter()
            .zip(header.iter())
            .all(|(a, b)| a.trim_start_matches('\u{feff}').trim_matches('"').eq_ignore_ascii_case(b))
    };
    let recurs = |column: usize| {
        let same = table.rows().filter(is_other_row).filter(|row| row.row.get(column) == header.get(column));
        !header.get(column).is_empty() && same.count() > 1
    };
    header.len() > 1 && table.typed_columns() == 0 && (0..table.shapes.len()).any(recurs)
}

/// Where a header starts whose last row is `rows[last]`.
fn first_row(name: &str, rows: &[SampledRow], last: usize, table: &SampledTable<'_>) -> Result<usize> {
    let may_join = |above: usize| {
        let row = &rows[above];
        let is_aligned = !rows[above + 1].row.follows_blank
            && row.row.len() >= table.header.filled
            && row.filled <= table.header.row.len();
        is_aligned && row.filled > 1 && !row.row.get(0).ends_with(':') && !is_rule(&row.row)
    };
    let mut first = last;
    while first > 0 && last - first + 1 < MAX_ROWS && may_join(first - 1) {
        let above = &rows[first - 1];
        let has_label_row = rows.get(last + 1).is_some_and(|below| is_name_of_row_labels(below, table));
        let must_join = first == last && (has_label_row || is_row_of_units(table.header));
        if !must_join && are_distinct_and_complete(&joined(&rows[first..=last], table), table) {
            // A sentence that is cut at its commas has a space after each.
            let is_prose = above.row.raw().contains(", ") && !table.header.row.raw().contains(", ");
            let is_other_header = !above.has_typed_cell()
                && !above.is_title()
                && !is_prose
                && above.filled == table.header.filled
                && !above.row.get(0).is_empty()
                && are_distinct_and_complete(&joined(&rows[first - 1..first], table), table);
            if first == last && is_other_header {
                let (upper, lower) = (above.row.line, table.header.row.line);
                refuse!(
                    "{name} lines {upper} and {lower} both look like a header; set header_line = {lower} for the names in {}, \
                     or header_line = {upper} and header_rows = 2 to join them, or only header_line = {upper} if the second is data",
                    quote(table.header.row.raw())
                );
            }
            break;
        }
        // Two columns that are both called `currency` need no title to tell them apart.
        let distinct = |from: usize| {
            joined(&rows[from..=last], table).into_iter().filter(|name| !name.is_empty()).collect::<HashSet<_>>().len()
        };
        if !must_join
            && distinct(first - 1) <= distinct(first)
            && (first < 2 || !may_join(first - 2) || distinct(first - 2) <= distinct(first))
        {
            break;
        }
        first -= 1;
    }
    Ok(first)
}

/// Whether the row has nothing but units, and those only over columns of numbers.
fn gives_units(row: &SampledRow, table: &SampledTable<'_>) -> bool {
    let is_over_numbers = |(cell, column): (&Shape, &Shape)| *cell == Shape::Empty || *column == Shape::Number;
    is_row_of_units(row) && !row.has_typed_cell() && row.shapes.iter().zip(&table.shapes).all(is_over_numbers)
}

fn is_row_of_units(row: &SampledRow) -> bool {
    const UNITS: &str = "% s ms min h m mm cm km g mg kg t l ml v mv a ma w kw kwh hz pa hpa kpa bar m/s km/h °c °f deg ppm usd eur gbp $ € £ ¥ r$";
    let is_unit = |text: &&str| {
        (text.starts_with(['(', '[']) && text.ends_with([')', ']']))
            || UNITS.split(' ').any(|unit| unit == text.to_lowercase())
    };
    row.cells().filter(is_unit).count() * 2 > row.cells().count()
}

/// The first column, which may hold row labels, and an empty one need no name.
fn are_distinct_and_complete(names: &[String], table: &SampledTable<'_>) -> bool {
    let mut seen = HashSet::new();
    names.iter().enumerate().all(|(column, name)| match name.is_empty() {
        true => column == 0 || table.shapes.get(column).is_none_or(|shape| *shape == Shape::Empty),
        false => seen.insert(name),
    })
}

/// An upper row's name stands over the columns to its right too, as in a merged cell.
fn joined(rows: &[SampledRow], table: &SampledTable<'_>) -> Vec<String> {
    let mut spanning = vec![""; rows.len()];
    let name_of = |column: usize| {
        let has_own_name = rows.iter().any(|row| !row.row.get(column).trim().is_empty());
        let mut is_group_new = false;
        for (level, row) in rows.iter().enumerate() {
            let text = row.row.get(column).trim();
            if is_group_new || !text.is_empty() || level + 1 == rows.len() || !has_own_name {
                spanning[level] = text;
            }
            is_group_new |= !text.is_empty();
        }
        let mut parts: Vec<&str> = spanning.iter().copied().filter(|text| !text.is_empty()).collect();
        parts.dedup();
        parts.join(" ")
    };
    (0..table.header.row.len()).map(name_of).collect()
}
