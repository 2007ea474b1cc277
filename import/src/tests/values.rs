//! Types, and the spellings of values.

use super::{load, refused};

/// A file with these values, parted by ` / `, in its column `v`.
fn file(values: &str, delimiter: char) -> String {
    let row = |value: &str| match value.contains(delimiter) {
        true => format!("\"{value}\"{delimiter}k\n"),
        false => format!("{value}{delimiter}k\n"),
    };
    format!("v{delimiter}key\n{}", values.split(" / ").map(row).collect::<String>())
}

#[track_caller]
fn inferred(values: &str, delimiter: char, flags: &str) -> String {
    let loaded = load(file(values, delimiter), "", &format!("--ignore key {flags}"));
    format!("{}: {}", &loaded.columns[2..], loaded.rows)
}

#[track_caller]
fn converted(values: &str, ty: &str, flags: &str) -> String {
    load(file(values, ','), &format!("v={ty}"), &format!("--ignore key {flags}")).rows
}

#[test]
fn what_a_type_would_change_stays_text() {
    for values in [
        "007 / 12",
        "+4930123456",
        "12345678901234567890 / 1",
        "12E3 / 14E2",
        "(1) / (2)",
        "192.168.100.200",
        "1.2.10",
        "1:30",
        "NA / US / None / -",
        "NO / yes",
        "1.5 / 1,5",
        "31/01/2024 / 01/31/2024",
        "2024-02-30",
        "$5 / €6",
        "12 kg / 5%",
        "0.1234567890123456789012345678901234567891",
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
    ] {
        assert_eq!(inferred(values, ',', ""), format!("text: {values}"));
    }
}

#[test]
fn a_type_holds_every_value_exactly() {
    for (values, expected) in [
        ("9223372036854775807 / -1 / NA / null", "bigint: 9223372036854775807 / -1 / ∅ / ∅"),
        ("0.10 / 1.5E+03 / −2 / (7.25) / 3.5- / NaN", "numeric: 0.1 / 1500 / -2 / -7.25 / -3.5 / ∅"),
        ("1,234.5 / 1,000 / 12,34,567 / 1'000", "numeric: 1234.5 / 1000 / 1234567 / 1000"),
        ("1\u{a0}234,5 / 1.000", "numeric: 1234.5 / 1000"),
        ("1e-30 / 0.1 / -inf", "double precision: 1e-30 / 0.1 / -Infinity"),
        ("0.1234567890123456789012", "numeric(38,22): 0.1234567890123456789012"),
        ("TRUE / false", "boolean: t / f"),
        ("13/01/2024 / 01/02/2024 / 2024/3/4 / 5 Sept 99", "date: 2024-01-13 / 2024-02-01 / 2024-03-04 / 1999-09-05"),
        ("1/13/24 12:05 AM / 2024-01-01", "timestamp without time zone: 2024-01-13 00:05:00 / 2024-01-01 00:00:00"),
        ("2024-01-01T10:00:00.5+05:30", "timestamp with time zone: 2024-01-01 04:30:00.5+00"),
        ("Mon, 01 Jan 2024 10:00:00 GMT+0100", "timestamp with time zone: 2024-01-01 09:00:00+00"),
        ("09:15 / 1:30 pm", "time without time zone: 09:15:00 / 13:30:00"),
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "uuid: a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ] {
        assert_eq!(inferred(values, ',', ""), expected);
    }
}

#[test]
fn the_last_of_many_rows_counts() {
    let rows = "1,1,01/02/2024\n".repeat(20_000);
    let loaded = load(format!("a,b,c\n{rows}x,0.5,13/02/2024\n"), "", "");
    assert_eq!(loaded.columns, "a text, b numeric, c date");
    assert!(loaded.rows.starts_with("1|1|2024-02-01 / ") && loaded.report.contains("because of \"x\" on line 20002"));
}

#[test]
fn two_readings_of_a_number_need_other_values_or_a_flag() {
    refused(file("5 / 1,234", ','), "", "", &["line 3, column \"v\"", "\"1,234\"", "--decimal", "--type v=text"]);
    refused(file("1.234", ';'), "v=numeric key=text", "", &["--decimal"]);
    assert_eq!(inferred("1.234", ',', ""), "numeric: 1.234");
    assert_eq!(inferred("1,234", ';', "--decimal point"), "bigint: 1234");
    assert_eq!(inferred("1,234", ';', "--decimal comma"), "numeric: 1.234");
    assert_eq!(inferred("1,234", ';', "--type v=text"), "text: 1,234");
    assert_eq!(load("a;b\n1.234;0,5\n", "", "").rows, "1234|0.5");
    refused("a,b\n1.234,\"1,2\"\n", "", "", &["--decimal"]);
    refused(file("1,234 / 0.5", ';'), "", "--decimal comma", &["line 3", "decimal comma"]);
}

