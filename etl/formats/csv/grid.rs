//! Rows under a header, as records: what delimited text and a sheet have in common.

use std::collections::VecDeque;

use super::Csv;
use super::footer::RowKind;
use super::labels;
use super::layout::FileLayout;
use super::split::{Row, Rows, Separator, SplitError};
use crate::base::{StepError, text};
use crate::data::cell::Cell;
use crate::data::types::Shape;
use crate::formats::error::{Result, quote, unreadable};
use crate::formats::{ReadingRemark, Records};

/// A longer run of rows that are unlike data is no footer, and is not held in memory.
const MAX_FOOTER_ROWS: usize = 100;
const MAX_FOOTER_BYTES: usize = 1 << 20;

pub struct Grid<R> {
    name: String,
    rows: R,
    row: Row,
    /// Rows that were read to see whether a footer had begun, and that turned out to be data.
    held: VecDeque<Row>,
    layout: FileLayout,
    keeps_totals: bool,
    set_aside: Lines,
    /// Those of them that have several cells, and a number or a date among those, but are no totals.
    set_aside_like_data: Lines,
    called_total: Lines,
    stated_count: Option<u64>,
    remark: Option<ReadingRemark>,
}

/// Some of a file's rows, as a message names them.
#[derive(Default)]
struct Lines {
    count: usize,
    first: Vec<String>,
}

impl Lines {
    const NAMED: usize = 3;

    fn add(&mut self, row: &Row) {
        self.count += 1;
        if self.first.len() < Self::NAMED {
            let label = row.cells().next().unwrap_or_default();
            let start: String = crate::base::redact::scrub(label).chars().take(40).collect();
            let cut = if start.len() < label.len() { "…" } else { "" };
            self.first.push(format!("line {} ({})", row.line, quote(&format!("{start}{cut}"))));
        }
    }

    fn named(&self) -> Option<String> {
        let more = self.count - self.first.len();
        let more = if more > 0 { format!(" and {} more", text::number(more)) } else { String::new() };
        (self.count > 0).then(|| self.first.join(", ") + &more)
    }
}

