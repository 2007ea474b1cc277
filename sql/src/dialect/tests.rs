use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{TableFactor, Visit, Visitor};
use millrace_types::SqlState;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const MAX_NESTING: usize = 20;

const STATEMENTS: [&str; 25] = [
    "CREATE TEMP TABLE t ( a serial , LIKE u INCLUDING ALL , b int GENERATED ALWAYS AS IDENTITY ( START WITH - 1 ) ) ON COMMIT DROP",
    "CREATE TABLE t ( a , b ) AS ( SELECT 1 ) WITH NO DATA ; SELECT 1 INTO TEMP u",
    "CREATE OR REPLACE VIEW v ( a ) AS SELECT * FROM t AT OFFSET - 1 ; DROP VIEW IF EXISTS v CASCADE",
    "CREATE INDEX IF NOT EXISTS i ON t USING hash ( a DESC , lower ( b ) ) INCLUDE ( c ) WHERE a > 0",
    "CREATE SCHEMA s AUTHORIZATION current_user ; COMMENT ON COLUMN s . t . a IS 'é'",
    "ALTER SEQUENCE q RESTART WITH 2 NO CYCLE OWNED BY t . a ; ALTER TABLE t SET SCHEMA s",
    "ALTER TABLE t ADD CONSTRAINT k PRIMARY KEY ( a ) , ALTER a SET INCREMENT BY 2 RESTART",
    "CREATE TOPIC IF NOT EXISTS s . t ( a int NOT NULL DEFAULT 1 CHECK ( a > 0 ) , b text [ ] ) WITH ( partitions = 2 , key = 'a' )",
    "ALTER TOPIC t ADD COLUMN c numeric ( 5 , 2 ) , DROP b , SET ( fsync = false ) , ALTER a SET DEFAULT - 1",
    "INSERT INTO t AS x ( a , b ) VALUES ( $1 , DEFAULT ) , ( - 2 , 'é' ) RETURNING _offset , *",
    "SELECT * FROM t AT OFFSET ARRAY [ 1 , 2 ] WAIT '1s' x JOIN ( u AT LATEST FOLLOW CROSS JOIN v ) ON true LIMIT 1",
    "COPY ( SELECT a FROM t AT TIMESTAMP now ( ) - interval '1 hour' ) TO STDOUT ( FORMAT csv , FORCE_QUOTE * )",
    "COPY t ( a ) FROM STDIN WITH CSV HEADER NULL AS '' FORCE NOT NULL a",
    "DECLARE c BINARY SCROLL CURSOR WITH HOLD FOR TABLE t ; FETCH BACKWARD - 3 FROM c",
    "BEGIN ISOLATION LEVEL REPEATABLE READ , READ ONLY ; SAVEPOINT s ; ROLLBACK TO s ; COMMIT AND CHAIN",
    "DECLARE c CURSOR FOR SELECT * FROM t AT GROUP g MEMBER 'm' WAIT $1 ; ACK c PARTITION 1 OFFSET $2 ; NACK c",
    "CREATE CONSUMER GROUP g ON t , u AT OFFSET - 1 WITH ( delay = '1s' ) ; DROP CONSUMER GROUP IF EXISTS g",
    "CREATE SINK s FROM t AT LATEST AS DELETE FROM u ; ALTER SINK s SEEK AT OFFSET 1 PARTITION 0 KEEP DEDUP",
    "SET LOCAL TIME ZONE - 7 ; SHOW ALL ; RESET my . name",
    "PREPARE p ( int ) AS SELECT $1 ; EXECUTE p ( 1 ) ; DEALLOCATE ALL",
    "EXPLAIN ( ANALYZE , VERBOSE off ) SELECT 1",
    "TRUNCATE TABLE t , u CASCADE ; DROP TOPIC IF EXISTS t",
    "DELETE FROM t x WHERE a = 1 ; UPDATE t SET a = 1",
    "REBALANCE WITH ( rate = '50MB' ) ; ALTER NODE 4 DRAIN ; ALTER NODE 4 RESUME ; DROP NODE IF EXISTS 4",
    "VACUUM ANALYZE t ; CHECKPOINT ; DISCARD ALL",
];

fn one(sql: &str) -> Statement {
    let mut statements = parse(sql, MAX_NESTING).unwrap_or_else(|error| panic!("{sql}: {error}")).statements;
    assert_eq!(statements.len(), 1, "{sql}");
    statements.remove(0)
}

/// Each relation of a query that has an AT, with its alias.
fn reads(sql: &str) -> Vec<(At, Option<String>)> {
    struct Collect(Vec<(At, Option<String>)>);
    impl Visitor for Collect {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { args: Some(args), alias, .. } = factor {
                self.0.extend(
                    At::from_arguments(&args.args).map(|at| (at, alias.as_ref().map(|alias| alias.name.value.clone()))),
                );
            }
            ControlFlow::Continue(())
        }
    }
    let (Statement::Query(query), mut collect) = (one(sql), Collect(Vec::new())) else {
        panic!("{sql} is not a query")
    };
    assert!(query.visit(&mut collect).is_continue());
    collect.0
}

#[test]
fn every_kind_of_statement_parses() {
    for sql in STATEMENTS {
        let statements = parse(sql, MAX_NESTING).unwrap_or_else(|error| panic!("{sql}: {error}")).statements;
        assert_eq!(statements.len(), sql.split(';').count());
        assert!(!statements.iter().any(|statement| matches!(statement, Statement::Unsupported(_))), "{sql}");
    }
}

