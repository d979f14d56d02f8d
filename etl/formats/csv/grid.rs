//! Rows under a header, as records: what delimited text and a sheet have in common.

use super::Csv;
use super::dialect::CsvDialect;
use super::footer::{Footer, FooterDetector};
use super::split::{Row, Rows, SplitError};
use crate::base::StepError;
use crate::data::cell::Cell;
use crate::formats::Records;
use crate::formats::error::{Result, quote, refuse, unreadable};

pub struct Grid<R> {
    name: String,
    rows: R,
    row: Row,
    columns: Vec<String>,
    header: Option<Row>,
    /// The fields that every row must have: up to the last one with a name.
    named: usize,
    /// The user has said where the table is, so all of it is data.
    layout_given: bool,
    footers: FooterDetector,
    footer: Option<Footer>,
    dialect: CsvDialect,
    remark: Option<String>,
}

impl<R: Rows + 'static> Grid<R> {
    pub fn open(
        name: &str,
        rows: R,
        dialect: CsvDialect,
        settings: &Csv,
        remark: Option<String>,
    ) -> Result<Box<dyn Records>> {
        let mut grid = Self {
            name: name.to_owned(),
            rows,
            row: Row::default(),
            columns: settings.names.clone().unwrap_or_default(),
            header: None,
            named: settings.names.as_ref().map_or(0, Vec::len),
            layout_given: settings.first_line().is_some(),
            footers: FooterDetector::default(),
            footer: None,
            dialect,
            remark,
        };
        if settings.names.is_none() {
            grid.read_header()?;
        }
        Ok(Box::new(grid))
    }

    fn read_header(&mut self) -> Result<()> {
        if !self.advance()? {
            return Ok(());
        }
        if self.dialect.headless && !self.layout_given {
            let (name, line, raw) = (&self.name, self.row.line, quote(self.row.raw()));
            refuse!(
                "{name} line {line}: {raw} looks like data, not a header; \
                 list the columns in `names`, or set header_line = {line} if it is one"
            );
        }
        self.columns = self.row.iter().map(|name| name.trim().to_owned()).collect();
        self.named = self.row.filled();
        self.header = Some(self.row.clone());
        self.footers = FooterDetector::default();
        Ok(())
    }

    /// Files joined end to end repeat their header.
    fn repeats_header(&self) -> bool {
        self.header.as_ref().is_some_and(|header| {
            // Files that are joined may each start with a byte order mark.
            let first = || self.row.get(0).trim_start_matches('\u{feff}').trim_matches('"');
            self.named > 1
                && (1..self.named).all(|field| header.get(field).eq_ignore_ascii_case(self.row.get(field)))
                && header.get(0).eq_ignore_ascii_case(first())
                && self.row.filled() == self.named
        })
    }

    #[inline]
    fn find_footer(&mut self) -> Result<Option<Footer>> {
        let footer = match self.footers.classify(&self.row) {
            Some(Footer::TotalsIfLast) if !self.rows.is_drained().map_err(|error| self.error(error))? => None,
            footer => footer,
        };
        match footer {
            Some(footer) => self.footers.pass(footer),
            None => self.footers.add(&self.row, self.named),
        }
        Ok(footer)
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
        while self.rows.next(&mut self.row).map_err(|error| self.error(error))? {
            if self.row.line >= self.dialect.first_line && !self.repeats_header() {
                self.footer = if self.layout_given { None } else { self.find_footer()? };
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn columns(&self) -> &[String] {
        &self.columns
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
        if let Some(footer) = self.footer {
            let what = if footer == Footer::Note { "a note or a footer" } else { "a line of totals" };
            let (raw, line) = (quote(self.raw()), self.dialect.first_line);
            return Some(format!("{raw} looks like {what}; if it is data, set header_line = {line}"));
        }
        let (found, expected) = (self.row.len(), self.columns.len());
        (found < self.named || self.row.filled() > expected).then(|| {
            let header = match &self.header {
                Some(header) => format!("the header on line {}", header.line),
                None => "`names`".to_owned(),
            };
            format!(
                "{} has {found} fields where {header} has {expected}; \
                 if the row is right, set `delimiter` or `header_line`",
                quote(self.raw())
            )
        })
    }

    fn decimal_comma_likely(&self) -> bool {
        self.dialect.delimiter == b';'
    }

    fn remark(&self) -> Option<String> {
        let (name, line) = (&self.name, self.dialect.first_line);
        let title = (self.dialect.titles > 0).then(|| format!("{name}: skipped the title above line {line}"));
        self.remark.clone().into_iter().chain(title).reduce(|first, second| format!("{first}; {second}"))
    }
}
