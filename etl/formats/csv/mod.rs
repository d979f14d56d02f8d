//! CSV, TSV and their kin, as records.

mod footer;
pub(super) mod grid;
mod header;
mod labels;
pub(super) mod layout;
mod sample;
pub(super) mod split;
mod totals;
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
    /// How many rows from `header_line` on are joined into the names.
    pub header_rows: Option<usize>,
    /// A row of totals is data.
    pub keeps_totals: bool,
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
        let layout = layout::of_text(name, &text.head, self)?;
        let rows = Splitter::new(text.into_reader(), layout.separator.expect("text has a separator"));
        Ok(Grid::open(name, rows, layout, self, None))
    }

    /// Where the user has said that the table starts.
    pub fn first_line(&self) -> Option<u64> {
        self.header_line.or(self.names.as_ref().map(|_| 1))
    }
}
