//! Rows as aligned text, for a monospace block or a terminal.

use unicode_width::UnicodeWidthStr;

/// How many monospace characters a phone shows in a line.
const PHONE_WIDTH: usize = 34;

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

/// Lays `rows` out in columns. A column past the end of `alignment` is aligned left.
pub fn layout(rows: &[Vec<String>], alignment: &[Align]) -> String {
    layout_with_gap(rows, alignment, "  ")
}

fn layout_with_gap(rows: &[Vec<String>], alignment: &[Align], gap: &str) -> String {
    let width_of = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width_of).collect();
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column] - cell.width());
            if alignment.get(column) == Some(&Align::Right) { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join(gap).trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Like [`layout`], for rows whose first is a header. A table that wraps cannot be read, so one that
/// is wider than a phone is written row by row instead, each value after its column's name.
pub fn for_phone(rows: &[Vec<String>], alignment: &[Align]) -> String {
    let fitting = ["  ", " "]
        .into_iter()
        .map(|gap| layout_with_gap(rows, alignment, gap))
        .find(|table| table.lines().all(|line| line.width() <= PHONE_WIDTH));
    fitting.unwrap_or_else(|| {
        let lines: Vec<String> = rows[1..].iter().flat_map(|row| row_as_lines(&rows[0], row, alignment[0])).collect();
        lines.join("\n")
    })
}

/// The first cell as a title, and under it the other cells, as many to a line as fit.
fn row_as_lines(header: &[String], row: &[String], title_alignment: Align) -> Vec<String> {
    // A right-aligned cell is a number, which says nothing without its column's name.
    let title = if title_alignment == Align::Right { format!("{} {}", header[0], row[0]) } else { row[0].clone() };
    let mut lines = Vec::<String>::new();
    for (name, cell) in header.iter().zip(row).skip(1).filter(|(_, cell)| !cell.is_empty()) {
        let pair = format!("{name} {cell}");
        match lines.last_mut() {
            Some(line) if line.width() + " · ".width() + pair.width() <= PHONE_WIDTH => {
                *line = format!("{line} · {pair}")
            }
            _ => lines.push(format!("  {pair}")),
        }
    }
    lines.insert(0, title);
    lines
}
