//! A first look at an input: its columns, and what their cells could be.

use crate::data::names::tidy;
use crate::data::types::{ParseOptions, Profile};
use crate::db::write::Table;
use crate::formats::error::Result;
use crate::sources::Pending;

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
    is_nested: bool,
}

impl Survey {
    /// Reads at most `limit` records.
    pub fn of(pending: &Pending, options: &ParseOptions, limit: u64) -> Result<Self> {
        let mut records = pending.input.open()?;
        let mut profiles = Vec::new();
        let mut scratch = String::new();
        let mut seen = 0;
        while seen < limit && records.advance()? {
            seen += 1;
            profiles.resize_with(records.columns().len(), Profile::default);
            if records.flaw().is_none() {
                for (column, profile) in profiles.iter_mut().enumerate() {
                    profile.add(records.cell(column), options, &mut scratch);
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
            is_nested: records.is_nested(),
        })
    }

    /// An object that is null in every record empties the columns that the table has for its keys,
    /// which an upsert would otherwise leave as they were. Returns whether there was one.
    pub fn spread_null_objects(&mut self, table: &Table) -> bool {
        let own: Vec<String> = self.headers.iter().map(|header| tidy(header)).collect();
        let width = own.len();
        for (column, name) in own.iter().enumerate().filter(|_| self.is_nested) {
            if self.profiles[column].has_cells() || table.column(name).is_some_and(|stored| stored.kind.is_some()) {
                continue;
            }
            let prefix = format!("{name}_");
            for key in
                table.columns.iter().filter(|stored| stored.name.starts_with(&prefix) && !own.contains(&stored.name))
            {
                if !self.headers.contains(&key.name) {
                    self.headers[column].clear();
                    self.headers.push(key.name.clone());
                    self.profiles.push(Profile::default());
                }
            }
        }
        self.headers.len() > width
    }
}
