//! Gives each path of keys its column.

use std::collections::HashMap;

use super::scan::{Fault, Kind, Scanned};
use crate::formats::MAX_COLUMNS;

/// The record itself, as the parent of its keys.
pub const ROOT: usize = 0;
/// All the dotted paths together, which repeat their parents' keys.
const MAX_PATH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Key {
    parent: usize,
    /// As it was first written, with its quotes.
    written: String,
    path: String,
    column: Option<usize>,
    /// The key that came after it last time, and nearly always does again.
    follower: usize,
    had_object: bool,
    had_value: bool,
}

pub struct Keys {
    keys: Vec<Key>,
    places: HashMap<(usize, String), usize>,
    path_bytes: usize,
    /// The dotted paths. One that has held only objects and nulls is blank, and so is left out.
    pub columns: Vec<String>,
}

impl Keys {
    pub fn new() -> Self {
        Self { keys: vec![Key::default()], places: HashMap::new(), path_bytes: 0, columns: Vec::new() }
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
        self.keys.push(Key { parent, written: written.to_owned(), path, ..Key::default() });
        Ok(self.keys.len() - 1)
    }

    /// The column for a value of `kind` under `key`, if it needs one.
    #[inline]
    pub fn column(&mut self, key: usize, kind: Kind) -> Scanned<Option<usize>> {
        let key = &mut self.keys[key];
        if key.had_value && kind != Kind::Object {
            return Ok(key.column);
        }
        key.had_object |= kind == Kind::Object;
        key.had_value |= !matches!(kind, Kind::Object | Kind::Null);
        let is_column = key.had_value || !key.had_object;
        match key.column {
            Some(column) if is_column => self.columns[column].clone_from(&key.path),
            Some(column) => self.columns[column].clear(),
            None if !is_column => {}
            None if self.columns.len() == MAX_COLUMNS => return Err(Fault::TooWide),
            None => {
                key.column = Some(self.columns.len());
                self.columns.push(key.path.clone());
            }
        }
        Ok(key.column.filter(|_| kind != Kind::Object))
    }
}
