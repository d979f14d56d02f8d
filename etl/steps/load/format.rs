//! The keys that say how a source's bytes become records.

use std::sync::Arc;

use crate::config::{KeyError, Keys, choice_type, declare_keys};
use crate::data::cell::Type;
use crate::formats::{AnyFormat, Csv, Format, Syntax};
use crate::load::Load;

declare_keys! {
    pub mod key {
        /// Default: from the file
        format: Option<Syntax>;
        /// JSON: the dotted path to the array
        records: Option<String>;
        /// JSON: whether a reply that reports an error fails the load
        check_errors: bool = true;
        /// xlsx: the sheet's name
        sheet: Option<String>;
        /// zip: a name or pattern that matches one file
        member: Option<String>;
        /// Such as windows-1252. Default: UTF-8
        encoding: Option<String>;
        /// CSV: one character. Default: from the file
        delimiter: Option<String>;
        /// CSV and xlsx: the line number of the header
        header_line: Option<u64>;
        /// CSV and xlsx: how many rows from `header_line` on are joined into the names
        header_rows: Option<u64>;
        /// CSV and xlsx: load rows of totals as data. Default: only with header_line = 1
        keep_totals: Option<bool>;
        /// The column names of a file with no header
        names: Option<Vec<String>>;
    }
}

choice_type!(Syntax, Syntax::NAMES);

pub fn read(keys: &mut Keys, load: &Load) -> Result<Arc<dyn Format>, KeyError> {
    let syntax = keys.get(key::format)?;
    let records = keys.get(key::records)?;
    let sheet = keys.get(key::sheet)?;
    if records.is_some() && !matches!(syntax, None | Some(Syntax::Json | Syntax::Ndjson)) {
        return Err(keys.error(key::records.name, "is for JSON; remove it, or change `format`"));
    }
    if sheet.is_some() && (records.is_some() || !matches!(syntax, None | Some(Syntax::Xlsx))) {
        return Err(keys.error(key::sheet.name, "is for xlsx; remove it, or the settings of the other format"));
    }
    let member = keys.get(key::member)?.map(|pattern| glob::Pattern::new(&pattern)).transpose();
    let member =
        member.map_err(|error| keys.error(key::member.name, format!("is not a valid pattern: {}", error.msg)))?;
    let csv = csv(keys, (syntax == Some(Syntax::Tsv)).then_some(b'\t'))?;
    let ignores_errors = !keys.get(key::check_errors)?;
    let json_columns = load.columns.iter().filter(|(_, kind)| *kind == Type::Json);
    let whole_keys = json_columns.map(|(column, _)| load.header_of(column).to_owned()).collect();
    Ok(Arc::new(AnyFormat { syntax, csv, records, ignores_errors, whole_keys, sheet, member }))
}

fn csv(keys: &mut Keys, implied: Option<u8>) -> Result<Csv, KeyError> {
    let delimiter = match keys.get(key::delimiter)?.as_deref().map(str::as_bytes) {
        None => implied,
        Some(b"\\t" | b"tab") => Some(b'\t'),
        Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
        Some(_) => return Err(keys.error(key::delimiter.name, "needs one ASCII character, as in \";\" or \"\\t\"")),
    };
    let encoding = keys.get(key::encoding)?.map(|label| {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            keys.error(
                key::encoding.name,
                format!("`{label}` is not known; write one like \"windows-1252\" or \"utf-16le\""),
            )
        })
    });
    let encoding = encoding.transpose()?;
    let (header_line, header_rows, names) =
        (keys.get(key::header_line)?, keys.get(key::header_rows)?, keys.get(key::names)?);
    if header_rows.is_some_and(|rows| !(1..=10).contains(&rows) || header_line.is_none() || names.is_some()) {
        return Err(
            keys.error(key::header_rows.name, "needs a number from 1 to 10, with `header_line` and without `names`")
        );
    }
    let keeps_totals = keys.get(key::keep_totals)?.unwrap_or(header_line == Some(1) && header_rows.is_none());
    Ok(Csv {
        encoding,
        delimiter,
        header_line,
        header_rows: header_rows.map(|rows| rows as usize),
        keeps_totals,
        names,
    })
}