impl<R: Rows + 'static> Grid<R> {
    pub fn open(
        name: &str,
        rows: R,
        layout: FileLayout,
        settings: &Csv,
        remark: Option<ReadingRemark>,
    ) -> Box<dyn Records> {
        Box::new(Self {
            name: name.to_owned(),
            rows,
            row: Row::default(),
            held: VecDeque::new(),
            keeps_totals: settings.keeps_totals,
            layout,
            set_aside: Lines::default(),
            set_aside_like_data: Lines::default(),
            called_total: Lines::default(),
            stated_count: None,
            remark,
        })
    }

    /// Reads the next row of the body into `row`.
    #[inline]
    fn read(&mut self) -> Result<bool> {
        while self.rows.next(&mut self.row).map_err(|error| self.error(error))? {
            if self.row.line >= self.layout.header.body_line && !self.repeats_header() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Files joined end to end repeat their header.
    #[inline]
    fn repeats_header(&self) -> bool {
        self.layout.header.rows.iter().any(|header| {
            // Files that are joined may each start with a byte order mark.
            let first = || self.row.get(0).trim_start_matches('\u{feff}').trim_matches('"');
            (1..header.len()).all(|field| header.get(field).eq_ignore_ascii_case(self.row.get(field)))
                && header.filled() > 1
                && header.get(0).eq_ignore_ascii_case(first())
                && self.row.filled() == header.filled()
        })
    }

    #[inline]
    fn classify(&mut self) -> RowKind {
        let kind = match self.layout.footers.classify(&self.row) {
            RowKind::Data => RowKind::Data,
            kind if !self.keeps_totals || self.flaw().is_some() => kind,
            RowKind::Totals | RowKind::TotalsIfLast | RowKind::CalledTotal => RowKind::CalledTotal,
            RowKind::Heading | RowKind::NoteIfLast => RowKind::Data,
        };
        self.layout.footers.add(&self.row, kind);
        kind
    }

    /// The current row is of `kind`, and so begins a footer if no data follows. Returns whether any does.
    fn look_past(&mut self, mut kind: RowKind) -> Result<bool> {
        let (mut footer, mut bytes) = (Vec::new(), 0);
        let is_last = loop {
            bytes += self.row.raw().len();
            footer.push((kind, self.row.clone()));
            if matches!(kind, RowKind::Data | RowKind::CalledTotal)
                || footer.len() > MAX_FOOTER_ROWS
                || bytes > MAX_FOOTER_BYTES
            {
                break false;
            } else if !self.read()? {
                break true;
            }
            kind = self.classify();
        };
        for (kind, row) in footer {
            match kind {
                RowKind::Totals | RowKind::Heading => self.set_aside.add(&row),
                RowKind::TotalsIfLast | RowKind::NoteIfLast if is_last => self.set_footer_aside(&row, kind),
                _ => {
                    let is_called_total = matches!(kind, RowKind::TotalsIfLast | RowKind::CalledTotal);
                    if matches!(kind, RowKind::TotalsIfLast | RowKind::NoteIfLast) {
                        self.layout
                            .footers
                            .add(&row, if is_called_total { RowKind::CalledTotal } else { RowKind::Data });
                    }
                    if is_called_total {
                        self.called_total.add(&row);
                    }
                    self.held.push_back(row);
                }
            }
        }
        Ok(!is_last)
    }

    fn set_footer_aside(&mut self, row: &Row, kind: RowKind) {
        self.set_aside.add(row);
        self.stated_count = self.stated_count.or(labels::stated_count(row));
        if kind == RowKind::NoteIfLast && row.cells().count() > 2 && row.cells().any(|text| Shape::of(text).is_typed())
        {
            self.set_aside_like_data.add(row);
        }
    }

    fn error(&self, error: SplitError) -> StepError {
        match error {
            SplitError::Sheet(error) => error,
            SplitError::Io(error) => unreadable(&self.name, error),
            _ => StepError::Abort(format!("{} {}: {error}", self.name, self.place())),
        }
    }
}

impl<R: Rows + 'static> Records for Grid<R> {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(row) = self.held.pop_front() {
                self.row = row;
                return Ok(true);
            } else if !self.read()? {
                return Ok(false);
            }
            match self.classify() {
                RowKind::Data => return Ok(true),
                RowKind::CalledTotal => {
                    self.called_total.add(&self.row);
                    return Ok(true);
                }
                RowKind::Totals | RowKind::Heading => self.set_aside.add(&self.row),
                kind => {
                    if !self.look_past(kind)? {
                        return Ok(false);
                    }
                }
            }
        }
    }

    fn columns(&self) -> &[String] {
        &self.layout.header.names
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        self.row.cell(column)
    }

    fn place(&self) -> String {
        format!("line {}", self.row.line)
    }

    fn raw(&self) -> &str {
        self.row.raw()
    }

    fn flaw(&self) -> Option<String> {
        let (found, expected) = (self.row.len(), self.columns().len());
        (found < self.layout.required || (found > expected && self.row.filled() > expected)).then(|| {
            let (header, remedy) = match self.layout.header.rows.last() {
                None => ("`names`".to_owned(), "correct `names`".to_owned()),
                Some(header) if found > expected => {
                    let body_line = self.layout.header.body_line;
                    let names =
                        format!("if the header lacks a name, list all in `names` and set header_line = {body_line}");
                    (
                        format!("the header on line {}", header.line),
                        format!("set `delimiter` or `header_line`, or {names}"),
                    )
                }
                Some(header) => {
                    (format!("the header on line {}", header.line), "set `delimiter` or `header_line`".to_owned())
                }
            };
            format!(
                "{} has {found} fields where {header} has {expected}; if the row is right, {remedy}",
                quote(self.raw())
            )
        })
    }

    fn delimiter(&self) -> Option<u8> {
        self.layout.separator.map(Separator::byte)
    }

    fn stated_count(&self) -> Option<u64> {
        self.stated_count
    }

    fn remarks(&self) -> Vec<ReadingRemark> {
        let FileLayout { header, titles, required, .. } = &self.layout;
        let (name, line) = (&self.name, header.first_line);
        let named = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let named = header.rows.last().map_or(0, Row::filled).min(named);
        let is_of_a_table = self.set_aside_like_data.count > 1;
        let notes = [
            ("assumed", self.layout.is_header_assumed.then(|| format!("took line {line} for the header"))),
            ("title", (*titles > 0).then(|| format!("skipped the title above line {line}"))),
            (
                "header",
                (header.rows.len() > 1).then(|| format!("joined {} header rows from line {line}", header.rows.len())),
            ),
            (
                "short",
                (*required < named)
                    .then(|| format!("rows end after {}, and the rest is NULL", quote(&header.names[required - 1]))),
            ),
            (
                "aside",
                self.set_aside
                    .named()
                    .filter(|_| !is_of_a_table)
                    .map(|lines| format!("set aside {lines}, as totals or notes")),
            ),
            ("total", self.called_total.named().map(|lines| format!("loaded {lines} as data, not as totals"))),
        ];
        let notes = notes
            .into_iter()
            .filter_map(|(topic, words)| Some(ReadingRemark::note(topic, format!("{name}: {}", words?))));
        let warning = self.set_aside_like_data.named().filter(|_| is_of_a_table).map(|lines| ReadingRemark {
            topic: "second table",
            words: format!(
                "{name}: set aside {lines} below the table, which may be another; if so, save that as a file of its own"
            ),
            is_warning: true,
        });
        self.remark.clone().into_iter().chain(notes).chain(warning).collect()
    }
}
