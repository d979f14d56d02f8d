//! The families of file formats, and how a name or a media type points to one.

/// A family of file formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Csv,
    Tsv,
    Json,
    Ndjson,
    Xlsx,
    Parquet,
}

impl Syntax {
    /// Each under the names that the `format` setting and a file's ending give it.
    pub const NAMES: [(&str, Syntax); 7] = [
        ("csv", Syntax::Csv),
        ("tsv", Syntax::Tsv),
        ("json", Syntax::Json),
        ("ndjson", Syntax::Ndjson),
        ("jsonl", Syntax::Ndjson),
        ("xlsx", Syntax::Xlsx),
        ("parquet", Syntax::Parquet),
    ];

    pub fn of_name(name: &str) -> Option<Self> {
        let name = name.split('?').next()?.to_lowercase();
        let (_, ending) = name.trim_end_matches(".gz").rsplit_once('.')?;
        Self::NAMES.iter().find(|(known, _)| *known == ending).map(|&(_, syntax)| syntax)
    }

    pub fn of_media_type(media_type: &str) -> Option<Self> {
        let essence = media_type.split(';').next()?.trim().to_lowercase();
        match essence.rsplit(['/', '+', '-']).next()? {
            "json" => Some(Self::Json),
            "ndjson" | "jsonl" | "jsonlines" => Some(Self::Ndjson),
            "csv" => Some(Self::Csv),
            _ => None,
        }
    }
}