#[test]
fn at_is_a_plain_name_anywhere_but_after_a_relation() {
    for sql in [
        "SELECT a FROM t ORDER BY a, at OFFSET 3",
        "SELECT a, b at FROM t GROUP BY a, at OFFSET 1",
        "SELECT x AT TIME ZONE 'UTC' FROM t AS at OFFSET 2",
        "SELECT 'FROM t AT OFFSET 1' FROM t WHERE a IS DISTINCT FROM at OFFSET 1",
        "SELECT * FROM t JOIN u ON a = at OFFSET 1",
    ] {
        assert_eq!(reads(sql), [], "{sql}");
    }
}

#[test]
fn nesting_is_refused_only_past_the_limit() {
    let shapes: [fn(usize) -> String; 4] = [
        |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth)),
        |depth| format!("SELECT 1{}", " + 1".repeat(depth)),
        |depth| format!("SELECT 1{}", " UNION SELECT 1".repeat(depth)),
        |depth| format!("INSERT INTO t VALUES (1) RETURNING {}true", "NOT ".repeat(depth)),
    ];
    for shape in shapes {
        one(&shape(MAX_NESTING));
        for depth in [MAX_NESTING + 2, 100_000] {
            assert_eq!(parse(&shape(depth), MAX_NESTING).unwrap_err().state, SqlState::TOO_COMPLEX, "{}", shape(2));
        }
    }
}

#[test]
fn nested_calls_take_no_exponential_time() {
    let nested =
        |open: &str, inner: &str, close: &str| format!("SELECT {}{inner}{}", open.repeat(60), close.repeat(60));
    assert_eq!(parse(&nested("abs(", "1", ")"), 1000).unwrap().statements.len(), 1);
    for (open, close) in
        [("abs(", ")"), ("CAST(", " AS int)"), ("substring(", " FROM 1)"), ("CASE WHEN ", " THEN 1 END")]
    {
        let state = parse(&nested(open, "1 +", close), 1000).unwrap_err().state;
        assert!([SqlState::SYNTAX_ERROR, SqlState::TOO_COMPLEX].contains(&state));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(5492), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_statement_parses_or_gets_a_client_error(
        sql in select(STATEMENTS.to_vec()),
        donor in select(STATEMENTS.to_vec()),
        edits in proptest::collection::vec(any::<(usize, usize, u8)>(), 1..4),
    ) {
        let (mut words, spare): (Vec<&str>, Vec<&str>) = (sql.split(' ').collect(), donor.split(' ').chain(["'", "\"", "$$", "/*", "\\"]).collect());
        for (at, pick, how) in edits {
            let (at, word) = (at % words.len(), spare[pick % spare.len()]);
            match how % 4 {
                0 => words[at] = word,
                1 => words[at] = "",
                2 => words.insert(at, word),
                _ => words.truncate(at + 1),
            }
        }
        if let Err(error) = parse(&words.join(" "), MAX_NESTING) {
            prop_assert!(["42", "22", "0A"].contains(&&error.state.0[..2]), "{:?}", error);
        }
    }

    #[test]
    fn at_is_found_after_any_relation(
        before in select(vec!["SELECT * FROM ", "SELECT 1 FROM u, ", "SELECT at FROM u JOIN v ON true CROSS JOIN ", "SELECT 1 FROM (SELECT 1 FROM v) s, "]),
        name in select(vec!["t", "public.t", "at", "\"My Topic\""]),
        start in select(vec!["EARLIEST", "latest", "OFFSET -10", "offset $1::int8[]", "TIMESTAMP now() - interval '1 hour'", "TIMESTAMP '2026-01-01'"]),
        wait in select(vec!["", "WAIT '5s'", "wait $2", "FOLLOW"]),
        alias in select(vec!["", "x", "AS x"]),
        gap in select(vec![" ", "\n", " /* at offset */ "]),
    ) {
        let found = reads(&format!("{before}{} WHERE true LIMIT 1 OFFSET 2", [name, "AT", start, wait, alias].join(gap)));
        prop_assert_eq!(found.len(), 1);
        let (At { start: parsed, wait: waited, follow, .. }, named) = &found[0];
        let text = match parsed {
            Start::Group { name, .. } => name.clone(),
            Start::Earliest => "earliest".to_owned(),
            Start::Latest => "latest".to_owned(),
            Start::Offset(expr) => format!("offset {expr}"),
            Start::Timestamp(expr) => format!("timestamp {expr}"),
        };
        prop_assert_eq!(text.to_lowercase(), start.to_lowercase());
        prop_assert_eq!((waited.is_some(), *follow, named.is_some()), (wait.contains(' '), wait == "FOLLOW", !alias.is_empty()));
    }

    #[test]
    fn a_default_is_kept_as_it_was_written(padding in "[é🙂\n\r\t a]{0,9}", text in "([é\n\\\\ a]|''){0,9}") {
        let default = format!("'{text}' || lower('É')");
        let Statement::Ddl(Ddl::Create { creation, .. }) = one(&format!("CREATE /*{padding}*/ TOPIC t (a text DEFAULT {default} NOT NULL)")) else {
            panic!("not a CREATE")
        };
        let Creation::Table(Definition { columns, .. }) = *creation else { panic!("not a table") };
        let Element::Column(column) = &columns[0] else { panic!("not a column") };
        prop_assert_eq!((column.default.as_ref(), column.not_null), (Some(&default), true));
    }
}
