//! CSV, TSV and their kin, as records.

use encoding_rs::Encoding;

use super::grid::Grid;
use super::split::Splitter;
use super::text::Text;
use super::{Records, dialect};
use crate::load::error::Result;

/// Delimited text. What is not set is found from each file.
#[derive(Clone, Debug, Default)]
pub struct Csv {
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
    /// The column names of a file that has no header.
    pub names: Option<Vec<String>>,
}

impl Csv {
    pub(super) fn decode(&self, name: &str, text: Text) -> Result<Box<dyn Records>> {
        let (dialect, transcoded) = (dialect::sniff(&text.head, self.delimiter, self.first_line()), text.transcoded);
        let rows = Splitter::new(text.into_reader(), dialect.delimiter, transcoded);
        Grid::open(name, rows, dialect, self, None)
    }

    /// Where the user has said that the table starts.
    pub(super) fn first_line(&self) -> Option<u64> {
        self.header_line.or(self.names.as_ref().map(|_| 1))
    }
}
