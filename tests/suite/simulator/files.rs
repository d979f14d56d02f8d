//! Offers a source as a folder of CSV, JSON or NDJSON files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::setup::Format;
use super::source::{Input, Offer, Record};

pub fn step_keys(name: &str, format: Format) -> String {
    format!("from = '{name}/*.{}'\nsettle = '0s'\n", extension(format))
}

/// Makes `folder` hold the offer's files and no others. One that is as it should be is left untouched.
pub fn publish(folder: &Path, format: Format, offer: &Offer) {
    let path_of = |input: &Input| folder.join(&input.name).with_extension(extension(format));
    let mut files: BTreeMap<_, _> =
        offer.inputs.iter().map(|input| (path_of(input), contents(format, input))).collect();
    if offer.fault.is_some() {
        let last = files.get_mut(&path_of(offer.inputs.last().unwrap())).unwrap();
        last.truncate(last.len() * 2 / 3);
    }
    fs::create_dir_all(folder).unwrap();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if !files.contains_key(&path) {
            fs::remove_file(path).unwrap();
        }
    }
    for (path, contents) in files {
        if !fs::read(&path).is_ok_and(|present| present == contents) {
            fs::write(path, contents).unwrap();
        }
    }
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Csv => "csv",
        Format::Json => "json",
        Format::Ndjson => "ndjson",
    }
}

fn contents(format: Format, input: &Input) -> Vec<u8> {
    let records = input.records.iter();
    let lines: Vec<String> = match format {
        Format::Csv => [input.columns.join(",")].into_iter().chain(records.map(csv_line)).collect(),
        Format::Json => vec![json!(input.records).to_string()],
        Format::Ndjson => records.map(|record| json!(record).to_string()).collect(),
    };
    lines.into_iter().flat_map(|line| (line + "\n").into_bytes()).collect()
}

fn csv_line(record: &Record) -> String {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) if text.contains([',', '"']) => format!("\"{}\"", text.replace('"', "\"\"")),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    };
    record.values().map(cell).collect::<Vec<_>>().join(",")
}
