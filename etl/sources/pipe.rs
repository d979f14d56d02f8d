//! Standard input as a source.

use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

use super::chain::{FetchedPage, Pages};
use super::fetched::{Fetched, OnChange};
use super::spool::Spool;
use crate::formats::Format;
use crate::formats::error::{Result, unreadable};

const NAME: &str = "standard input";

pub fn read_standard_input(folder: &Path, format: Arc<dyn Format>, on_change: OnChange) -> Result<Fetched> {
    let (mut spool, mut input) = (Spool::new(folder)?, std::io::BufReader::with_capacity(1 << 16, std::io::stdin()));
    while let chunk @ [_, ..] = input.fill_buf().map_err(|error| unreadable(NAME, error))? {
        spool.write(chunk)?;
        let length = chunk.len();
        input.consume(length);
    }
    let links =
        vec![FetchedPage { page: spool.seal(NAME.to_owned(), None)?, place: String::new(), item: String::new() }];
    let pages = Pages { name: NAME.to_owned(), links, format, item_column: None, cursors: None };
    Fetched::new(pages, "", spool.digest(), if on_change == OnChange::Grown { OnChange::Unrelated } else { on_change })
}
