//! Encodings, layouts, headers and JSON.

use super::{gzip, load, refused, try_load};

const CLEAN: &str = "id,full_name,zip,price,day\n1,Zoë,01234,1234.5,2024-01-02\n2,\"Lee, A\",90210,,2024-12-31\n";
const COLUMNS: &str = "id bigint, full_name text, zip text, price numeric, day date";
const ROWS: &str = "1|Zoë|01234|1234.5|2024-01-02 / 2|Lee, A|90210|∅|2024-12-31";
const JSON: &str = r#"{"id": 1, "full_name": "Zo\u00eb", "zip": "01234", "price": 1234.5, "day": "2024-01-02"}
{"day": "2024-12-31", "id": 2, "full_name": "Lee, A", "zip": "90210"}"#;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn files_as_people_save_them_give_the_rows_of_a_clean_one() {
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let german = "ID;Full Name;ZIP;Price;Day\r\n1;Zoë;01234;1.234,50;02.01.2024\r\n2;Lee, A;90210;-;31.12.2024\r\n";
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}\x1a"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', "\t").replace("\t A", ", A"),
        CLEAN.replace(',', " , ").replace(" ,  A", ", A"),
        CLEAN.replace(",,", ",N/A,"),
        format!("Sales, by day\n{CLEAN}"),
        format!("Sales,,,,\nExported:,2024-05-01\n\n{CLEAN}"),
        format!("{}\n{body}", header.to_uppercase().replace('_', "  ")),
        CLEAN.replace("2024-01-02", "1/2/2024").replace("2024-12-31", "12/31/2024"),
        CLEAN.replace("2024-01-02", "02-Jan-24").replace("2024-12-31", "\"Tuesday, December 31st, 2024\""),
        german.to_owned(),
        format!("sep=;\n{german}"),
        JSON.to_owned(),
        format!("[\n{}\n]", JSON.replace('\n', ",").replace("\", ", "\",\n")),
    ];
    let others = [
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{JSON}"), u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        encoding_rs::WINDOWS_1252.encode(german).0.into_owned(),
        [gzip(format!("{header}\n").as_bytes()), gzip(body.as_bytes())].concat(),
    ];
    for file in texts.map(String::into_bytes).iter().chain(&others) {
        let shown = String::from_utf8_lossy(file);
        let loaded = load(file, "", "");
        assert_eq!((&*loaded.columns, &*loaded.rows), (COLUMNS, ROWS), "{shown}");
        assert_eq!(
            load(file, "day=date FullName=text id=int zip=text price=float8 more=text", "").rows,
            ROWS,
            "{shown}"
        );
    }
}

#[test]
fn the_report_says_how_the_file_was_read() {
    let loaded = load(gzip(b"Prices\n\nname;price\nZo\xeb;1,5\n"), "", "");
    let expected = "f: gzipped CSV, windows-1252, delimiter \";\"\nSkipped 2 lines above the table, from \"Prices\"\n\
        price: 1 value respelled, such as \"1,5\" on line 4 to 1.5";
    assert_eq!(loaded.report, expected);
}

#[test]
fn an_encoding_that_cannot_be_told_must_be_named() {
    let russian = encoding_rs::WINDOWS_1251.encode("name\nAnn\nМосква\n").0;
    refused(&russian, "", "", &["line 3", "--encoding"]);
    assert_eq!(load(&russian, "", "--encoding win1251").rows, "Ann / Москва");
    refused(b"name\nZo\xc3\xab\nZo\xeb\n", "", "", &["line 3", "--encoding"]);
    refused(b"name\nZo\xeb\n", "", "--encoding utf-8", &["line 2", "not valid UTF-8"]);
}

#[test]
fn characters_and_line_endings_may_straddle_buffers() {
    let file = format!("a,b\r\n{}1,\"x\r\ny\"z\r\n", "é€,12\r\n".repeat(70_000).replacen("12", "123", 7));
    refused(file, "", "", &["line 70002, field 2", "closing quote"]);
}

#[test]
fn a_damaged_table_names_its_line() {
    refused("a,b\n1,x\n2,\"open\n3,y\n", "", "", &["line 3, field 2", "never closed"]);
    refused("a,b\n1,\"two\nlines\"\n2,x,y\n", "", "", &["line 4", "2 fields, and this row 3"]);
    refused("a,b,c\n1,2,3\n4,5", "", "", &["line 3, column \"c\"", "--pad-rows"]);
    assert_eq!(load("a,b,c\n1,2,3\n4,5", "", "--pad-rows").rows, "1|2|3 / 4|5|∅");
    refused("a\tb\n1\t\"Al\" Y\n", "", "", &["line 2", "--no-quotes"]);
    assert_eq!(load("a\tb\n1\t\"Al\" Y\n", "", "--no-quotes").rows, "1|\"Al\" Y");
    refused("a,b\n1,x\0\n", "", "", &["line 2, column \"b\"", "NUL"]);
    refused(&gzip(CLEAN.as_bytes())[..60], "", "", &["gzip", "cut short"]);
    refused("PK\x03\x04", "", "", &["zip"]);
    refused("", "", "", &["no header"]);
    refused("a,b\n", "", "", &["no rows"]);
}

