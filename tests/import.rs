//! `millrace import` against a server. The import crate's own tests cover the formats and spellings.

use std::io::Write;
use std::process::Stdio;

use crate::node::{Node, millrace, query, text};

/// Gives the report, or the error. `data` is standard input.
fn import(node: &Node, arguments: &[&str], data: &str) -> Result<String, String> {
    let mut command = millrace();
    command.arg("import").args(arguments).args(["--url", &format!("postgres://millrace@{}/any", node.address)]);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(data.as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    let [report, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(
        (output.status.code(), error.lines().count()),
        if error.is_empty() { (Some(0), 0) } else { (Some(1), 1) }
    );
    if error.is_empty() { Ok(report) } else { Err(error) }
}

#[tokio::test]
async fn a_new_topic_is_created_and_reported_and_takes_the_file_again() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    let file =
        "Orders\r\n\r\nOrder ID;Zip;Price;Day\r\n1;01234;1.234,50;31.01.2024\r\n;;;\r\n2;90210;n/a;2024-02-01\r\n";
    assert!(import(&node, &["-", "--topic", "Orders", "--dry-run"], file).unwrap().contains("Would import 2 rows"));
    assert!(query(&client, "TABLE orders").await.unwrap_err().starts_with("42P01"));
    let expected = r#"standard input: CSV, UTF-8, delimiter ";"
Skipped 2 lines above the table, from "Orders"
Skipped 1 blank row
New topic orders:
  order_id  bigint   from "Order ID"
  zip       text     from "Zip"; to keep "01234" on line 4 as it is written
  price     numeric  from "Price"
  day       date     from "Day"
price: 1 value respelled, such as "1.234,50" on line 4 to 1234.5
price: 1 value read as NULL, such as "n/a" on line 6
day: 1 value respelled, such as "31.01.2024" on line 4 to 2024-01-31
Imported 2 rows into orders
"#;
    assert_eq!(import(&node, &["-", "--topic", "Orders"], file).unwrap(), expected);
    assert!(import(&node, &["-", "--topic", "public.ORDERS"], file).unwrap().contains("Existing topic"));
    let rows = "1 01234 1234.5 2024-01-31, 2 90210 NULL 2024-02-01";
    assert_eq!(text(&client, "TABLE orders").await, format!("{rows}, {rows}"));
}

#[tokio::test]
async fn an_existing_topic_gives_its_types_and_defaults() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    let columns = r#""Id" int, price numeric(6,2), at timestamptz, status varchar(5) DEFAULT 'new'"#;
    text(&client, &format!(r#"CREATE TABLE "My Orders" ({columns})"#)).await;
    let load = |data| import(&node, &["-", "--topic", "My Orders", "--time-zone", "Europe/Paris"], data);
    assert!(load("AT,id,Price\n2024-07-01 12:00,1,5\n").unwrap().contains("takes its default"));
    load(r#"[{"id": 2, "status": null}, {"id": 3, "at": "2024-07-01T12:00Z"}]"#).unwrap();
    assert!(load("id,price\n").unwrap().contains("Imported 0 rows"));
    assert!(load("id,price\n4,1.2345\n").unwrap_err().contains("would lose digits as numeric(6,2)"));
    assert!(load("id,colour\n4,red\n").unwrap_err().contains("no column for \"colour\""));
    assert_eq!(
        text(&client, r#"TABLE "My Orders""#).await,
        "1 5.00 2024-07-01 10:00:00+00 new, 2 NULL NULL NULL, 3 NULL 2024-07-01 12:00:00+00 new"
    );
}

#[tokio::test]
async fn a_late_failure_leaves_neither_rows_nor_a_topic_and_names_the_line_of_the_file() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    // More than a session buffers, so that some rows are in the log by then.
    let good: String = (1..=3000).map(|row| format!("{row},\"{}\n\"\n", "x".repeat(4000))).collect();
    let error =
        import(&node, &["-", "--topic", "t", "--type", "n=int"], &format!("n,note\n{good}oops,x\n")).unwrap_err();
    assert!(error.contains("line 6002, column \"n\": \"oops\" is not a valid integer"), "{error}");
    assert!(query(&client, "TABLE t").await.unwrap_err().starts_with("42P01"));

    text(&client, "CREATE TABLE t (n int CHECK (n > 0), note text)").await;
    let error = import(&node, &["-", "--topic", "t"], &format!("n,note\n{good}0,x\n1,y\n")).unwrap_err();
    assert!(error.contains("line 6002: ") && error.contains("check constraint"), "{error}");
    assert_eq!(text(&client, "SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_topic_can_be_loaded_from_the_parquet_of_another() {
    let node = Node::new(&[]);
    let client = node.connect().await;
    let columns = "(a int, b numeric, c timestamptz, d text[], e uuid, f jsonb, g bytea, h date, i time, j interval)";
    let values = "(1, 1.5, 'infinity', '{x,NULL}', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{\"k\": 1}', '\\x00', \
        '2024-01-31', '10:00', '1 mon -2 days 3.5 sec'), (2, NULL, '2024-01-31 10:00:00.5Z', '{}', NULL, NULL, NULL, NULL, NULL, NULL)";
    text(&client, &format!("CREATE TABLE t {columns}; CREATE TABLE u {columns}; INSERT INTO t VALUES {values}")).await;
    text(&client, "CHECKPOINT").await;
    let location = text(&client, "SELECT location FROM sys.segments WHERE topic = 't' AND format = 'parquet'").await;
    let ignored = ["_partition", "_offset", "_timestamp", "_headers", "_deleted"].map(|name| ["--ignore", name]);
    import(&node, &[&[&location, "--topic", "u"], ignored.as_flattened()].concat(), "").unwrap();
    assert_eq!(text(&client, "TABLE u").await, text(&client, "TABLE t").await);
}

#[test]
fn what_is_missing_is_named() {
    let mut node = Node::new(&[]);
    assert!(import(&node, &["no-such.csv", "--topic", "t"], "").unwrap_err().contains("no-such.csv: No such file"));
    assert!(import(&node, &["-"], "").unwrap_err().contains("--topic"));
    node.stop(rustix::process::Signal::TERM);
    assert!(import(&node, &["-", "--topic", "t"], "").unwrap_err().contains("--url"));
}
