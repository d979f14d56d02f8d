//! Finds how a mirror's rows differ from the source's, reading each side once, in any order, in bounded memory.
//!
//! Both sides are read as they are stored, since that is about twice as fast as by an index. A mirror was written
//! in its source's order, so most rows meet their twin at once, and cancel. A row that does not is parked for a
//! while, in case its twin is near. What is left over on each side is sorted by key, on disk if need be, and the
//! two are merged. So the order affects only the time that this takes.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;

use twox_hash::XxHash3_128;

use super::sorted::{RowCursor, SortedRows};
use crate::data::batch::PackedRow;
use crate::db::{self, Batches, Dialect, StoredRow};
use crate::formats::error::Result;

/// When parked rows take this much, they are all given up as left over.
const PARKED_BYTES: usize = 8 << 20;
/// What parking a row costs besides its bytes.
const PARKING_OVERHEAD: usize = 100;

/// A leftover's sort key is what identifies the row, then whether it is marked deleted, and then its digest.
const SUFFIX_BYTES: usize = 1 + size_of::<u128>();

pub struct RowComparison<'a> {
    source: RowCursor<'a>,
    keys: KeyMaker<'a>,
    from_source: Unmatched<'a>,
    stored: Unmatched<'a>,
    /// The stored rows that are not marked deleted.
    pub live_rows: u64,
}

struct KeyMaker<'a> {
    target: Dialect,
    /// The columns by which a row is taken for another's new version. With none, a changed row is a new one.
    match_by: &'a [usize],
    /// New in each run, so that two rows which once had the same digest would not have it again.
    seed: u64,
    room: Vec<u8>,
}

impl KeyMaker<'_> {
    fn digest(&self, row: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(self.seed, row)
    }

    fn sort_key(&mut self, row: &[u8], is_deleted: bool, digest: u128) -> &[u8] {
        self.room.clear();
        self.room.extend_from_slice(row);
        match self.match_by {
            [] => self.room.extend(digest.to_be_bytes()),
            places => db::append_key(self.target, &mut self.room, places),
        }
        self.room.push(is_deleted.into());
        self.room.extend(digest.to_be_bytes());
        &self.room[row.len()..]
    }
}

/// One side's rows that have met no twin. Of a source's row its bytes are kept, and of a stored one its locator.
struct Unmatched<'a> {
    /// By digest: a sort key's length, and that key followed by what is kept of the row.
    parked: HashMap<u128, (usize, Box<[u8]>)>,
    parked_bytes: usize,
    leftovers: SortedRows<'a>,
}

impl<'a> Unmatched<'a> {
    fn new(folder: &'a Path) -> Self {
        Self { parked: HashMap::new(), parked_bytes: 0, leftovers: SortedRows::new(folder) }
    }

    fn park(&mut self, digest: u128, row: PackedRow<'_>) -> Result<()> {
        // A table with no key may have a row twice.
        if self.parked.contains_key(&digest) {
            return self.leftovers.push(row);
        }
        self.parked_bytes += row.key.len() + row.packed.len() + PARKING_OVERHEAD;
        self.parked.insert(digest, (row.key.len(), [row.key, row.packed].concat().into()));
        Ok(())
    }

    /// Forgets the parked row that has this digest, and says whether there was one.
    fn cancel(&mut self, digest: u128) -> bool {
        let found = self.parked.remove(&digest);
        found.inspect(|(_, bytes)| self.parked_bytes -= bytes.len() + PARKING_OVERHEAD).is_some()
    }

    fn give_up_parked(&mut self) -> Result<()> {
        self.parked_bytes = 0;
        self.parked.drain().try_for_each(|(_, (key_length, bytes))| {
            let (key, packed) = bytes.split_at(key_length);
            self.leftovers.push(PackedRow { key, packed })
        })
    }
}

impl<'a> RowComparison<'a> {
    pub fn new(source: Box<Batches<'a>>, target: Dialect, match_by: &'a [usize], folder: &'a Path) -> Self {
        Self {
            source: RowCursor::new(source),
            keys: KeyMaker { target, match_by, seed: fastrand::u64(..), room: Vec::new() },
            from_source: Unmatched::new(folder),
            stored: Unmatched::new(folder),
            live_rows: 0,
        }
    }

