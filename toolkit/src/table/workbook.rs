//! Excel's `.xlsx`.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader, Read, Seek},
};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::{
    builder::{Builder, Built, HEADER_ROWS, Wanted, number},
    limits,
};

type Book = Xlsx<BufReader<File>>;
type Fault = Box<dyn std::error::Error>;

/// The one visible sheet that has the wanted column.
pub fn read(mut file: BufReader<File>, wanted: Wanted) -> Built {
    // An archive may lie about its sizes, and the strings of a workbook are loaded whole.
    let (mut archive, mut left) = (zip::ZipArchive::new(&mut file)?, wanted.most_bytes);
    for part in 0..archive.len() {
        let size = io::copy(&mut archive.by_index(part)?.take(left + 1), &mut io::sink())?;
        left = left.checked_sub(size).ok_or(limits::TOO_LARGE)?;
    }
    file.rewind()?;
    let mut book = Xlsx::new(file).map_err(|error| format!("it is an archive, and no Excel workbook: {error}"))?;
    let sheets = book
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    let (mut found, mut first_names) = (Vec::new(), None);
    for sheet in Vec::from_iter(sheets.map(|sheet| sheet.name.clone())) {
        let mut rows = Vec::new();
        each_row(&mut book, &sheet, |_, cells| {
            rows.push(cells.to_vec());
            Ok(rows.len() < HEADER_ROWS)
        })?;
        first_names = first_names.or(rows.first().cloned());
        found.extend(wanted.header_among(&rows).map(|header| (sheet, header, rows.swap_remove(header))));
    }
    let (sheet, header, names) = match &found[..] {
        [only] => only,
        [] => return Err(wanted.lack(&first_names.unwrap_or_default()).into()),
        [(one, ..), (other, ..), ..] => {
            return Err(format!("the sheets `{one}` and `{other}` could both be the table; hide or remove one").into());
        }
    };
    let (mut builder, mut above) = (Builder::new(names.iter().cloned(), wanted)?, 0..=*header);
    builder.floats = each_row(&mut book, sheet, |number, cells| {
        if above.next().is_some() {
            builder.header = number;
        } else if cells.get(names.len()).is_some_and(|cell| !cell.trim().is_empty()) {
            return Err(format!("row {number} has more cells than the header"));
        } else {
            // What stands further to the right is a note beside the table.
            builder.add_row(number, cells.iter().take(names.len()).map(String::as_str))?;
        }
        Ok(!builder.is_full())
    })?;
    Ok(builder)
}

/// Gives each row that has cells, with its number, for as long as `take` asks for more. Returns the columns that had numbers.
fn each_row(
    book: &mut Book,
    sheet: &str,
    mut take: impl FnMut(u64, &[String]) -> Result<bool, String>,
) -> Result<BTreeSet<usize>, Fault> {
    let mut floats = BTreeSet::new();
    let (mut reader, mut cells, mut current) = (book.worksheet_cells_reader(sheet)?, Vec::new(), 0);
    while let Some(cell) = reader.next_cell_with_formula()? {
        let (row, column) = cell.pos;
        let text = match (cell.value, cell.formula) {
            // pandas saves a text such as `=1+1` as a formula that was never worked out.
            (DataRef::Empty, Some(formula)) => format!("={formula}"),
            (DataRef::Empty, None) => continue,
            (DataRef::Float(value), _) => {
                floats.insert(column as usize);
                number(value)
            }
            (other, _) => Data::from(other).to_string(),
        };
        if row != current && !cells.is_empty() && !take(u64::from(current) + 1, &std::mem::take(&mut cells))? {
            return Ok(floats);
        }
        let column = column as usize;
        if column >= limits::COLUMNS
            || (text.len() > 100 && cells.iter().map(String::len).sum::<usize>() > limits::ROW_BYTES)
        {
            return Err(format!(
                "row {} is past the limit of {} columns or {} MB",
                row + 1,
                limits::COLUMNS,
                limits::ROW_BYTES >> 20
            )
            .into());
        }
        cells.resize(cells.len().max(column + 1), String::new());
        (cells[column], current) = (text, row);
    }
    if !cells.is_empty() {
        take(u64::from(current) + 1, &cells)?;
    }
    Ok(floats)
}
