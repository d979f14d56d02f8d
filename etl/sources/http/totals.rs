//! Follows the count that each page of a walk states, and tells a total from a count of something else.
//!
//! One page cannot show whether `count` is of all the rows, of that page or of those still to come.
//! How it moves from page to page does.

use crate::formats::envelope::{StatedTotal, TotalName};

struct PageCount {
    stated: u64,
    /// The records on the pages before this one.
    before: u64,
    on_page: u64,
}

#[derive(Default)]
pub struct StatedCounts {
    /// The first count met. Only the same field is heeded on later pages.
    first: Option<StatedTotal>,
    pages: Vec<PageCount>,
    latest: Option<u64>,
    records: u64,
}

/// The totals that one walk was given.
pub struct TotalRange {
    pub path: String,
    pub lowest: u64,
    pub highest: u64,
    /// As stated by the last page that had records.
    pub last: u64,
    pub only_grew: bool,
}

impl StatedCounts {
    pub fn add(&mut self, total: Option<&StatedTotal>, on_page: u64) {
        let before = self.records;
        self.records += on_page;
        let Some(total) = total else { return };
        if self.first.get_or_insert_with(|| total.clone()).path != total.path {
            return;
        }
        self.latest = Some(total.records);
        // A server that counts with the same query that fetches the rows says 0 past the end.
        if on_page > 0 || total.records > 0 || self.pages.is_empty() {
            self.pages.push(PageCount { stated: total.records, before, on_page });
        }
    }

    pub fn latest(&self) -> Option<u64> {
        self.latest
    }

    /// Whether as many records were read as the latest total says there are.
    pub fn is_reached(&self) -> bool {
        if self.latest != Some(self.records) {
            return false;
        }
        match self.first.as_ref().map(|first| first.name) {
            Some(TotalName::Unambiguous) => true,
            Some(TotalName::Total) => self.records > 0,
            Some(TotalName::Count) | None => self.is_proven(),
        }
    }

    /// Whether the count has shown itself to be a total: it is more than one page, and never changed.
    pub fn is_proven(&self) -> bool {
        self.pages.first().is_some_and(|first| {
            first.stated > first.on_page && self.pages.iter().all(|page| page.stated == first.stated)
        })
    }

    /// Whether the latest count, if it is a total, has records still to come.
    pub fn is_short(&self) -> bool {
        self.latest.is_some_and(|total| total > self.records)
    }

    /// `None` if no page stated a count, or if it turned out not to be a total.
    pub fn range(&self) -> Option<TotalRange> {
        let StatedTotal { path, name, .. } = self.first.as_ref()?;
        let (first, last) = (self.pages.first()?, self.pages.last()?);
        let has_several_pages = self.records > first.on_page;
        let is_per_page = has_several_pages && self.pages.iter().all(|page| page.stated == page.on_page);
        let is_page_size = *name == TotalName::Count && first.stated <= first.on_page && first.stated != self.records;
        // A count of what remains falls by each page's records, down to the last page's or to none.
        let remains_with_page = |page: &PageCount| page.stated.checked_add(page.before) == Some(self.records);
        let remains_after_page = |page: &PageCount| page.stated == self.records - page.before - page.on_page;
        let is_remainder = has_several_pages
            && self.pages.len() > 1
            && (self.pages.iter().all(remains_with_page) || self.pages.iter().all(remains_after_page));
        if is_per_page || is_page_size || is_remainder {
            return None;
        }
        let stated = || self.pages.iter().map(|page| page.stated);
        Some(TotalRange {
            path: crate::base::redact::excerpt(path, 80),
            lowest: stated().min()?,
            highest: stated().max()?,
            last: self.pages.iter().rfind(|page| page.on_page > 0).unwrap_or(last).stated,
            only_grew: stated().is_sorted(),
        })
    }
}
