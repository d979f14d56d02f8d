//! Gives each path of keys its column.

use std::collections::HashMap;

use super::scan::{Fault, Scanned};
use crate::data::names::pair;
use crate::formats::MAX_COLUMNS;

/// The record itself, as the parent of its keys.
pub const ROOT: usize = 0;
/// All the dotted paths together, which repeat their parents' keys.
const MAX_PATH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct JsonKey {
    parent: usize,
    /// As it was first written, with its quotes.
    written: String,
    path: String,
    column: Option<usize>,
    /// The key that came after it last time, and nearly always does again.
    follower: usize,
    is_whole: bool,
}

pub struct JsonKeys {
    keys: Vec<JsonKey>,
    places: HashMap<(usize, String), usize>,
    path_bytes: usize,
    whole_keys: Vec<String>,
    /// The dotted paths of the keys that have held anything but an object.
    pub columns: Vec<String>,
}

impl JsonKeys {
    pub fn new(whole_keys: Vec<String>) -> Self {
        Self { keys: vec![JsonKey::default()], places: HashMap::new(), path_bytes: 0, whole_keys, columns: Vec::new() }
    }

    /// The key `written` in `parent`, which comes after the key `previous` in its record.
    #[inline]
    pub fn find(&mut self, parent: usize, previous: usize, written: &str) -> Scanned<usize> {
        let guess = self.keys[previous].follower;
        if self.keys[guess].parent == parent && self.keys[guess].written == written {
            return Ok(guess);
        }
        self.keys[previous].follower = self.look_up(parent, written)?;
        Ok(self.keys[previous].follower)
    }

    fn look_up(&mut self, parent: usize, written: &str) -> Scanned<usize> {
        let place = (parent, serde_json::from_str(written).unwrap_or_else(|_| written.to_owned()));
        if let Some(&key) = self.places.get(&place) {
            return Ok(key);
        }
        let path = if parent == ROOT { place.1.clone() } else { format!("{}.{}", self.keys[parent].path, place.1) };
        self.path_bytes += path.len();
        if self.keys.len() > 2 * MAX_COLUMNS || self.path_bytes > MAX_PATH_BYTES {
            return Err(Fault::TooWide);
        }
        self.places.insert(place, self.keys.len());
        let is_whole = !self.whole_keys.is_empty() && pair(&[&path], &self.whole_keys) != [None];
        self.keys.push(JsonKey { parent, written: written.to_owned(), path, is_whole, ..JsonKey::default() });
        Ok(self.keys.len() - 1)
    }

    /// Whether the key's value stays JSON.
    #[inline]
    pub fn is_whole(&self, key: usize) -> bool {
        self.keys[key].is_whole
    }

    /// The column for a value under `key`.
    #[inline]
    pub fn column(&mut self, key: usize) -> Scanned<usize> {
        let key = &mut self.keys[key];
        match key.column {
            Some(column) => Ok(column),
            None if self.columns.len() == MAX_COLUMNS => Err(Fault::TooWide),
            None => {
                self.columns.push(key.path.clone());
                Ok(*key.column.insert(self.columns.len() - 1))
            }
        }
    }
}
