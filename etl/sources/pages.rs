//! Reads many pages as one input, so that a column has one type and one spelling across them all.

use std::sync::Arc;

use super::spool::Page;
use super::{Input, Listing, SourceItem, SourceKind};
use crate::base::redact::identity::without_secrets;
use crate::data::cell::{Cell, DeclaredType};
use crate::formats::error::{Result, refuse};
use crate::formats::{Format, MAX_COLUMNS, ReadingRemark, Records, Stream};

/// A page, and where it stands among the others.
pub struct FetchedPage {
    pub page: Page,
    /// Such as `page 3`; empty if there is no other.
    pub place: String,
    /// Which of `each` it was fetched for; empty if there is no list.
    pub item: String,
}

/// All that a download, a pipe or a query gave.
pub struct Pages {
    pub name: String,
    pub pages: Vec<FetchedPage>,
    /// Stands for their bytes.
    pub digest: String,
    pub format: Arc<dyn Format>,
    /// The column that is given each page's item.
    pub item_column: Option<String>,
}

impl Pages {
    pub(super) fn single(page: Page, name: &str, digest: String, format: Arc<dyn Format>) -> Self {
        let pages = vec![FetchedPage { page, place: String::new(), item: String::new() }];
        Self { name: name.to_owned(), pages, digest, format, item_column: None }
    }

    /// `request` is everything that was asked. The address made from it is stored, so its form must not change.
    pub fn into_listing(self, kind: SourceKind, request: &str) -> Listing {
        let address = format!("{} #{}", self.name, &blake3::hash(without_secrets(request).as_bytes()).to_hex()[..12]);
        let (address, name) = (without_secrets(&address).into_owned(), self.name.clone());
        Listing::new(kind, &name, vec![SourceItem { address, stamp: String::new(), input: Arc::new(Arc::new(self)) }])
    }
}

impl Input for Arc<Pages> {
    fn name(&self) -> &str {
        &self.name
    }

    fn digest(&self) -> Result<String> {
        Ok(self.digest.clone())
    }

    fn open(&self) -> Result<Box<dyn Records>> {
        let columns: Vec<String> = self.item_column.iter().cloned().collect();
        Ok(Box::new(PagedRecords {
            places: vec![None; columns.len()],
            columns,
            pages: self.clone(),
            opened: 0,
            current: None,
            mapped: 0,
            remarks: Vec::new(),
        }))
    }
}

struct PagedRecords {
    pages: Arc<Pages>,
    opened: usize,
    current: Option<(Box<dyn Records>, Box<dyn Stream>)>,
    columns: Vec<String>,
    /// For each of `columns`, its place in the current page.
    places: Vec<Option<usize>>,
    /// How many of the current page's columns have their place.
    mapped: usize,
    /// The first on each topic.
    remarks: Vec<ReadingRemark>,
}

impl PagedRecords {
    fn page(&self) -> &FetchedPage {
        &self.pages.pages[self.opened - 1]
    }

    fn is_item_column(&self, column: usize) -> bool {
        column == 0 && self.pages.item_column.is_some()
    }

    fn records(&self) -> &dyn Records {
        &*self.current.as_ref().expect("a current record").0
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
        Ok(())
    }
}

impl Records for PagedRecords {
    fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some((records, _)) = &mut self.current {
                if records.advance()? {
                    return self.map_new_columns().map(|()| true);
                }
                let mut remarks = records.remarks();
                remarks.retain(|remark| self.remarks.iter().all(|earlier| earlier.topic != remark.topic));
                self.remarks.append(&mut remarks);
            }
            let Some(next) = self.pages.pages.get(self.opened) else { return Ok(false) };
            let stream = Box::new(next.page.stream());
            self.current = Some((self.pages.format.decode(&*stream)?, stream));
            (self.opened, self.mapped) = (self.opened + 1, 0);
            self.places.fill(None);
        }
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        match self.places[column] {
            Some(place) => self.records().cell(place),
            None if self.is_item_column(column) => Cell::Untyped(self.item()),
            None => Cell::Null,
        }
    }

    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        self.places[column].map_or_else(|| self.cell(column), |place| self.records().cell_as_written(place))
    }

    fn place(&self) -> String {
        format!("{} {}", self.page().place, self.records().place()).trim_start().to_owned()
    }

    fn raw(&self) -> &str {
        self.records().raw()
    }

    fn has(&self, column: usize) -> bool {
        self.places[column].map_or(self.is_item_column(column), |place| self.records().has(place))
    }

    fn declared_type(&self, column: usize) -> Option<DeclaredType> {
        self.records().declared_type(self.places[column]?)
    }

    fn item(&self) -> &str {
        &self.page().item
    }

    fn flaw(&self) -> Option<String> {
        self.records().flaw()
    }

    fn delimiter(&self) -> Option<u8> {
        self.current.as_ref()?.0.delimiter()
    }

    fn is_nested(&self) -> bool {
        self.current.as_ref().is_some_and(|(records, _)| records.is_nested())
    }

    fn remarks(&self) -> Vec<ReadingRemark> {
        self.remarks.clone()
    }
}