#[test]
fn two_readings_of_a_date_need_other_values_or_a_flag() {
    let parts = ["line 3, column \"v\"", "\"01/02/2024\"", "--date-order dmy or --date-order mdy"];
    refused(file("01/01/2024 / 01/02/2024", ','), "", "", &parts);
    refused(file("01/01/2024 / 01/02/2024", ','), "v=date key=text", "", &parts);
    refused(file("24-01-31", ','), "", "", &["--date-order dmy or --date-order ymd"]);
    assert_eq!(inferred("01/02/2024", ',', "--date-order mdy"), "date: 2024-01-02");
    assert_eq!(inferred("01/02/03", ',', "--date-order ymd"), "date: 2001-02-03");
    assert_eq!(load("a,b\n01/02/2024,25/02/2024\n", "", "").rows, "2024-02-01|2024-02-25");
    refused(file("01/02/2024 / 01/13/2024", ','), "", "--date-order dmy", &["line 3", "day first"]);
    let mixed = "2024-07-01 12:00Z / 2024-07-01 12:00";
    refused(file(mixed, ','), "", "", &["line 3", "--time-zone"]);
    let expected = "timestamp with time zone: 2024-07-01 12:00:00+00 / 2024-07-01 10:00:00+00";
    assert_eq!(inferred(mixed, ',', "--time-zone Europe/Paris"), expected);
}

#[test]
fn text_is_null_only_where_that_is_sure_or_asked_for() {
    let values = "NA / NULL / \"NULL\" /  / \"\" /  x  / \" x \"";
    let loaded = load(file(values, ','), "", "--ignore key");
    assert_eq!(loaded.rows, "NA / ∅ / NULL / ∅ /  / x /  x ");
    for remark in ["1 value kept as text", "--null NA", "1 value read as NULL", "1 value trimmed"] {
        assert!(loaded.report.contains(remark), "{}", loaded.report);
    }
    assert_eq!(converted(values, "text", "--null NA --keep-spaces"), "∅ / NULL / NULL / ∅ /  /  x  /  x ");
    assert_eq!(load("\"a\",\"b\"\n\"\",\"1\"\n", "", "").rows, "∅|1");
    assert_eq!(inferred("5 / -999", ',', "--null -999"), "bigint: 5 / ∅");
}

#[test]
fn an_existing_column_loses_nothing_unasked() {
    assert_eq!(converted("12.0 / 1e3 / 007 / n/a", "int", ""), "12 / 1000 / 7 / ∅");
    assert_eq!(converted("NaN / NA / 0.5", "float4", ""), "NaN / ∅ / 0.5");
    assert_eq!(converted("$1,234.50 / -$2 / ($3.00) / １２．５", "numeric", ""), "1234.5 / -2 / -3 / 12.5");
    refused(file("5 € / $5", ','), "v=int key=text", "", &["line 3", "another currency"]);
    assert_eq!(converted("yes / 0", "bool", ""), "t / f");
    assert_eq!(converted("20240131 / 2024-01-31 00:00 / infinity", "date", ""), "2024-01-31 / 2024-01-31 / infinity");
    assert_eq!(converted("{1,2} / [3]", "int[]", ""), "{1,2} / {3}");
    for (value, ty, flag, expected) in [
        ("2.5", "int", "--round", "3"),
        ("1.0051", "numeric(5,2)", "--round", "1.01"),
        ("2024-01-31 10:00", "date", "--round", "2024-01-31"),
        ("10:00:00.7", "time(0)", "--round", "10:00:01"),
        ("2024-01-31 10:00+02", "timestamp", "--time-zone UTC", "2024-01-31 08:00:00"),
        ("#DIV/0!", "int", "--null", "∅"),
    ] {
        refused(file(value, ','), &format!("v={ty} key=text"), "", &["line 2, column \"v\"", value, flag]);
        let flags = if flag == "--null" { format!("{flag} {value}") } else { flag.to_owned() };
        assert_eq!(converted(value, ty, &flags), expected);
    }
    for (value, ty, cause) in
        [("40000", "int2", "out of range"), ("abcd", "varchar(3)", "too long"), ("45352", "date", "serial number")]
    {
        refused(file(value, ','), &format!("v={ty} key=text"), "", &["line 2, column \"v\"", cause]);
    }
}
