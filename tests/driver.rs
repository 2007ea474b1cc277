//! tokio-postgres, which sends and reads every value in binary. The other drivers are in `tests/clients`.

use std::error::Error;
use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, FromSqlOwned, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use crate::node::{Node, text};

/// Postgres's binary form of a value for which the driver has no type without other crates.
#[derive(Debug, PartialEq)]
struct Binary(Vec<u8>);

impl ToSql for Binary {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Binary {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(raw.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

async fn round_trip<T: ToSql + FromSqlOwned + PartialEq + Debug + Sync>(
    client: &Client,
    ty: &str,
    shown: &str,
    value: T,
) {
    text(client, &format!("DROP TOPIC IF EXISTS t; CREATE TOPIC t (one {ty}, none {ty}, many {ty}[])")).await;
    let many = vec![Some(value), None];
    client.execute("INSERT INTO t VALUES ($1, $2, $3)", &[&many[0], &many[1], &many]).await.unwrap();
    assert_eq!(text(client, "SELECT one, none, many[1] FROM t").await, format!("{shown} NULL {shown}"), "{ty}");
    let row = client.query_one("SELECT * FROM t", &[]).await.unwrap();
    assert_eq!(many, [row.get::<_, Option<T>>("one"), row.get("none")], "{ty}");
    assert_eq!(many, row.get::<_, Vec<Option<T>>>("many"), "{ty}");
}

#[tokio::test]
async fn every_type_round_trips() {
    let node = Node::new(&[]);
    let client = &node.connect().await;
    round_trip(client, "bool", "t", true).await;
    round_trip(client, "int2", "-32768", i16::MIN).await;
    round_trip(client, "int4", "2147483647", i32::MAX).await;
    round_trip(client, "int8", "-9223372036854775808", i64::MIN).await;
    round_trip(client, "float4", "-Infinity", f32::NEG_INFINITY).await;
    round_trip(client, "float8", "1e-300", 1e-300f64).await;
    for (ty, shown) in [("text", "naïve \"🙂\""), ("varchar(2)", "éé"), ("char(3)", "é  ")] {
        round_trip(client, ty, shown, shown.to_owned()).await;
    }
    round_trip(client, "bytea", "\\x00ff", vec![0u8, 255]).await;
    let when = SystemTime::UNIX_EPOCH - Duration::from_micros(1);
    round_trip(client, "timestamp", "1969-12-31 23:59:59.999999", when).await;
    round_trip(client, "timestamptz", "1969-12-31 23:59:59.999999+00", when).await;
    let others: [(&str, &str, &[u8]); 8] = [
        ("numeric", "-12.5", &[0, 2, 0, 0, 0x40, 0, 0, 1, 0, 12, 0x13, 0x88]),
        ("numeric(9,2)", "10000.00", &[0, 1, 0, 1, 0, 0, 0, 2, 0, 1]),
        ("date", "1999-12-31", &[255; 4]),
        ("time", "00:00:00.000258", &[0, 0, 0, 0, 0, 0, 1, 2]),
        ("interval", "3 mons 2 days 00:00:00.000001", &[0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3]),
        ("uuid", "abababab-abab-abab-abab-abababababab", &[0xab; 16]),
        ("json", "{\"a\" :1}", b"{\"a\" :1}"),
        ("jsonb", "{\"a\": 1}", b"\x01{\"a\": 1}"),
    ];
    for (ty, shown, bytes) in others {
        round_trip(client, ty, shown, Binary(bytes.to_vec())).await;
    }
}

#[tokio::test]
async fn produces_replays_and_consumes() {
    let node = Node::new(&[]);
    let mut client = node.connect().await;
    text(&client, "CREATE TOPIC t (city text); CREATE CONSUMER GROUP g ON t").await;
    let read = |rows: Vec<Row>| Vec::<(i64, String)>::from_iter(rows.iter().map(|row| (row.get(0), row.get(1))));

    let mut produced = Vec::new();
    for city in ["Oslo", "Lima", "Pune"] {
        produced
            .extend(read(client.query("INSERT INTO t VALUES ($1) RETURNING _offset, city", &[&city]).await.unwrap()));
    }
    assert_eq!(produced, [(0, "Oslo".into()), (1, "Lima".into()), (2, "Pune".into())]);
    assert_eq!(read(client.query("SELECT _offset, city FROM t AT OFFSET $1", &[&1i64]).await.unwrap()), produced[1..]);

    text(&client, "DECLARE c CURSOR WITH HOLD FOR SELECT _offset, city FROM t AT GROUP g").await;
    for batch in produced.chunks(2) {
        let transaction = client.transaction().await.unwrap();
        assert_eq!(read(transaction.query("FETCH 2 FROM c", &[]).await.unwrap()), batch);
        transaction.execute("ACK c PARTITION $1 OFFSET $2", &[&0i32, &batch[batch.len() - 1].0]).await.unwrap();
        transaction.commit().await.unwrap();
    }
    assert_eq!(text(&client, "SELECT committed_offset, lag FROM sys.consumer_lag").await, "3 0");
}