    /// Takes the mirror's next row, and as many of the source's as keep the two sides level.
    #[inline]
    pub fn take_stored(&mut self, stored: StoredRow<'_>) -> Result<()> {
        let locator = stored.locator.to_be_bytes();
        if stored.is_deleted {
            let key = self.keys.sort_key(stored.encoded, true, self.keys.digest(stored.encoded));
            return self.stored.leftovers.push(PackedRow { key, packed: &locator });
        }
        self.live_rows += 1;
        if self.cancels_next_source_row(stored.encoded)? {
            return Ok(());
        }
        let digest = self.keys.digest(stored.encoded);
        if self.from_source.cancel(digest) {
            return Ok(());
        }
        // While the source's rows cancel parked ones, the source is catching up.
        while self.take_source_row()? == Some(true) {
            if self.cancels_next_source_row(stored.encoded)? {
                return Ok(());
            }
        }
        let key = self.keys.sort_key(stored.encoded, false, digest);
        self.stored.park(digest, PackedRow { key, packed: &locator })
    }

    #[inline]
    fn cancels_next_source_row(&mut self, stored: &[u8]) -> Result<bool> {
        let is_twin = self.source.peek()?.is_some_and(|row| row.packed == stored);
        if is_twin {
            self.source.advance();
        }
        Ok(is_twin)
    }

    /// Says whether the row cancelled a parked one. If not, it is parked itself. `None` at the source's end.
    fn take_source_row(&mut self) -> Result<Option<bool>> {
        if self.from_source.parked_bytes + self.stored.parked_bytes > PARKED_BYTES {
            self.from_source.give_up_parked()?;
            self.stored.give_up_parked()?;
        }
        let Some(PackedRow { packed, .. }) = self.source.peek()? else { return Ok(None) };
        let digest = self.keys.digest(packed);
        let has_cancelled = self.stored.cancel(digest);
        if !has_cancelled {
            self.from_source.park(digest, PackedRow { key: self.keys.sort_key(packed, false, digest), packed })?;
        }
        self.source.advance();
        Ok(Some(has_cancelled))
    }

    /// Call it after the last stored row.
    pub fn finish(&mut self) -> Result<Differences<'_>> {
        while self.take_source_row()?.is_some() {}
        for side in [&mut self.from_source, &mut self.stored] {
            side.give_up_parked()?;
            side.parked.shrink_to_fit();
        }
        Ok(Differences {
            source: RowCursor::new(self.from_source.leftovers.finish()?),
            stored: RowCursor::new(self.stored.leftovers.finish()?),
        })
    }
}

/// A row that is not the same on both sides.
pub enum Difference<'a> {
    OnlyInSource(&'a [u8]),
    OnlyStored {
        locator: u64,
        is_deleted: bool,
    },
    /// The stored row has other values, or is marked deleted.
    Both {
        row: &'a [u8],
        locator: u64,
        is_deleted: bool,
    },
}

pub struct Differences<'a> {
    source: RowCursor<'a>,
    stored: RowCursor<'a>,
}

impl Differences<'_> {
    /// Gives `take` the next one, and says whether there was one.
    pub fn next(&mut self, take: impl FnOnce(Difference<'_>)) -> Result<bool> {
        loop {
            let (row, stored) = (self.source.peek()?, self.stored.peek()?);
            let order = match (row, stored) {
                (None, None) => return Ok(false),
                (Some(row), Some(stored)) if row.key == stored.key => {
                    self.source.advance();
                    self.stored.advance();
                    continue;
                }
                (Some(row), Some(stored)) => split_key(row.key).0.cmp(split_key(stored.key).0),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let row = row.map_or(&[][..], |row| row.packed);
            let locator = stored.and_then(|stored| stored.packed.first_chunk()).map_or(0, |&at| u64::from_be_bytes(at));
            let is_deleted = stored.is_some_and(|stored| split_key(stored.key).1);
            take(match order {
                Ordering::Less => Difference::OnlyInSource(row),
                Ordering::Greater => Difference::OnlyStored { locator, is_deleted },
                Ordering::Equal => Difference::Both { row, locator, is_deleted },
            });
            if order != Ordering::Greater {
                self.source.advance();
            }
            if order != Ordering::Less {
                self.stored.advance();
            }
            return Ok(true);
        }
    }
}

/// What identifies a row, and whether it is marked deleted.
fn split_key(sort_key: &[u8]) -> (&[u8], bool) {
    let (identity, suffix) = sort_key.split_at(sort_key.len() - SUFFIX_BYTES);
    (identity, suffix[0] != 0)
}
