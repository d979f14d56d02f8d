//! A source that has been saved to a spool: a download, a pipe or a query's rows.
//! It decides how much of that is new.

use std::collections::HashMap;
use std::sync::Arc;

use super::chain::{PagedRecords, Pages};
use super::cursor::Mark;
use super::tally::Tally;
use super::{History, Memo, Pending, Source};
use crate::base::StepError;
use crate::base::redact::identity::without_secrets;
use crate::db::Database;
use crate::db::write::Mode;
use crate::formats::error::{Result, refuse};

/// What it means when the same address gives other content, and there is no key.
#[derive(Clone, Copy, PartialEq)]
pub enum OnChange {
    /// It is the same data: its new tail is appended, and any other change is refused.
    Grown,
    /// It is new data, as the user has said with `mode = "append"`.
    Snapshot,
    /// There is no address, so only content counts.
    Unrelated,
}

pub struct Fetched {
    pages: Arc<Pages>,
    /// The same for the same request, and free of secrets.
    address: String,
    digest: String,
    on_change: OnChange,
    marks: HashMap<String, Mark>,
}

impl Fetched {
    /// `request` is everything that was asked, and `digest` stands for the bytes that came.
    pub fn new(pages: Pages, request: &str, digest: String, on_change: OnChange) -> Result<Self> {
        let address = format!("{} #{}", pages.name, &blake3::hash(without_secrets(request).as_bytes()).to_hex()[..12]);
        let (address, pages) = (without_secrets(&address).into_owned(), Arc::new(pages));
        let marks =
            pages.cursors.as_ref().map(|cursors| cursors.after(PagedRecords::new(pages.clone()))).transpose()?;
        Ok(Self { pages, address, digest, on_change, marks: marks.unwrap_or_default() })
    }

    /// For an append: the digest of the records, and how many of them are in the table already.
    fn appended(&self, history: &History) -> Result<(String, Option<u64>)> {
        let earlier = history.memos.iter().rfind(|memo| memo.path == self.address);
        let tally = Tally::of(&mut PagedRecords::new(self.pages.clone()), earlier)?;
        let skip = match (self.on_change, earlier) {
            (OnChange::Snapshot, _) => earlier.is_none_or(|memo| memo.content != tally.content).then_some(0),
            _ if tally.records == 0 || history.memos.iter().any(|memo| memo.content == tally.content) => None,
            (OnChange::Grown, Some(memo)) if tally.begins_with(memo) => Some(memo.records),
            (OnChange::Grown, Some(_)) => refuse!(
                "{} was loaded before and has changed other than by new rows at its end, so appending it could double rows; \
                 set a `key` or a `cursor`, or mode = \"replace\", or mode = \"append\" if every load is new data",
                self.pages.name
            ),
            _ => Some(0),
        };
        Ok((tally.content, skip))
    }
}

#[async_trait::async_trait]
impl Source for Fetched {
    fn pending(&self, history: &mut History) -> Result<Vec<Pending>> {
        let input = Box::new(self.pages.clone());
        if self.pages.cursors.as_ref().is_some_and(|cursors| !cursors.has_key) {
            return Ok(vec![Pending { input, skip: 0, memo: None }]);
        }
        let (content, skip) = match history.mode {
            Mode::Append => self.appended(history)?,
            _ => (String::new(), history.memos.last().is_none_or(|memo| memo.digest != self.digest).then_some(0)),
        };
        let skip = skip.ok_or_else(|| StepError::NoData(format!("nothing new in {}", self.pages.name)))?;
        let memo = Memo {
            path: self.address.clone(),
            digest: self.digest.clone(),
            content,
            stamp: String::new(),
            bytes: 0,
            records: 0,
        };
        Ok(vec![Pending { input, skip, memo: Some(memo) }])
    }

    async fn conclude(&self, database: &mut Database) -> Result<()> {
        match &self.pages.cursors {
            Some(cursors) => cursors.store(database, &self.marks).await,
            None => Ok(()),
        }
    }
}
