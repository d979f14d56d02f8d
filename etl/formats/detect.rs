//! Picks how to unpack and decode each stream: by the settings, else its name, else its first bytes.

use super::compression::{self, Wrapping};
use super::csv::Csv;
use super::error::{Result, refuse};
use super::json::Json;
use super::syntax::Syntax;
use super::text::Text;
use super::{Format, Records, Stream, parquet, xlsx};

/// Text that has commas or colons enough to be taken for a table, and how it begins.
const NOT_TABLES: [(&str, &[&str]); 6] = [
    ("an OFX statement", &["ofxheader", "<ofx", "<?ofx"]),
    ("a QIF statement", &["!type:", "!account", "!option:"]),
    ("an MT940 statement", &[":20:", "{1:f", ":940:"]),
    ("a PDF document", &["%pdf-"]),
    ("an RTF document", &["{\\rtf"]),
    ("a calendar or contacts", &["begin:vcal", "begin:vcard"]),
];

/// Any format that etld reads. What is not set is found from each stream.
#[derive(Clone, Debug, Default)]
pub struct AnyFormat {
    pub syntax: Option<Syntax>,
    pub csv: Csv,
    /// The dotted path to a JSON document's records.
    pub records: Option<String>,
    /// JSON that looks like a server's report of a failure is loaded all the same.
    pub ignores_errors: bool,
    /// The JSON keys whose values stay JSON, and are not flattened.
    pub whole_keys: Vec<String>,
    pub sheet: Option<String>,
    /// The file to read from a zip archive.
    pub member: Option<glob::Pattern>,
}

impl Format for AnyFormat {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>> {
        let inner = match Wrapping::of(stream)? {
            Wrapping::Gzip => compression::gzip(stream)?,
            Wrapping::Zip => compression::zip_member(stream, self.member.as_ref())?,
            wrapping => return self.decode_unpacked(stream, stream.name(), wrapping),
        };
        self.decode_unpacked(&inner, &inner.file_name, Wrapping::of(&inner)?)
    }
}

impl AnyFormat {
    fn decode_unpacked(&self, stream: &dyn Stream, file_name: &str, wrapping: Wrapping) -> Result<Box<dyn Records>> {
        let name = stream.name();
        let set = self.syntax.or(self.records.as_ref().map(|_| Syntax::Json));
        let set = set.or(self.sheet.as_ref().map(|_| Syntax::Xlsx));
        match (wrapping, set) {
            (Wrapping::Plain, _) => self.decode_text(stream, set.or(Syntax::of_name(file_name))),
            (Wrapping::Workbook, None | Some(Syntax::Xlsx)) => xlsx::decode(stream, self.sheet.clone(), &self.csv),
            (Wrapping::Parquet, None | Some(Syntax::Parquet)) => parquet::decode(stream),
            (Wrapping::Workbook, _) => refuse!("{name} is an xlsx workbook, but the settings are for another format"),
            (Wrapping::Parquet, _) => refuse!("{name} is a Parquet file, but the settings are for another format"),
            (Wrapping::Gzip | Wrapping::Zip, _) => refuse!("{name} is packed twice; unpack it once"),
        }
    }

    fn decode_text(&self, stream: &dyn Stream, syntax: Option<Syntax>) -> Result<Box<dyn Records>> {
        let name = stream.name();
        let text = Text::open(stream, self.csv.encoding)?;
        if text.begins_with(&["<!doctype", "<html", "<head>", "<body", "<?xml", "<!--", "<h1>", "<title>"]) {
            refuse!("{name} holds an HTML or XML page, not data");
        }
        if let Some((kind, _)) = NOT_TABLES.iter().find(|(_, signs)| text.begins_with(signs)) {
            refuse!("{name} holds {kind}, not a table; export the data as CSV");
        }
        let looks_like_json = text.begins_with(&["{\"", "{}", "[{", "[]", "[["]);
        let syntax = syntax.or_else(|| stream.media_type().and_then(Syntax::of_media_type));
        match syntax.unwrap_or(if looks_like_json { Syntax::Json } else { Syntax::Csv }) {
            Syntax::Csv | Syntax::Tsv if looks_like_json => refuse!("{name} holds JSON, not CSV"),
            Syntax::Csv | Syntax::Tsv => self.csv.decode(name, text),
            Syntax::Xlsx => refuse!("{name} is not an xlsx workbook; if it is text, set `format`"),
            Syntax::Parquet => refuse!("{name} is not a Parquet file; if it is text, set `format`"),
            json => {
                let (records, names) = (self.records.clone(), self.csv.names.clone());
                Json {
                    records,
                    names,
                    whole_keys: self.whole_keys.clone(),
                    by_line: json == Syntax::Ndjson,
                    check_errors: !self.ignores_errors,
                }
                .decode(name, text)
            }
        }
    }
}
