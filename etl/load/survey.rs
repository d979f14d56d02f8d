//! A first look at an input: its columns, and what their cells could be.

use super::pending::Pending;
use crate::data::cell::DeclaredType;
use crate::data::types::{ParseOptions, Profile};
use crate::formats::error::Result;

pub struct Survey {
    /// What messages call the input.
    pub name: String,
    pub headers: Vec<String>,
    /// One for each header.
    pub profiles: Vec<Profile>,
    pub declared_types: Vec<Option<DeclaredType>>,
    /// The input has no record beyond those loaded before.
    pub is_empty: bool,
    /// Every record was seen.
    pub is_complete: bool,
    /// The headers are the paths of JSON keys.
    pub is_nested: bool,
    pub delimiter: Option<u8>,
}

impl Survey {
    /// Reads until it has seen `limit` records and a new one. Those loaded before count too, as they may show how
    /// the input spells dates.
    pub fn of(pending: &Pending, options: &ParseOptions, limit: u64) -> Result<Self> {
        let mut reading = pending.open()?;
        let (mut profiles, mut declared_types) = (Vec::new(), Vec::new());
        let mut scratch = String::new();
        let (mut is_empty, mut is_complete) = (true, false);
        while reading.seen < limit || is_empty {
            if !reading.advance()? {
                is_complete = true;
                break;
            }
            is_empty &= !reading.is_new;
            let records = &*reading.records;
            declared_types
                .extend((profiles.len()..records.columns().len()).map(|column| records.declared_type(column)));
            profiles.resize_with(records.columns().len(), Profile::default);
            if (reading.is_new || reading.seen <= limit) && reading.flaw().is_none() {
                for (column, profile) in profiles.iter_mut().enumerate() {
                    profile.add(records.cell(column), options, &mut scratch);
                }
            }
        }
        let records = reading.records;
        Ok(Self {
            name: pending.input.name().to_owned(),
            headers: records.columns()[..profiles.len()].to_vec(),
            profiles,
            declared_types,
            is_empty,
            is_complete,
            is_nested: records.is_nested(),
            delimiter: records.delimiter(),
        })
    }
}
