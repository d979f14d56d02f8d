//! Parquet, as records with their declared types: structs flatten, and lists and maps become JSON.

mod values;

use std::cell::OnceCell;

use parquet::basic::{ConvertedType, Repetition};
use parquet::column::reader::ColumnReader;
use parquet::errors::{ParquetError, Result as Read};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;

use self::values::{declared_type, pack_nested, read_leaf, text_if_possible};
use super::compression::{self, broken};
use super::error::{Result, refuse, unreadable};
use super::{MAX_COLUMNS, MAX_RECORD_BYTES, Records, Stream};
use crate::data::cell::{Cell, DeclaredType, Type as CellType};
use crate::data::packed::{self, PackedCells};

/// How many cells are decoded at a time.
const BATCH_CELLS: usize = 4096;

/// Where a column's values are.
enum ColumnOrigin {
    /// A leaf of the schema that does not repeat, read directly: that is faster than by rows,
    /// which also cut old-style timestamps to milliseconds.
    Leaf(usize),
    /// The path to a list or a map.
    Nested(Vec<String>),
}

struct ParquetRecords {
    name: String,
    file: SerializedFileReader<std::fs::File>,
    columns: Vec<String>,
    origins: Vec<ColumnOrigin>,
    nested: Option<RowIter<'static>>,
    /// The readers of the current row group, by leaf.
    leaves: Vec<Option<ColumnReader>>,
    next_group: usize,
    left_in_group: usize,
    batch: Vec<PackedColumn>,
    left_in_batch: usize,
    row: u64,
    raw: OnceCell<String>,
}

/// The cells of one column in a batch of rows.
#[derive(Default)]
struct PackedColumn {
    bytes: Vec<u8>,
    /// Where the current row's cell lies.
    current: std::ops::Range<usize>,
}

pub fn decode(stream: &dyn Stream) -> Result<Box<dyn Records>> {
    let name = stream.name();
    let open = || SerializedFileReader::new(compression::seekable(stream)?).map_err(|error| broken(name, error));
    let file = open()?;
    let groups = file.metadata().row_groups();
    let (unpacked, packed) = groups.iter().flat_map(|group| group.columns()).fold((0u64, 0u64), |sum, chunk| {
        (sum.0.saturating_add(chunk.uncompressed_size() as u64), sum.1.saturating_add(chunk.compressed_size() as u64))
    });
    compression::check_size(unpacked, packed).map_err(|error| unreadable(name, error))?;
    let schema = file.metadata().file_metadata().schema_descr();
    if schema.num_columns() > MAX_COLUMNS {
        refuse!("{name} has more than the limit of {MAX_COLUMNS} columns");
    }
    let (mut columns, mut origins, mut roots) = (Vec::new(), Vec::new(), Vec::new());
    for (leaf, column) in schema.columns().iter().enumerate() {
        if column.converted_type() == ConvertedType::INTERVAL {
            refuse!("{name}: {} is an interval, which etld cannot read", column.path());
        }
        let (root, path) = (schema.get_column_root_ptr(leaf), column.path().parts());
        let path = &path[..levels_to_repeat(&root, path)];
        if column.max_rep_level() == 0 {
            origins.push(ColumnOrigin::Leaf(leaf));
        } else if matches!(origins.last(), Some(ColumnOrigin::Nested(last)) if last == path) {
            continue;
        } else {
            origins.push(ColumnOrigin::Nested(path.to_vec()));
            roots.push(root);
        }
        columns.push(path.join("."));
    }
    roots.dedup();
    let mut nested = None;
    if !roots.is_empty() {
        let rows = RowIter::from_file_into(Box::new(open()?)).with_batch_size(64);
        let projection = Type::group_type_builder(schema.name()).with_fields(roots).build();
        nested = Some(projection.and_then(|fields| rows.project(Some(fields))).map_err(|error| broken(name, error))?);
    }
    Ok(Box::new(ParquetRecords {
        name: name.to_owned(),
        file,
        batch: origins.iter().map(|_| PackedColumn::default()).collect(),
        left_in_batch: 0,
        columns,
        origins,
        nested,
        leaves: Vec::new(),
        next_group: 0,
        left_in_group: 0,
        row: 0,
        raw: OnceCell::new(),
    }))
}

