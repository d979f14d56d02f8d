//! The first rows of a file under one separator, and how consistent a table they make under a given header.

use super::split::Row;
use crate::data::types::Shape;

/// Cells further right are not looked at, so that a wide file costs no more than a narrow one.
pub const SAMPLE_COLUMNS: usize = 32;
/// A header counts as much as this many rows.
const HEADER_WEIGHT: f64 = 3.0;
/// What a cell is worth, where a number or a date among its like is worth 1.
const WORD: f64 = 0.8;
const MISFIT: f64 = -0.5;
/// What a header is worth that reads like the rows below it.
const DATA_AS_HEADER: f64 = 0.55;

pub struct SampledRow {
    pub row: Row,
    pub shapes: Vec<Shape>,
    /// By cell: less than 1 if it has another separator in it, which suggests that this one is wrong.
    purities: Vec<f64>,
    /// As `Row::filled`.
    pub filled: usize,
}

impl SampledRow {
    /// `is_split` says that the row comes from text, and not from a sheet's cells.
    pub fn new(row: Row, is_split: bool) -> Self {
        let shapes: Vec<Shape> = row.iter().take(SAMPLE_COLUMNS).map(Shape::of).collect();
        let purity = |(field, shape): (usize, &Shape)| match row.get(field) {
            _ if !is_split || shape.is_typed() || row.is_quoted(field) => 1.0,
            text if memchr::memchr3(b';', b'|', b'\t', text.as_bytes()).is_some() => 0.25,
            text if text.contains(',') => 0.6,
            _ => 1.0,
        };
        Self { purities: shapes.iter().enumerate().map(purity).collect(), filled: row.filled(), shapes, row }
    }

    pub fn has_typed_cell(&self) -> bool {
        self.shapes.iter().any(|shape| shape.is_typed())
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.row.cells()
    }

    /// Whether it is a caption, a comment, or a label with its value.
    pub fn is_title(&self) -> bool {
        let first = self.cells().next().unwrap_or_default();
        let is_alone = self.cells().nth(1).is_none() && (self.row.len() > 1 || first.contains(' '));
        is_alone || self.is_labelled() || first.starts_with("# ") || first.contains(": ")
    }

    fn is_labelled(&self) -> bool {
        self.row.get(0).ends_with(':') && !self.cells().all(|text| text.ends_with(':'))
    }

    /// Whether a cell has a separator in it that did not split it.
    pub fn is_impure(&self) -> bool {
        self.purities.iter().any(|purity| *purity < 1.0)
    }
}

/// Whether `row` is a line such as database clients draw under a header.
pub fn is_rule(row: &Row) -> bool {
    row.iter().all(|text| text.bytes().all(|byte| b"-=+_".contains(&byte))) && row.iter().any(|text| text.len() > 2)
}

/// The table that some rows make if the first is its header.
pub struct SampledTable<'a> {
    pub header: &'a SampledRow,
    body: &'a [SampledRow],
    /// The fields that a row needs. It is fewer than the header names if most rows lack the same last ones.
    pub required: usize,
    /// By column, the shape of most of its cells.
    pub shapes: Vec<Shape>,
}

impl<'a> SampledTable<'a> {
    pub fn new(header: &'a SampledRow, body: &'a [SampledRow]) -> Self {
        let usual = body.get(body.len().saturating_sub(1) / 2).map_or(0, |middle| middle.row.len());
        let like_it = body.iter().filter(|other| other.row.len() == usual).count();
        let is_short = like_it > 1 && like_it * 2 > body.len() && usual > 1 && usual * 2 >= header.filled;
        let required = if is_short { usual.min(header.filled) } else { header.filled };
        let required = required.min(shortest_if_ragged(header, body).unwrap_or(usize::MAX));
        let mut table = Self { header, body, required, shapes: Vec::new() };
        let mut counts = vec![[0usize; 4]; header.shapes.len()];
        const SHAPES: [Shape; 4] = [Shape::Word, Shape::Pattern, Shape::Time, Shape::Number];
        for row in table.rows() {
            for (counts, shape) in counts.iter_mut().zip(&row.shapes) {
                SHAPES.iter().position(|known| known == shape).into_iter().for_each(|place| counts[place] += 1);
            }
        }
        let commonest = |counts: &[usize; 4]| {
            let best = counts.iter().zip(SHAPES).filter(|(count, _)| **count > 0).max_by_key(|(count, _)| **count);
            best.map_or(Shape::Empty, |(_, shape)| shape)
        };
        table.shapes = counts.iter().map(commonest).collect();
        table
    }

