//! Standard input as a source.

use std::io::BufRead;
use std::path::Path;
use std::sync::Arc;

use super::pages::Pages;
use super::spool::Spool;
use super::{Listing, SourceKind};
use crate::formats::Format;
use crate::formats::error::{Result, unreadable};

const NAME: &str = "standard input";

pub fn read_standard_input(folder: &Path, format: Arc<dyn Format>) -> Result<Listing> {
    let (mut spool, mut input) = (Spool::new(folder)?, std::io::BufReader::with_capacity(1 << 16, std::io::stdin()));
    while let chunk @ [_, ..] = input.fill_buf().map_err(|error| unreadable(NAME, error))? {
        spool.write(chunk)?;
        let length = chunk.len();
        input.consume(length);
    }
    let page = spool.seal(NAME.to_owned(), None)?;
    Ok(Pages::single(page, NAME, spool.digest(), format).into_listing(SourceKind::Pipe, ""))
}
