//! Chooses a table's separator and header together: by which reading of its first rows is the most consistent.
//!
//! The work is bounded by the sample and by the number of readings tried, whatever the file holds.

use super::Csv;
use super::footer::FooterDetector;
use super::header::Header;
use super::sample::{SampledRow, SampledTable, is_rule};
use super::split::{Row, Rows, Separator, Splitter};
use crate::data::types::Shape;
use crate::formats::error::{Result, quote, refuse};

/// Least likely to occur inside a value first, which settles ties.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
pub const SAMPLE_ROWS: usize = 200;
/// How many rows are tried as the header, of those that look like one and again of those that only begin a block.
const MAX_CANDIDATES: usize = 12;
/// A block of so many rows above the header is a table of its own.
const ROWS_OF_A_TABLE: usize = 4;

pub struct FileLayout {
    /// `None` for a sheet.
    pub separator: Option<Separator>,
    pub header: Header,
    /// The number of rows above the header.
    pub titles: usize,
    /// As in `SampledTable`.
    pub required: usize,
    /// Nothing but its place shows that the header is one.
    pub is_header_assumed: bool,
    pub footers: FooterDetector,
}

/// One way to read a file.
struct Interpretation {
    separator: Option<Separator>,
    rows: Vec<SampledRow>,
    /// The place in `rows` of the header's last row.
    header: usize,
    score: f64,
}

impl Interpretation {
    fn best(separator: Option<Separator>, rows: Vec<SampledRow>, settings: &Csv) -> Self {
        let table_at = |header: usize| SampledTable::new(&rows[header], &rows[header + 1..]);
        let places = match settings.first_line() {
            _ if rows.is_empty() => Vec::new(),
            Some(_) => vec![(settings.header_rows.unwrap_or(1) - 1).min(rows.len() - 1)],
            None => candidates(&rows),
        };
        let (mut header, mut score) = (0, f64::MIN);
        for place in places {
            let table = table_at(place);
            let is_allowed = place == 0 || settings.first_line().is_some() || may_skip(&table, &rows[..place]);
            if let Some(better) = is_allowed.then(|| table.score()).filter(|own| *own > score) {
                (header, score) = (place, better);
            }
        }
        Self { separator, rows, header, score }
    }

    fn table(&self) -> Option<SampledTable<'_>> {
        Some(SampledTable::new(self.rows.get(self.header)?, &self.rows[self.header + 1..]))
    }

    fn is_evident_table(&self) -> bool {
        self.table().is_some_and(|table| table.header.filled > 1 && table.is_evident())
    }

    /// Whether no separator is left in the header or in most rows.
    fn is_one_column(&self) -> bool {
        let impure = self.rows.iter().filter(|row| row.is_impure()).count();
        self.rows.get(self.header).is_some_and(|header| !header.is_impure()) && impure * 2 <= self.rows.len()
    }

    /// Whether `other` splits the same lines into as good a table.
    fn rivals(&self, other: &Self) -> bool {
        let traits = |reading: &Self| {
            let table = reading.table().filter(|table| table.is_rectangular() && table.header.filled > 1)?;
            Some((table.header.row.line, table.header.filled, table.typed_columns()))
        };
        traits(self).is_some() && traits(self) == traits(other)
    }

    fn into_layout(self, name: &str, settings: &Csv) -> Result<FileLayout> {
        let Some(table) = self.table() else {
            let header = Header::absent(settings);
            return Ok(FileLayout {
                separator: self.separator,
                required: header.names.len(),
                header,
                titles: 0,
                is_header_assumed: false,
                footers: FooterDetector::default(),
            });
        };
        let header = Header::find(name, &self.rows, self.header, &table, settings)?;
        let titles = self.rows.iter().take_while(|row| row.row.line < header.first_line).count();
        if let Some(other) = first_table_in(&self.rows[..titles]) {
            refuse!(
                "{name} has a table from line {} and another from line {}; to load the second, set header_line = {1}, \
                 and to load the first, save it as a file of its own",
                other.row.line,
                header.first_line
            );
        }
        // `names` may have been given for the sake of a few long rows.
        let widths = || self.rows.iter().map(|sampled| sampled.row.len());
        let required = match &settings.names {
            Some(names) if widths().any(|width| width == names.len()) => {
                let is_usual = |&width: &usize| widths().filter(|&other| other == width).count() * 2 >= self.rows.len();
                widths().filter(is_usual).filter(|&width| width > 1).min().unwrap_or(names.len()).min(names.len())
            }
            Some(names) => names.len(),
            None => table.required,
        };
        let footers = FooterDetector::new(&table, required, header.names.len(), self.rows.len() < SAMPLE_ROWS);
        let is_header_assumed = settings.first_line().is_none() && table.typed_columns() == 0;
        Ok(FileLayout { separator: self.separator, header, titles, required, is_header_assumed, footers })
    }
}

