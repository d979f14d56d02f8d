//! Rows as a CSV file for a spreadsheet, in which text can never be taken for a formula.

use crate::data::Value;

pub struct CsvWriter(Vec<u8>);

impl CsvWriter {
    pub fn new(columns: &[String]) -> Self {
        // Excel needs the byte-order mark to read UTF-8.
        let mut writer = Self("\u{feff}".into());
        writer.push(&columns.iter().map(Value::from).collect::<Vec<_>>());
        writer
    }

    pub fn push(&mut self, row: &[Value]) {
        let cells: Vec<String> = row.iter().map(cell).collect();
        self.0.extend(cells.join(",").bytes().chain(*b"\r\n"));
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

fn cell(value: &Value) -> String {
    let Value::Text(text) = value else { return value.to_string() };
    let starts_formula = |text: &str| text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = |part: &str| if starts_formula(part) { format!("'{part}") } else { part.to_owned() };
    // Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    let guarded: String = text.split_inclusive([';', '\n']).map(guard).collect();
    format!("\"{}\"", guarded.replace('"', "\"\""))
}
