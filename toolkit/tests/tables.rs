//! Reading tables.

use twinset_toolkit::{Table, cells};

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
        (b"itemId,title,more\n1,\"TV 55,x\n2,TV 50\" wide,x\n", "line 2 has a stray quote"),
        (b"itemId,title\n1,\"a\n2,b\n", "line 2 has a stray quote"),
        (b"{\"itemId\": 1}\n{\"itemId\": \n", "line 2 is not one JSON object"),
        (b"itemId,title\r1,\"a\r2,b\r", "line 2 has a stray quote"),
        (b"", "the file is empty"),
    ] {
        let error = read(bytes, "utf-8").err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(read("\u{FEFF}itemId\ncafé\n", "latin-1").unwrap().require("itemId").unwrap(), ["café"]);
    assert_eq!(read(r#"{"itemId": "\\\" NaN", "a": NaN}"#, "utf-8").unwrap().require("itemId").unwrap(), [r#"\" NaN"#]);
    assert_eq!(read(b"itemId\ncaf\xe9\n", "latin-1").unwrap().require("itemId").unwrap(), ["café"]);
}

#[test]
fn unquoted_inch_marks_are_text() {
    let table = read("itemId\ttitle\n1\tTV 55\" wide\n2\t\"a\tb\"\n\n3\tTV 50\"\n", "utf-8").unwrap();
    assert_eq!(table.require("title").unwrap(), ["TV 55\" wide", "a\tb", "TV 50\""]);
    assert!(table.place(2).ends_with("row 5") && table.blank_rows() == 1);
}

#[test]
fn other_formats_give_the_same_values() {
    for name in ["table.parquet", "table.jsonl", "table.csv.gz", "table.xlsx"] {
        let table = Table::read(format!("tests/fixtures/{name}").as_ref(), "utf-8", "itemId").unwrap();
        let column = |column| <[&str; 3]>::try_from(table.require(column).unwrap()).unwrap();
        assert_eq!(column("itemId"), ["007", "NA", "1234567890123456789"], "{name}");
        assert_eq!(column("title"), ["Žula, 55\"\nwide", "", "=1+1"], "{name}");
        assert_eq!(column("price").map(cells::without_zero_fraction), ["1.299", "", "1299"], "{name}");
        assert_eq!(table.holds_floats("price"), name != "table.csv.gz");
        assert_eq!(column("tags").map(|cell| cells::tags(cell).join(" ")), ["1 11", "", ""], "{name}");
        assert_eq!(column("label").map(cells::without_zero_fraction), ["1", "2", ""], "{name}");
        assert_eq!(column("sold").map(cells::flag), [true, false, true].map(Some), "{name}");
        // A workbook holds numbers as floats.
        assert_eq!(cells::id(column("long")[2]).ok(), (name != "table.xlsx").then_some("1234567890123456789"));
        let bytes = std::fs::read(format!("tests/fixtures/{name}")).unwrap();
        assert!(read(&bytes[..bytes.len() - 30], "utf-8").is_err(), "{name}");
    }
}
