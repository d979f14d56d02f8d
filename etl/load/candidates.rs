//! Reads of each input as much as deciding what is new needs, and no more.
//!
//! An untouched file is not read. Records are digested only where no key keeps rows from doubling.

use std::collections::HashMap;

use super::due::LoadCandidate;
use super::memory::Memory;
use super::record_digest::{KnownInputs, RecordDigest};
use super::settings::Load;
use super::state::LoadedFile;
use crate::db::Mode;
use crate::formats::error::Result;
use crate::sources::Listing;

pub fn examine(load: &Load, memory: &Memory, listing: &Listing) -> Result<Vec<LoadCandidate>> {
    let compares_records = match load.target.mode {
        Mode::Append => load.cursor.is_none(),
        Mode::Replace => load.target.key.is_empty() && listing.items.len() > 1,
        Mode::Upsert => false,
    };
    let known = &memory.table.files;
    let by_stamp: HashMap<_, _> = known.iter().map(|file| ((&file.address, &file.stamp), file)).collect();
    let is_same_reading = |file: &&LoadedFile| file.part == load.identity.part && !file.content.is_empty();
    let by_digest: HashMap<_, _> =
        memory.own_files().filter(is_same_reading).map(|file| (&file.digest, file)).collect();
    let mut known_inputs = KnownInputs::default();
    known.iter().for_each(|file| known_inputs.add(file.records, &file.ends));
    let mut candidates = Vec::new();
    for item in &listing.items {
        let digest = match by_stamp.get(&(&item.address, &item.stamp)) {
            Some(untouched) if !item.stamp.is_empty() => untouched.digest.clone(),
            _ => item.input.digest()?,
        };
        let (mut content, mut count, mut ends, mut records) = (String::new(), 0, String::new(), None);
        match by_digest.get(&digest) {
            _ if !compares_records => {}
            // A copy is remembered with no count, so one that has come under yet another name is read.
            Some(same) if memory.reread.is_none() && (same.records > 0 || same.address == item.address) => {
                (content, count, ends) = (same.content.clone(), same.records, same.ends.clone())
            }
            _ => {
                let digested = records.insert(RecordDigest::of(&mut *item.input.open()?, &known_inputs)?);
                (content, count, ends) = (digested.content.clone(), digested.records, digested.ends.clone());
                known_inputs.add(count, &ends);
            }
        }
        let (owner, part) = (memory.own.owner.clone(), load.identity.part.clone());
        let (address, stamp) = (item.address.clone(), item.stamp.clone());
        let file = LoadedFile {
            serial: 0,
            owner,
            part,
            address,
            stamp,
            digest,
            content,
            records: count,
            ends,
            is_gone: false,
        };
        candidates.push(LoadCandidate { name: item.input.name().to_owned(), file, records });
    }
    Ok(candidates)
}
