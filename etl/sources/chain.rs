//! Reads many pages as one input, so that a column has one type and one spelling across them all.

use std::sync::Arc;

use super::Input;
use super::cursor::{Cursors, Position, Sieve};
use super::spool::Page;
use crate::data::cell::Cell;
use crate::formats::error::{Result, quote, refuse};
use crate::formats::{Format, MAX_COLUMNS, Records, Stream};

/// A page, and where it stands among the others.
pub struct FetchedPage {
    pub page: Page,
    /// Such as `page 3`; empty if there is no other.
    pub place: String,
    /// Which of `each` it was fetched for; empty if there is no list.
    pub item: String,
}

pub struct Pages {
    pub name: String,
    pub links: Vec<FetchedPage>,
    pub format: Arc<dyn Format>,
    /// The column that is given each page's item.
    pub item_column: Option<String>,
    pub cursors: Option<Cursors>,
}

impl Input for Arc<Pages> {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Records>> {
        Ok(Box::new(PagedRecords {
            sieve: self.cursors.as_ref().and_then(Cursors::sieve),
            ..PagedRecords::new(self.clone())
        }))
    }
}

pub struct PagedRecords {
    pages: Arc<Pages>,
    opened: usize,
    current: Option<(Box<dyn Records>, Box<dyn Stream>)>,
    columns: Vec<String>,
    /// For each of `columns`, its place in the current page.
    places: Vec<Option<usize>>,
    mapped: usize,
    cursor_column: Option<usize>,
    sieve: Option<Sieve>,
    remark: Option<String>,
}

impl PagedRecords {
    /// Reads every record, whether or not an earlier load took it.
    pub fn new(pages: Arc<Pages>) -> Self {
        let columns: Vec<String> = pages.item_column.iter().cloned().collect();
        Self {
            places: vec![None; columns.len()],
            columns,
            pages,
            opened: 0,
            current: None,
            mapped: 0,
            cursor_column: None,
            sieve: None,
            remark: None,
        }
    }

    pub fn item(&self) -> &str {
        &self.link().item
    }

    pub fn has_cursor_column(&self) -> bool {
        self.cursor_column.is_some()
    }

    /// The current record's value for the cursor, as it is written.
    pub fn cursor_value(&self) -> String {
        self.cursor_column.map(|column| self.cell(column).to_string().trim().to_owned()).unwrap_or_default()
    }

    fn link(&self) -> &FetchedPage {
        &self.pages.links[self.opened - 1]
    }

    fn records(&self) -> &dyn Records {
        &*self.current.as_ref().expect("a current record").0
    }

    fn step(&mut self) -> Result<bool> {
        loop {
            if let Some((records, _)) = &mut self.current {
                if records.advance()? {
                    return self.map_new_columns().map(|()| true);
                }
                self.remark = self.remark.take().or(records.remark());
            }
            let Some(link) = self.pages.links.get(self.opened) else { return Ok(false) };
            let stream = Box::new(link.page.stream());
            self.current = Some((self.pages.format.decode(&*stream)?, stream));
            (self.opened, self.mapped) = (self.opened + 1, 0);
            self.places.fill(None);
        }
    }

    fn map_new_columns(&mut self) -> Result<()> {
        let own = self.current.as_ref().expect("a current record").0.columns();
        if own.len() == self.mapped {
            return Ok(());
        }
        let first = usize::from(self.pages.item_column.is_some());
        for (place, name) in own.iter().enumerate().skip(self.mapped) {
            match (first..self.columns.len())
                .find(|&column| self.columns[column] == *name && self.places[column].is_none())
            {
                Some(column) => self.places[column] = Some(place),
                None => {
                    self.columns.push(name.clone());
                    self.places.push(Some(place));
                }
            }
        }
        if self.columns.len() > MAX_COLUMNS {
            refuse!("{} has more than {MAX_COLUMNS} columns across its pages", self.pages.name);
        }
        self.mapped = own.len();
        self.cursor_column = self.pages.cursors.as_ref().and_then(|cursors| cursors.find_column(&self.columns));
        Ok(())
    }
}

impl Records for PagedRecords {
    fn advance(&mut self) -> Result<bool> {
        while self.step()? {
            let mut sieve = self.sieve.take();
            let is_old = sieve.as_mut().is_some_and(|sieve| sieve.is_old(self));
            self.sieve = sieve;
            if !is_old {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match self.places[column] {
            Some(place) => self.records().cell(place),
            None if column == 0 && self.pages.item_column.is_some() => Cell::Untyped(self.item()),
            None => Cell::Null,
        }
    }

    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        self.places[column].map_or_else(|| self.cell(column), |place| self.records().cell_as_written(place))
    }

    fn place(&self) -> String {
        format!("{} {}", self.link().place, self.records().place()).trim_start().to_owned()
    }

    fn raw(&self) -> &str {
        self.records().raw()
    }

    fn flaw(&self) -> Option<String> {
        self.records().flaw().or_else(|| {
            let (cursors, value) = (self.pages.cursors.as_ref()?, self.cursor_value());
            // With a key, a row that has no value is safe to load; without, it would come every time.
            let fits = Position::parse(&value)
                .map_or(value.is_empty() && cursors.has_key, |position| cursors.is_like(position));
            (!fits).then(|| {
                format!(
                    "{} cannot move the cursor, which needs a number or an ISO date like its `start`",
                    quote(&value)
                )
            })
        })
    }

    fn decimal_comma_likely(&self) -> bool {
        self.current.as_ref().is_some_and(|(records, _)| records.decimal_comma_likely())
    }

    fn is_nested(&self) -> bool {
        self.current.as_ref().is_some_and(|(records, _)| records.is_nested())
    }

    fn remark(&self) -> Option<String> {
        self.remark.clone().or_else(|| self.current.as_ref()?.0.remark())
    }
}

/// Stands for the current record's values, whatever the order of its columns.
pub fn fingerprint(records: &dyn Records) -> u64 {
    let filled = records
        .columns()
        .iter()
        .enumerate()
        .map(|(column, name)| (name, records.cell(column).to_string()))
        .filter(|(_, value)| !value.is_empty());
    let hashes = filled.map(|(name, value)| {
        *blake3::Hasher::new().update(name.as_bytes()).update(&[0]).update(value.as_bytes()).finalize().as_bytes()
    });
    hashes.fold(0, |sum, hash| sum.wrapping_add(u64::from_le_bytes(*hash.first_chunk().expect("32 bytes"))))
}