    /// The rows of the body that have a cell for each column.
    pub fn rows(&self) -> impl Iterator<Item = &'a SampledRow> {
        self.body.iter().filter(|row| self.fits(row))
    }

    fn fits(&self, row: &SampledRow) -> bool {
        row.row.len() >= self.required && row.filled <= self.header.row.len()
    }

    pub fn is_rectangular(&self) -> bool {
        self.rows().count() == self.body.len()
    }

    pub fn typed_columns(&self) -> usize {
        self.shapes.iter().filter(|shape| shape.is_typed()).count()
    }

    /// Of the typed columns, how many have another shape in `row`, and how many their own.
    fn misfits_and_matches(&self, row: &SampledRow) -> (usize, usize) {
        let pairs =
            || self.shapes.iter().zip(&row.shapes).filter(|(column, cell)| column.is_typed() && **cell != Shape::Empty);
        let matches = pairs().filter(|(column, cell)| column == cell).count();
        (pairs().count() - matches, matches)
    }

    pub fn is_like_body(&self, row: &SampledRow) -> bool {
        self.fits(row) && matches!(self.misfits_and_matches(row), (0, 1..))
    }

    /// Whether the header has names where the body has numbers or dates.
    pub fn is_evident(&self) -> bool {
        let (misfits, matches) = self.misfits_and_matches(self.header);
        misfits > matches || self.has_numbered_columns()
    }

    /// Whether the header has numbers or dates, and no name where the body has those.
    pub fn is_headless(&self) -> bool {
        // Programs leave the column of row labels unnamed.
        let has_row_labels = self.header.row.get(0).is_empty()
            && self.rows().count() > 1
            && self.rows().all(|row| !row.row.get(0).is_empty());
        !has_row_labels
            && self.header.has_typed_cell()
            && self.misfits_and_matches(self.header).0 == 0
            && !self.has_numbered_columns()
    }

    /// Whether the header's numbers are years, or rise as the classes of a scale do, and the body's do not.
    fn has_numbered_columns(&self) -> bool {
        let columns: Vec<usize> =
            (0..self.header.shapes.len()).filter(|&at| self.header.shapes[at].is_typed()).collect();
        let numbers =
            |row: &SampledRow| columns.iter().map(|&at| row.row.get(at).parse().ok()).collect::<Option<Vec<f64>>>();
        let is_year = |number: &f64| number.fract() == 0.0 && (1800.0..=2100.0).contains(number);
        let is_series = |numbers: Vec<f64>| {
            let steps: Vec<f64> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
            let is_regular = steps.len() > 5 || (steps.len() > 1 && steps.iter().all(|step| *step == steps[0]));
            (is_regular && steps.iter().all(|step| *step > 0.0) && !self.body.is_empty()) || numbers.iter().all(is_year)
        };
        // A lone 2025 may be an amount, unless no other in its column comes near it.
        let is_lone_and_alike = || {
            let is_near = |row: &SampledRow| {
                row.row.get(columns[0]).parse().is_ok_and(|number: f64| (1000.0..3000.0).contains(&number))
            };
            columns.len() == 1 && (self.rows().count() < 3 || self.rows().any(is_near))
        };
        !columns.is_empty()
            && numbers(self.header).is_some_and(is_series)
            && !is_lone_and_alike()
            && self.rows().filter(|row| numbers(row).is_some_and(is_series)).count() * 2 < self.rows().count().max(1)
    }

    /// Greater for a table with more rows and columns, whose cells are more alike down each column.
    pub fn score(&self) -> f64 {
        let weight = |columns: usize| (columns as f64).sqrt();
        let width = self.rows().map(|row| row.filled).max().unwrap_or(0).max(self.header.filled);
        let body = self.body.iter().map(|row| match self.fits(row) {
            true if row.row.len() < self.header.filled => self.row_quality(row) * weight(row.row.len()) * 0.7,
            true => self.row_quality(row) * weight(width),
            // A short row may be a footer. A long one fits no reading but another.
            false if row.filled > self.header.row.len() => -2.0 * weight(row.filled),
            false => 0.0,
        });
        HEADER_WEIGHT * self.header_quality() * weight(width) + body.sum::<f64>()
    }

    fn row_quality(&self, row: &SampledRow) -> f64 {
        if row.is_labelled() || is_rule(&row.row) {
            return 0.0;
        } else if matches!(self.misfits_and_matches(row), (2.., 0))
            && !row.row.raw().contains(|c: char| c.is_ascii_digit())
        {
            // These are names, so the header lies lower.
            return -1.0;
        }
        let cells =
            self.shapes.iter().zip(&row.shapes).zip(&row.purities).filter(|((_, cell), _)| **cell != Shape::Empty);
        mean(cells.map(|((column, cell), purity)| match column.is_typed() {
            true if column == cell => 1.0,
            true => MISFIT,
            false => WORD * purity,
        }))
    }

    fn header_quality(&self) -> f64 {
        let SampledRow { row, shapes, purities, .. } = self.header;
        if self.header.is_labelled()
            || is_rule(&self.header.row)
            || (row.len() > 2 && self.header.cells().nth(1).is_none() && !self.body.is_empty())
        {
            return 0.0;
        } else if self.is_headless() {
            return DATA_AS_HEADER;
        }
        let is_numbered = self.has_numbered_columns();
        let names = (0..shapes.len()).filter(|&at| !row.get(at).is_empty() || self.shapes[at] != Shape::Empty);
        let quality = mean(names.map(|at| match (row.get(at), self.shapes[at]) {
            ("", _) if at == 0 => WORD,
            ("", _) => 0.0,
            (_, column) if shapes[at].is_typed() => {
                f64::from(is_numbered || (column.is_typed() && column != shapes[at]))
            }
            // It may be a code among numbers.
            (name, column) if column.is_typed() && name.contains(|c: char| c.is_ascii_digit()) => 0.9 * purities[at],
            (_, column) if column.is_typed() => purities[at],
            _ => WORD * purities[at],
        }));
        let stands_apart =
            matches!(self.body, [first, second, ..] if first.row.follows_blank && !second.row.follows_blank);
        if stands_apart { quality * 0.7 } else { quality }
    }
}

/// The fields of the shortest row, if many rows stop early and are otherwise like the rest, as when a program leaves
/// out the empty cells at a row's end. A few short rows are damage, and those that only end a table are its footer.
fn shortest_if_ragged(header: &SampledRow, body: &[SampledRow]) -> Option<usize> {
    let usual = body.get(body.len() / 2)?;
    let is_like_usual = |row: &&SampledRow| {
        let pairs =
            || usual.shapes.iter().zip(&row.shapes).filter(|(own, other)| ![**own, **other].contains(&Shape::Empty));
        pairs().any(|(own, _)| own.is_typed()) && pairs().all(|(own, other)| own.is_typed() == other.is_typed())
    };
    let is_short = |row: &&SampledRow| (header.filled.div_ceil(2).max(2)..header.filled).contains(&row.row.len());
    let short = || body.iter().filter(is_short).filter(is_like_usual);
    let is_amid_longer = short().next().is_some_and(|first| {
        body.iter().any(|later| later.row.line > first.row.line && later.row.len() > first.row.len())
    });
    let is_common = short().count() >= (body.len() / 10).max(3);
    if is_amid_longer && is_common { short().map(|row| row.row.len()).min() } else { None }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    if count > 0.0 { sum / count } else { 0.0 }
}
