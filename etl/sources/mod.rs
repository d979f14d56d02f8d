//! Where a load's input comes from.
//!
//! An input may be read more than once: a sample, the load, and a full survey if the sample
//! misled. So a source that can be read only once, such as a pipe or a download, saves itself to
//! a file first. That also keeps a slow source from holding the database's write lock.

mod chain;
mod cursor;
mod fetched;
mod files;
mod history;
mod http;
mod pipe;
mod query;
mod spool;
mod tally;

pub use self::http::{Auth, Call, Paginate, Web};
pub use cursor::{Cursor, Cursors, LookBack, Position};
pub use fetched::{Fetched, OnChange};
pub use files::Files;
pub use history::{History, Memo};
pub use pipe::read_standard_input;
pub use query::Query;

use std::sync::Arc;

use crate::db::Database;
use crate::formats::error::Result;
use crate::formats::{Format, Records, Stream};

/// What a load reads, found and ready before the load's transaction starts.
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    /// The inputs that are due, in the order to load them. `StepError::NoData` if none is.
    fn pending(&self, history: &mut History) -> Result<Vec<Pending>>;

    /// Writes whatever else must be committed with the rows.
    async fn conclude(&self, _database: &mut Database) -> Result<()> {
        Ok(())
    }
}

/// Named records that can be read from the start any number of times.
pub trait Input: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;
    fn open(&self) -> Result<Box<dyn Records>>;
}

/// A stream read as a format.
pub struct Decoded {
    pub stream: Box<dyn Stream>,
    pub format: Arc<dyn Format>,
}

impl Input for Decoded {
    fn name(&self) -> &str {
        self.stream.name()
    }

    fn open(&self) -> Result<Box<dyn Records>> {
        self.format.decode(&*self.stream)
    }
}

/// An input that is due to be loaded.
pub struct Pending {
    pub input: Box<dyn Input>,
    /// The records at its start that an earlier load took.
    pub skip: u64,
    /// What to remember of it once it is loaded, so that it is not loaded again.
    pub memo: Option<Memo>,
}
