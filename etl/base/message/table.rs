//! Rows as aligned text, for a monospace block or a terminal.

use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
}

/// Lays `rows` out in columns. A column past the end of `alignment` is aligned left.
pub fn layout(rows: &[Vec<String>], alignment: &[Align]) -> String {
    lay_out(rows, alignment, "  ")
}

fn lay_out(rows: &[Vec<String>], alignment: &[Align], gap: &str) -> String {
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

/// The same with a header in its first row, but never wider than a phone, where a wrapped table
/// cannot be read. One that would be is written row by row, each value after its name.
pub fn for_phone(rows: &[Vec<String>], alignment: &[Align]) -> String {
    const PHONE_WIDTH: usize = 34;
    let fitting = ["  ", " "]
        .into_iter()
        .map(|gap| lay_out(rows, alignment, gap))
        .find(|table| table.lines().all(|line| line.width() <= PHONE_WIDTH));
    fitting.unwrap_or_else(|| {
        let mut lines = Vec::<String>::new();
        for row in &rows[1..] {
            lines.push(if alignment[0] == Align::Right {
                format!("{} {}", rows[0][0], row[0])
            } else {
                row[0].clone()
            });
            let mut is_open = false;
            for pair in rows[0]
                .iter()
                .zip(row)
                .skip(1)
                .filter(|(_, cell)| !cell.is_empty())
                .map(|(name, cell)| format!("{name} {cell}"))
            {
                match lines.last_mut().filter(|line| is_open && line.width() + 3 + pair.width() <= PHONE_WIDTH) {
                    Some(line) => *line = format!("{line} · {pair}"),
                    None => lines.push(format!("  {pair}")),
                }
                is_open = true;
            }
        }
        lines.join("\n")
    })
}