#[test]
fn a_row_that_may_not_be_what_it_seems_needs_a_flag() {
    refused("1,x\n2,y\n", "", "", &["line 1", "--no-header"]);
    assert_eq!(load("1,x\n2,y\n", "", "--no-header").columns, "column_1 bigint, column_2 text");
    assert_eq!(load("1,x\n2,y\n", "b=int a=text c=int", "--no-header").columns, "b integer, a text");
    assert_eq!(load("Title\nland,2023\nNO,5\n", "", "--header-line 2").columns, "land text, 2023 bigint");
    refused("name\nLee, A\nDoe, J\n", "", "", &["--header-line 1 or --header-line 2"]);
    assert_eq!(load("name\nLee, A\nDoe, J\n", "", "--header-line 1").rows, "Lee, A / Doe, J");
    refused("a,n\n,kg\n1,1\n2,2\n", "", "", &["\"kg\"", "--skip-lines 2", "--keep-rows"]);
    refused("a,n\nx,1\nTotal,1\n", "", "", &["--skip-lines 3", "--keep-rows"]);
    refused("a,n\n1,2\na,n\n3,4\n", "", "", &["repeats the header", "--skip-lines 3"]);
    assert_eq!(load(",,city\nbob,x,paris\nal,y,rome\n", "", "").rows, "bob|x|paris / al|y|rome");
    assert_eq!(load("a,n\n,kg\nx,1\nTotal,1\n", "", "--skip-lines 2,4").rows, "x|1");
    assert_eq!(load("a,n\nx,1\nTotal,1\n", "", "--keep-rows").rows, "x|1 / Total|1");
}

#[test]
fn headers_become_distinct_plain_names_and_find_them_again() {
    let file = ",Unit Price ($),a,A,_offset\n0,1,2,3,4\n";
    let names = ["column_1", "unit_price", "a", "a_2", "source_offset"];
    let columns = names.map(|name| format!("{name} bigint")).join(", ");
    assert_eq!(load(file, "", "").columns, columns);
    assert_eq!(load(file, &names.map(|name| format!("{name}=int8")).join(" "), "").columns, columns);
}

#[test]
fn a_header_without_a_column_is_named() {
    let file = "id,Colour,Size\n1,red,9\n";
    refused(file, "id=int color=text", "", &["\"Colour\", \"Size\"", "\"color\"", "--rename Colour=COLUMN"]);
    assert_eq!(load(file, "id=int color=text", "--rename colour=color --ignore size").rows, "1|red");
    refused(file, "", "--ignore weight", &["no such header"]);
    refused("id,ID\n1,2\n", "id=int", "", &["no column for \"ID\""]);
}

#[test]
fn json_keeps_its_digits_its_strings_and_its_nesting() {
    let file = r#"{"n": 12345678901234567890.123456789, "s": "12", "j": {"a": [1, "}"]}, "e": ""}
        {"n": 1.234, "s": "NA", "j": "x", "late": true}"#;
    let loaded = load(file, "", "");
    assert_eq!(loaded.columns, "n numeric, s text, j jsonb, e text, late boolean");
    assert_eq!(loaded.rows, r#"12345678901234567890.123456789|12|{"a": [1, "}"]}||∅ / 1.234|NA|"x"|∅|t"#);
    assert_eq!(load(r#"{"a": [1, null], "b": "7"}"#, "a=int[] b=int", "").rows, "{1,NULL}|7");
    refused("{\"a\": 1}\n{\"a\": 2\n{\"a\": 3}\n", "", "", &["line 2", "json"]);
    refused("[{\"a\": 1}, {\"a\": \"x\"}]", "a=int", "", &["line 1 (record 2), column \"a\""]);
    refused("[{\"a\": 1},\n{\"a\": 2}", "", "", &["ends inside its array"]);
    let python = r#"{"n": NaN, "s": NaN, "f": -Infinity} {"n": 1, "s": "NaN", "f": NaN}"#;
    assert_eq!(load(python, "", "").rows, "∅|∅|-Infinity / 1|NaN|NaN");
    refused("[1, 2]", "", "", &["must be a JSON object"]);
    refused("{\"a\": 1, \"a\": 2}", "", "", &["twice"]);
    refused("// rows\n{\"a\": 1}", "", "", &["--skip-lines 1"]);
    assert_eq!(load("// rows\n{\"a\": 1}", "", "--skip-lines 1").rows, "1");
}

#[test]
fn no_edit_of_one_byte_causes_a_panic() {
    let mut outcomes = [0, 0];
    for file in [CLEAN, JSON] {
        for (at, byte) in (0..file.len()).flat_map(|at| b"\"\r,e-{\\\xc3".map(|byte| (at, byte))) {
            let mut file = file.as_bytes().to_vec();
            file[at] = byte;
            outcomes[usize::from(try_load(&file, "", "").is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}
