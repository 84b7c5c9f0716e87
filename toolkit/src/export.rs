//! Tables on the way out, as CSV, plain text, Markdown, LaTeX and HTML. Text stays text in each.

use std::borrow::Cow;

use maud::{Markup, html};

use crate::{Error, Result};

pub struct Csv(csv::Writer<Vec<u8>>);

impl Csv {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut csv = Self(csv::Writer::from_writer(Vec::new()));
        csv.row(header).map(|()| csv)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        cells
            .into_iter()
            .try_for_each(|cell| self.0.write_field(inert(cell.as_ref()).as_bytes()))
            .map_err(Error::output("CSV"))?;
        self.0.write_record(None::<&[u8]>).map_err(Error::output("CSV"))
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.0.into_inner().map_err(Error::output("CSV"))
    }
}

/// An apostrophe keeps a spreadsheet from running a cell as a formula. Numbers need none.
fn inert(cell: &str) -> Cow<'_, str> {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err() {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

/// The cell that [`Csv`] was given, if it put an apostrophe before it.
pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| inert(rest) == cell).unwrap_or(cell)
}

/// A table for people to read. The first row is the header, and the first column names the rows.
pub struct Grid {
    pub caption: String,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn text(&self) -> String {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let pad = |(column, cell): (usize, &String)| {
            if column == 0 { format!("{cell:<0$}", width(0)) } else { format!("{cell:>0$}", width(column)) }
        };
        let lines: Vec<String> =
            self.rows.iter().map(|row| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("   ")).collect();
        format!("{}\n\n{}\n", self.caption, lines.join("\n"))
    }

    pub fn markdown(&self) -> String {
        let escape =
            |text: &String| escaped(text, |letter| "\\|*_`<>[]".contains(letter).then(|| format!("\\{letter}")));
        let mut lines: Vec<String> = self
            .rows
            .iter()
            .map(|row| format!("| {} |", row.iter().map(escape).collect::<Vec<_>>().join(" | ")))
            .collect();
        lines.insert(1, format!("|---|{}", "---:|".repeat(self.rows[0].len() - 1)));
        format!("{}\n\n{}\n", escape(&self.caption), lines.join("\n"))
    }

    /// Needs the `booktabs` package.
    pub fn latex(&self) -> String {
        let escape = |text: &String| {
            escaped(text, |letter| match letter {
                '&' | '%' | '$' | '#' | '_' | '{' | '}' => Some(format!("\\{letter}")),
                '\\' => Some("\\textbackslash{}".into()),
                '~' | '^' => Some(format!("\\{letter}{{}}")),
                '<' | '>' | '|' => Some(format!("${letter}$")),
                '±' => Some("$\\pm$".into()),
                _ => None,
            })
        };
        let lines: Vec<String> = self
            .rows
            .iter()
            .map(|row| format!("{} \\\\\n", row.iter().map(escape).collect::<Vec<_>>().join(" & ")))
            .collect();
        format!(
            "\\begin{{table}}\n\\centering\n\\caption{{{}}}\n\\begin{{tabular}}{{l{}}}\n\\toprule\n{}\\midrule\n{}\\bottomrule\n\\end{{tabular}}\n\\end{{table}}\n",
            escape(&self.caption),
            "r".repeat(self.rows[0].len() - 1),
            lines[0],
            lines[1..].concat(),
        )
    }

    pub fn html(&self) -> Markup {
        html! {
            div.scroll { table {
                caption { (self.caption) }
                thead { tr { @for cell in &self.rows[0] { th scope="col" { (cell) } } } }
                tbody { @for row in &self.rows[1..] { tr { th scope="row" { (row[0]) } @for cell in &row[1..] { td { (cell) } } } } }
            } }
        }
    }
}

fn escaped(text: &str, special: impl Fn(char) -> Option<String>) -> String {
    text.chars().map(|letter| special(letter).unwrap_or_else(|| letter.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let grid = Grid { caption: "50% & more_".into(), rows: vec![vec!["a|b".into(), "<script>".into()]] };
        assert!(grid.latex().contains(r"\caption{50\% \& more\_}"));
        assert!(grid.markdown().contains(r"| a\|b | \<script\> |"));
        assert!(grid.html().into_string().contains("&lt;script&gt;"));
        assert_eq!(Csv::new(["=1+1", "-0.5", "a,b"]).unwrap().finish().unwrap(), b"'=1+1,-0.5,\"a,b\"\n");
        assert_eq!(["'=1+1", "'a"].map(unguarded), ["=1+1", "'a"]);
    }
}