/// The places of the rows that may be the header, in order.
fn candidates(rows: &[SampledRow]) -> Vec<usize> {
    let is_names_over_values = |&at: &usize| {
        let has_fewer_values = |below: &SampledRow| {
            rows[at].shapes.iter().zip(&below.shapes).any(|(own, other)| *own == Shape::Word && other.is_typed())
        };
        !rows[at].has_typed_cell() && rows[at + 1..].iter().take(2).any(has_fewer_values)
    };
    let begins_block = |&at: &usize| {
        at == 0 || rows[at].row.follows_blank || rows[at - 1].row.len() != rows[at].row.len() || rows[at - 1].is_title()
    };
    // Of many blocks, the last few are the likeliest to be a table below a long preamble.
    let blocks: Vec<usize> = (0..rows.len()).filter(begins_block).collect();
    let ends = blocks.iter().take(MAX_CANDIDATES / 2).chain(blocks.iter().rev().take(MAX_CANDIDATES / 2)).copied();
    let mut places: Vec<usize> =
        ends.chain((0..rows.len()).filter(is_names_over_values).take(MAX_CANDIDATES)).collect();
    places.sort_unstable();
    places.dedup();
    places
}

/// Whether `titles` may be the rows above `table`, and not its own first ones.
fn may_skip(table: &SampledTable<'_>, titles: &[SampledRow]) -> bool {
    let (header, above) = (table.header, &titles[titles.len() - 1]);
    // Below an earlier header and its rows, this is a row with odd values, or the header again.
    let is_names = |row: &SampledRow| !row.has_typed_cell() && !row.is_title() && row.row.len() == header.row.len();
    let earlier_header = titles.iter().position(|row| is_names(row) && row.cells().count() >= header.cells().count());
    if earlier_header.is_some_and(|at| titles[at + 1..].iter().any(|row| table.is_like_body(row)))
        && !header.row.follows_blank
    {
        return false;
    }
    // The row above may be a header that is too short. Taking it makes the mismatch an error, where skipping it would
    // quietly turn a row of data into names.
    let is_caption = match above.row.len() {
        1 => header.row.len() > 1 && !header.row.raw().contains(", "),
        fields => fields == header.row.len() && above.cells().count() * 2 <= header.cells().count(),
    };
    header.row.follows_blank || above.is_title() || is_rule(&above.row) || is_caption || table.is_evident()
}

/// The header of the first table of three columns or more in `rows`.
fn first_table_in(rows: &[SampledRow]) -> Option<&SampledRow> {
    let blocks = rows.chunk_by(|above, row| !row.row.follows_blank && above.row.len() == row.row.len());
    let mut tables = blocks.filter(|block| block.len() >= ROWS_OF_A_TABLE).flat_map(|block| {
        let header = block.iter().position(|row| row.cells().count() > 2)?;
        let table = SampledTable::new(&block[header], &block[header + 1..]);
        let full_rows = table.rows().filter(|row| row.cells().count() > 2).count();
        (table.is_evident() && full_rows + 1 >= ROWS_OF_A_TABLE).then_some(table.header)
    });
    tables.next()
}

