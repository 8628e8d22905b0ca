//! Tables with aligned columns. Every cell is escaped, since its text may come from a plugin or a file name.

use super::output::{BOLD, PLAIN};
use crate::text::escape;
use anstyle::Style;
use std::fmt::{self, Display};
use unicode_width::UnicodeWidthStr;

/// A wider cell does not widen its column. It only shifts the rest of its own row.
const WIDEST_COLUMN: usize = 56;

pub struct Cell(String, Style);

pub fn cell(text: impl Display) -> Cell {
    styled(text, PLAIN)
}

pub fn styled(text: impl Display, style: Style) -> Cell {
    Cell(escape(text), style)
}

#[derive(Default)]
pub struct Table {
    indent: usize,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn indented(indent: usize) -> Self {
        Self { indent, rows: Vec::new() }
    }

    pub fn header(&mut self, titles: &[&str]) {
        self.row(titles.iter().map(|title| styled(title, BOLD)));
    }

    /// A row's last cell may run on past its column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].0.width());
        widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
    }
}

/// The rows, with no newline after the last.
impl Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns).map(|column| self.width(column)).collect();
        for (index, row) in self.rows.iter().enumerate() {
            if index > 0 {
                formatter.write_str("\n")?;
            }
            let mut gap = self.indent;
            for (Cell(text, style), width) in row.iter().zip(&widths) {
                if !text.is_empty() {
                    write!(formatter, "{:1$}{style}{text}{style:#}", "", std::mem::take(&mut gap))?;
                }
                gap += width.saturating_sub(text.width()) + 2;
            }
        }
        Ok(())
    }
}
