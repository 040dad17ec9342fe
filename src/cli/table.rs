//! Text in aligned columns.

use itertools::Itertools;

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn with_header(header: &[&str]) -> Self {
        Self { rows: vec![header.iter().map(ToString::to_string).collect()] }
    }

    pub fn rows(mut self, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        self.rows.extend(rows);
        self
    }

    /// The last column isn't padded.
    pub fn render(&self) -> String {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| console::measure_text_width(cell)).max().unwrap_or(0)
        };
        let widths = (0..self.rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect_vec();
        let line = |row: &Vec<String>| {
            let pad = |(cell, width): (_, &usize)| console::pad_str(cell, *width, console::Alignment::Left, None);
            row.iter().map(String::as_str).zip(&widths).map(pad).join("  ").trim_end().to_owned()
        };
        self.rows.iter().map(line).join("\n")
    }
}
