//! Makes packed files, workbooks and Parquet files.

use std::io::{Cursor, Write};
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::DataType;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use zip::write::SimpleFileOptions;

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(content.as_ref()).unwrap();
    packer.finish().unwrap()
}

pub fn zip(files: &[(&str, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_ref()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Each sheet is a name and lines of cells between bars: a number, `@` and a date's serial number,
/// `=` and a formula with any result after another `=`, or text, which `'` forces.
pub fn xlsx(sheets: &[(&str, &str)]) -> Vec<u8> {
    xlsx_with(sheets, "")
}

/// `settings` is XML for the workbook as a whole.
pub fn xlsx_with(sheets: &[(&str, &str)], settings: &str) -> Vec<u8> {
    const KIND: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |id, kind, target: &str| format!(r#"<Relationship Id="r{id}" Type="{KIND}/{kind}" Target="{target}"/>"#);
    let (mut listed, mut links, mut files) = (String::new(), String::new(), Vec::new());
    for (id, (name, lines)) in sheets.iter().enumerate() {
        listed += &format!(r#"<sheet name="{name}" sheetId="{}" r:id="r{id}"/>"#, id + 1);
        links += &link(id, "worksheet", &format!("worksheets/{id}.xml"));
        let rows: String = lines.lines().zip(1..).map(|(line, number)| row(line, number)).collect();
        files
            .push((format!("xl/worksheets/{id}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")));
    }
    let styles = r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#;
    let mut parts = vec![
        ("_rels/.rels", format!("<Relationships>{}</Relationships>", link(0, "officeDocument", "xl/workbook.xml"))),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{KIND}"><sheets>{listed}</sheets>{settings}</workbook>"#)),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>")),
        ("xl/styles.xml", styles.to_owned()),
    ];
    parts.extend(files.iter().map(|(name, content)| (name.as_str(), content.clone())));
    zip(&parts)
}

fn row(line: &str, number: u32) -> String {
    let cell = |(text, column): (&str, char)| {
        let (attributes, content) = match text.split_at_checked(1) {
            None => ("", String::new()),
            Some(("@", serial)) => (r#" s="1""#, format!("<v>{serial}</v>")),
            Some(("=", formula)) => {
                let (formula, result) = formula.split_once('=').unwrap_or((formula, ""));
                ("", format!("<f>{formula}</f><v>{result}</v>"))
            }
            _ if text.parse::<f64>().is_ok() => ("", format!("<v>{text}</v>")),
            _ => (r#" t="inlineStr""#, format!("<is><t>{}</t></is>", text.trim_start_matches('\''))),
        };
        format!(r#"<c r="{column}{number}"{attributes}>{content}</c>"#)
    };
    format!(r#"<row r="{number}">{}</row>"#, line.split('|').zip('A'..).map(cell).collect::<String>())
}

pub type Group<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

/// `fill` writes the columns of each of `groups` row groups.
pub fn parquet(fields: &str, groups: i64, fill: impl Fn(&mut Group, i64)) -> Vec<u8> {
    let schema = parquet::schema::parser::parse_message_type(&format!("message m {{ {fields} }}")).unwrap();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties)).unwrap();
    for number in 0..groups {
        let mut group = file.next_row_group().unwrap();
        fill(&mut group, number);
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

/// `levels` are those of definition and repetition, where the column has them.
pub fn column<T: DataType>(group: &mut Group, values: &[T::T], levels: &[&[i16]]) {
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, levels.first().copied(), levels.get(1).copied()).unwrap();
    column.close().unwrap();
}

/// The archive, with its first file said to unpack to `size`.
pub fn zip_stating(mut archive: Vec<u8>, size: u32) -> Vec<u8> {
    let entry = archive.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    archive[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
    archive
}

/// The Parquet file, with a new footer that says its first column unpacks to `size`.
pub fn parquet_stating(mut file: Vec<u8>, size: i64) -> Vec<u8> {
    let mut saved = tempfile::tempfile().unwrap();
    saved.write_all(&file).unwrap();
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(&saved).unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_total_uncompressed_size(size).build().unwrap();
    ParquetMetaDataWriter::new(&mut file, &footer.set_row_groups(groups).build()).finish().unwrap();
    file
}
