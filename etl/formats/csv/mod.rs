//! CSV, TSV and their kin, as records.

pub(super) mod dialect;
mod footer;
pub(super) mod grid;
pub(super) mod split;
pub mod writer;

use encoding_rs::Encoding;

use self::grid::Grid;
use self::split::Splitter;
use super::Records;
use super::error::{Result, quote, refuse};
use super::text::Text;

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
    pub fn decode(&self, name: &str, text: Text) -> Result<Box<dyn Records>> {
        let head = text.head.trim_ascii();
        let splits = |byte: &u8| b",;|\t\r\n".contains(byte) || Some(*byte) == self.delimiter;
        if self.first_line().is_none() && head.contains(&b' ') && !head.iter().any(splits) {
            let words = quote(&String::from_utf8_lossy(head));
            refuse!("{name} holds only the words {words}; if they are a header, set header_line = 1");
        }
        let (dialect, transcoded) = (dialect::sniff(&text.head, self.delimiter, self.first_line()), text.transcoded);
        let rows = Splitter::new(text.into_reader(), dialect.delimiter, transcoded);
        Grid::open(name, rows, dialect, self, None)
    }

    /// Where the user has said that the table starts.
    pub fn first_line(&self) -> Option<u64> {
        self.header_line.or(self.names.as_ref().map(|_| 1))
    }
}
