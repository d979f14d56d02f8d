//! Rows as aligned text, for a monospace block or a terminal.

use unicode_width::UnicodeWidthStr;

/// Lays `rows` out in columns; those flagged in `align_right` hold numbers.
pub fn layout(rows: &[Vec<String>], align_right: &[bool]) -> String {
    let width_of = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width_of).collect();
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let padding = " ".repeat(widths[column] - cell.width());
            if align_right.get(column) == Some(&true) { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
