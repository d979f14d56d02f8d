//! An input that is due, read record by record with what is known of each.

use std::sync::Arc;

use super::cursor::{AlreadyLoadedFilter, Cursor, CursorReader, Watermarks};
use crate::formats::Records;
use crate::formats::error::Result;
use crate::sources::Input;

#[derive(Clone)]
pub struct Pending {
    pub input: Arc<dyn Input>,
    /// The records at its start that an earlier load took.
    pub skip: u64,
    pub cursor: Option<Cursor>,
    /// For an append with a cursor: where that stood before this load.
    pub appended: Option<Watermarks>,
}

impl Pending {
    pub fn open(&self) -> Result<PendingRecords<'_>> {
        let filter =
            self.cursor.as_ref().zip(self.appended.as_ref()).map(|(cursor, old)| AlreadyLoadedFilter::new(cursor, old));
        let cursor = self.cursor.as_ref().map(CursorReader::new);
        Ok(PendingRecords { records: self.input.open()?, seen: 0, is_new: false, skip: self.skip, cursor, filter })
    }
}

pub struct PendingRecords<'a> {
    pub records: Box<dyn Records>,
    /// The records so far, old ones included.
    pub seen: u64,
    /// No earlier load took the current record.
    pub is_new: bool,
    skip: u64,
    cursor: Option<CursorReader<'a>>,
    filter: Option<AlreadyLoadedFilter>,
}

impl PendingRecords<'_> {
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if !self.records.advance()? {
            return Ok(false);
        }
        self.seen += 1;
        self.is_new = self.seen > self.skip;
        if let Some(cursor) = &mut self.cursor {
            cursor.read(&*self.records);
            let is_sound = self.records.flaw().is_none() && cursor.flaw().is_none();
            self.is_new =
                !(is_sound && self.filter.as_mut().is_some_and(|filter| filter.is_old(&*self.records, cursor)));
        }
        Ok(true)
    }

    /// What makes the current record a bad row as a whole.
    #[inline]
    pub fn flaw(&self) -> Option<String> {
        self.records.flaw().or_else(|| self.cursor.as_ref()?.flaw())
    }

    /// Sets `version` to bytes that sort as the current record's place in the cursor's order does.
    #[inline]
    pub fn write_version(&self, version: &mut Vec<u8>) {
        version.clear();
        if let Some(position) = self.cursor.as_ref().and_then(|cursor| cursor.position.as_ref()) {
            position.write_sort_key(version);
        }
    }
}
