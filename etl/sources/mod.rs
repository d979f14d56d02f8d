//! Where a load's input comes from. A source lists its items, and knows nothing of what was loaded before.
//!
//! An input may be read more than once: a sample, the load, and a full survey if the sample
//! misled. So a source that can be read only once, such as a pipe or a download, saves itself to
//! a file first. That also keeps a slow source from holding the database's write lock.

mod files;
mod http;
mod pages;
mod pipe;
mod query;
mod spool;

pub use self::http::{Auth, Call, Paginate, Web};
pub use files::{is_same_file, list_files};
pub use pipe::read_standard_input;
pub use query::Query;

use std::sync::Arc;

use crate::formats::Records;
use crate::formats::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceKind {
    Files,
    Url,
    Query,
    Pipe,
}

/// What a source has now, found and ready before the load's transaction starts.
pub struct Listing {
    pub kind: SourceKind,
    /// What messages call it.
    pub name: String,
    /// In the order to load them. Only files come in any number but one.
    pub items: Vec<SourceItem>,
    /// The files that are still being written.
    pub waiting: Vec<String>,
    /// How many records the source says that it has.
    pub stated_count: Option<u64>,
    /// The items of `each` that have no records.
    pub empty_items: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Listing {
    fn new(kind: SourceKind, name: &str, items: Vec<SourceItem>) -> Self {
        let name = name.to_owned();
        Self {
            kind,
            name,
            items,
            waiting: Vec::new(),
            stated_count: None,
            empty_items: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

pub struct SourceItem {
    /// A file's full path, or a name for a request that is free of secrets.
    pub address: String,
    /// Differs whenever the bytes may, so that an untouched file need not be read. Empty if there is no such thing.
    pub stamp: String,
    pub input: Arc<dyn Input>,
}

/// Named records that can be read from the start any number of times.
pub trait Input: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;
    /// Stands for its bytes.
    fn digest(&self) -> Result<String>;
    fn open(&self) -> Result<Box<dyn Records>>;
}
