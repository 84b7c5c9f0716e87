//! Reading tables.

use twinset_toolkit::Table;

fn read(bytes: impl AsRef<[u8]>, encoding: &str) -> Result<Table, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Table::read(file.path(), encoding, "itemId").map_err(|error| error.to_string())
}

#[test]
fn usual_ways_of_saving_give_the_same_cells() {
    let clean = "itemId,title\n007,\"Žula, 55\"\"\nwide\"\nNA,\n";
    let utf16: Vec<u8> = format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        clean.as_bytes(),
        &utf16,
        "itemId,title\r007,\"Žula, 55\"\"\nwide\"\rNA,\r".as_bytes(),
        "\u{FEFF}itemId;title\r\n007;\"Žula, 55\"\"\nwide\"\r\nNA;\r\n".as_bytes(),
        "Export of May\n\n Item ID \tTITLE\n\n007\t\"Žula, 55\"\"\nwide\"\n\t\nNA\t".as_bytes(),
        ",itemId,title\n0,007,\"Žula, 55\"\"\nwide\"\n1,NA,\n,,\n".as_bytes(),
    ] {
        let table = read(bytes, "utf-8").unwrap();
        assert_eq!(table.require("itemId").unwrap(), ["007", "NA"]);
        assert_eq!(table.require("title").unwrap(), ["Žula, 55\"\nwide", ""]);
    }
}

#[test]
fn one_column_keeps_its_empty_cells_and_its_commas() {
    assert_eq!(read("itemId\na\n\"\"\n\n\"b,c\"\n", "utf-8").unwrap().require("itemId").unwrap(), ["a", "", "b,c"]);
    assert_eq!(read("itemId\n", "utf-8").unwrap().rows(), 0);
}

#[test]
fn faults_are_named() {
    for (bytes, cause) in [
        (&b"itemId,title\n1,a\n2,caf\xe9\n"[..], "line 3 is not UTF-8"),
        (b"itemId,title\n1,a\n2,b,c\n", "line 3 has 3 cells"),
        (b"itemId,title\r\n1,a\r\n\r\n2\r\n", "line 4 has 1 cells"),
        (b"id,title\n1,itemId\n2,b\n", "there is no column `itemId`"),
        (b"itemId,title,Title\n1,a,b\n", "two columns are named `Title`"),
        (b"itmId,title\n1,a\n", "did you mean `itmId`?"),
        (b"", "the file is empty"),
    ] {
        let error = read(bytes, "utf-8").err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(read(b"itemId\ncaf\xe9\n", "latin-1").unwrap().require("itemId").unwrap(), ["café"]);
}

#[test]
fn unquoted_inch_marks_are_never_misread() {
    for marked in 1..32u32 {
        let titles: Vec<String> =
            (0..5).map(|row| format!("TV 5{row}{} wide", if marked >> row & 1 == 1 { "\"" } else { "" })).collect();
        let rows: String = titles.iter().enumerate().map(|(row, title)| format!("{row},{title},x\n")).collect();
        match read(format!("itemId,title,more\n{rows}"), "utf-8") {
            Ok(table) => assert_eq!(table.require("title").unwrap(), titles),
            Err(error) => assert!(error.contains("stray quote"), "{error}"),
        }
    }
}
