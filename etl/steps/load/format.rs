//! The keys that say how a source's bytes become records.

use std::sync::Arc;

use super::choice;
use crate::config::{KeyError, Keys};
use crate::formats::{AnyFormat, Csv, Format, Syntax};

pub fn read(keys: &mut Keys) -> Result<Arc<dyn Format>, KeyError> {
    let syntax = choice(keys, "format", &Syntax::NAMES)?;
    let (records, sheet): (Option<String>, Option<String>) = (keys.optional("records")?, keys.optional("sheet")?);
    if records.is_some() && !matches!(syntax, None | Some(Syntax::Json | Syntax::Ndjson)) {
        return Err(keys.error("records", "is for JSON; remove it, or change `format`"));
    }
    if sheet.is_some() && (records.is_some() || !matches!(syntax, None | Some(Syntax::Xlsx))) {
        return Err(keys.error("sheet", "is for xlsx; remove it, or the settings of the other format"));
    }
    let member = keys.optional::<String>("member")?.map(|pattern| glob::Pattern::new(&pattern)).transpose();
    let member = member.map_err(|error| keys.error("member", format!("is not a valid pattern: {}", error.msg)))?;
    let csv = csv(keys, (syntax == Some(Syntax::Tsv)).then_some(b'\t'))?;
    Ok(Arc::new(AnyFormat { syntax, csv, records, sheet, member }))
}

fn csv(keys: &mut Keys, implied: Option<u8>) -> Result<Csv, KeyError> {
    let delimiter = match keys.optional::<String>("delimiter")?.as_deref().map(str::as_bytes) {
        None => implied,
        Some(b"\\t" | b"tab") => Some(b'\t'),
        Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
        Some(_) => return Err(keys.error("delimiter", "needs one ASCII character, as in \";\" or \"\\t\"")),
    };
    let encoding = keys.optional::<String>("encoding")?.map(|label| {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            keys.error("encoding", format!("`{label}` is not known; write one like \"windows-1252\" or \"utf-16le\""))
        })
    });
    let encoding = encoding.transpose()?;
    Ok(Csv { encoding, delimiter, header_line: keys.optional("header_line")?, names: keys.list("names")? })
}
