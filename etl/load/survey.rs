//! A first look at an input: its columns, and what their cells could be.

use super::error::Result;
use super::source::Pending;
use super::types::{Profile, Spelling};

pub struct Survey {
    pub headers: Vec<String>,
    /// One for each header.
    pub profiles: Vec<Profile>,
    /// The input has no record beyond those loaded before.
    pub is_empty: bool,
    /// Every record was seen.
    pub is_complete: bool,
    pub decimal_comma_likely: bool,
    pub remark: Option<String>,
}

impl Survey {
    /// Reads at most `limit` records.
    pub fn of(pending: &Pending, spelling: &Spelling, limit: u64) -> Result<Self> {
        let mut records = pending.input.open()?;
        let mut profiles = Vec::new();
        let mut scratch = String::new();
        let mut seen = 0;
        while seen < limit && records.advance()? {
            seen += 1;
            profiles.resize_with(records.columns().len(), Profile::default);
            if records.flaw().is_none() {
                for (column, profile) in profiles.iter_mut().enumerate() {
                    profile.add(records.cell(column), spelling, &mut scratch);
                }
            }
        }
        Ok(Self {
            headers: records.columns()[..profiles.len()].to_vec(),
            profiles,
            is_empty: seen < limit && seen <= pending.skip,
            is_complete: seen < limit,
            decimal_comma_likely: records.decimal_comma_likely(),
            remark: records.remark(),
        })
    }
}
