//! The keys that say how a source's bytes become records.

use std::sync::Arc;

use super::choice;
use crate::config::{KeyError, Keys};
use crate::load::{Csv, Format};

pub fn read(keys: &mut Keys) -> Result<Arc<dyn Format>, KeyError> {
    Ok(Arc::new(csv(keys)?))
}

fn csv(keys: &mut Keys) -> Result<Csv, KeyError> {
    let implied = choice(keys, "format", &[("csv", None), ("tsv", Some(b'\t'))])?.flatten();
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