/// `head` is the start of the file.
pub fn of_text(name: &str, head: &[u8], settings: &Csv) -> Result<FileLayout> {
    let announced = announced_delimiter(head);
    let from_line = settings.first_line().unwrap_or(1 + u64::from(announced.is_some()));
    let read = |separator| Interpretation::best(Some(separator), sample(head, separator, from_line), settings);
    if let Some(delimiter) = settings.delimiter.or(announced) {
        return read(Separator::Byte(delimiter)).into_layout(name, settings);
    }
    let occurs = |delimiter: &u8| memchr::memchr(*delimiter, head).is_some();
    let mut readings: Vec<Interpretation> =
        DELIMITERS.into_iter().filter(occurs).map(Separator::Byte).map(read).collect();
    let is_split = |reading: &Interpretation| reading.table().is_some_and(|table| table.header.row.len() > 1);
    let has_clear_table = readings.iter().any(|reading| {
        reading.is_evident_table()
            || (is_split(reading) && reading.table().is_some_and(|table| table.is_rectangular() && reading.header == 0))
    });
    if has_clear_table {
        readings.retain(is_split);
    } else {
        // One column is the reading with a separator that does not occur.
        let column = [b',', b';', b'\t', b'|'].into_iter().find(|byte| !occurs(byte)).map(Separator::Byte).map(read);
        readings.extend(column.filter(|column| readings.is_empty() || column.is_one_column()));
    }
    readings.sort_by(|a, b| b.score.total_cmp(&a.score));
    if let [best, other, ..] = &readings[..]
        && best.rivals(other)
    {
        let [best, other] =
            [best, other].map(|reading| quote(&reading.separator.map_or(String::new(), Separator::spelled)));
        refuse!(
            "{name} reads as well with {best} between its fields as with {other}; set delimiter = {best} or {other}"
        );
    }
    let mut best = readings.swap_remove(0);
    if best.table().is_some_and(|table| table.header.row.len() == 1 && table.typed_columns() == 0) {
        let aligned = read(Separator::Spaces);
        // A first row that is one short is kept, so that the error says what the header lacks.
        let is_table = |table: SampledTable<'_>| {
            let body = &aligned.rows[aligned.header + 1..];
            let is_regular = |row: &SampledRow| {
                row.filled == body[0].filled && row.shapes.iter().filter(|shape| shape.is_typed()).count() > 1
            };
            body.len() > 1 && body.iter().all(is_regular) && table.header.filled + 1 >= body[0].filled
        };
        if aligned.table().is_some_and(is_table) {
            best = aligned;
        }
    }
    best.into_layout(name, settings)
}

/// `rows` are the first of a sheet, from `header_line` on, all of one width.
pub fn of_sheet(name: &str, rows: Vec<Row>, settings: &Csv) -> Result<FileLayout> {
    let rows = rows.into_iter().map(|row| SampledRow::new(row, false)).collect();
    Interpretation::best(None, rows, settings).into_layout(name, settings)
}

/// The separator in Excel's `sep=;` first line.
fn announced_delimiter(head: &[u8]) -> Option<u8> {
    let (word, rest) = head.strip_prefix(b"\"").unwrap_or(head).split_at_checked(4)?;
    rest.first()
        .copied()
        .filter(|byte| word.eq_ignore_ascii_case(b"sep=") && (DELIMITERS.contains(byte) || byte.is_ascii_punctuation()))
}

fn sample(head: &[u8], separator: Separator, from_line: u64) -> Vec<SampledRow> {
    let mut splitter = Splitter::new(head, separator);
    let (mut rows, mut row) = (Vec::new(), Row::default());
    // An error ends the sample. If it is real, reading the file meets it again.
    while rows.len() < SAMPLE_ROWS && matches!(splitter.next(&mut row), Ok(true)) {
        if row.line >= from_line {
            rows.push(SampledRow::new(row.clone(), true));
        }
    }
    rows
}