/// How much of `path`, which starts at `node`, leads to its first list or map, or else its end.
fn levels_to_repeat(node: &Type, path: &[String]) -> usize {
    let info = node.get_basic_info();
    let repeats = matches!(info.converted_type(), ConvertedType::LIST | ConvertedType::MAP)
        || (info.has_repetition() && info.repetition() == Repetition::REPEATED);
    let next = path.get(1).filter(|_| !repeats);
    let child = next.and_then(|next| node.get_fields().iter().find(|child| child.name() == next));
    1 + child.map_or(0, |child| levels_to_repeat(child, &path[1..]))
}

impl ParquetRecords {
    /// Leaves the batch empty at the end of the file.
    fn read_batch(&mut self) -> Read<()> {
        while self.left_in_group == 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(());
            }
            let group = self.file.get_row_group(self.next_group)?;
            let reader = |origin: &ColumnOrigin| match *origin {
                ColumnOrigin::Leaf(leaf) => group.get_column_reader(leaf).map(Some),
                ColumnOrigin::Nested(_) => Ok(None),
            };
            self.leaves = self.origins.iter().map(reader).collect::<Read<_>>()?;
            self.left_in_group = usize::try_from(group.metadata().num_rows())?;
            self.next_group += 1;
        }
        let rows = self.left_in_group.min(BATCH_CELLS / self.origins.len().max(BATCH_CELLS / 128));
        self.left_in_group -= rows;
        let nested: Vec<_> = self.nested.iter_mut().flat_map(|nested| nested.take(rows)).collect::<Read<_>>()?;
        let schema = self.file.metadata().file_metadata().schema_descr();
        for ((origin, reader), column) in self.origins.iter().zip(&mut self.leaves).zip(&mut self.batch) {
            column.bytes.clear();
            column.current = 0..0;
            let out = &mut column.bytes;
            let read = match (origin, reader) {
                (ColumnOrigin::Leaf(leaf), Some(reader)) => read_leaf(reader, &schema.column(*leaf), rows, out)?,
                (ColumnOrigin::Nested(path), _) => {
                    nested.iter().try_for_each(|row| pack_nested(row, path, out))?;
                    nested.len()
                }
                (ColumnOrigin::Leaf(_), None) => 0,
            };
            if read != rows {
                return Err(ParquetError::General("a column has fewer values than rows".into()));
            }
        }
        self.left_in_batch = rows;
        Ok(())
    }
}

impl Records for ParquetRecords {
    fn advance(&mut self) -> Result<bool> {
        if self.left_in_batch == 0 {
            self.read_batch().map_err(|error| broken(&self.name, error))?;
        }
        let Some(left) = self.left_in_batch.checked_sub(1) else { return Ok(false) };
        self.left_in_batch = left;
        self.row += 1;
        self.raw.take();
        let mut bytes = 0;
        for PackedColumn { bytes: packed, current } in &mut self.batch {
            *current = current.end..current.end + packed::length_of_first(&packed[current.end..]);
            bytes += current.len();
        }
        if bytes > MAX_RECORD_BYTES {
            refuse!("{} {} is longer than the limit of {} MB", self.name, self.place(), MAX_RECORD_BYTES >> 20);
        }
        Ok(true)
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let PackedColumn { bytes, current } = &self.batch[column];
        PackedCells(&bytes[current.clone()]).next().unwrap_or(Cell::Null)
    }

    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        text_if_possible(self.cell(column))
    }

    fn declared_type(&self, column: usize) -> Option<DeclaredType> {
        match self.origins[column] {
            ColumnOrigin::Leaf(leaf) => {
                declared_type(&self.file.metadata().file_metadata().schema_descr().column(leaf))
            }
            ColumnOrigin::Nested(_) => Some(CellType::Json.into()),
        }
    }

    fn place(&self) -> String {
        format!("row {}", self.row)
    }

    fn raw(&self) -> &str {
        let cells = (0..self.columns.len()).map(|column| self.cell(column).to_string());
        self.raw.get_or_init(|| cells.collect::<serde_json::Value>().to_string())
    }
}
