//! SQL text. It parses or gets a client's error, and the parts of it that the catalog would store as text parse again.
//!
//! Input: the text.

use millrace_types::{Result, utf8};

use crate::dialect::{self, Creation, Ddl, Element, Statement};
use crate::scripts;

/// Low enough for an input to pass it.
const MAX_NESTING: usize = 50;

fn check<T>(parsed: Result<T>) -> Option<T> {
    parsed.inspect_err(|error| assert!(!error.state.0.starts_with("XX"), "{error:?}")).ok()
}

/// Stored text is parsed with room to spare, since the limit is on a statement's tokens as well as on its depth.
fn check_stored<T>(parse: fn(&str, usize) -> Result<T>, sql: &str) {
    if let Err(error) = parse(sql, 4 * MAX_NESTING) {
        panic!("what is stored does not parse: {error}: {sql}");
    }
}

fn check_creation(creation: &Creation) {
    match creation {
        Creation::View { sql, .. } => check_stored(dialect::parse_query, sql),
        Creation::Table(table) => {
            let columns = || {
                table.columns.iter().filter_map(|it| if let Element::Column(column) = it { Some(column) } else { None })
            };
            let checks = columns().flat_map(|column| &column.checks).chain(&table.checks).map(|check| &check.sql);
            checks
                .chain(columns().flat_map(|column| &column.default))
                .for_each(|sql| check_stored(dialect::parse_expr, sql));
        }
        _ => {}
    }
}

pub fn run(data: &[u8]) {
    let Ok(sql) = utf8(data) else { return };
    check(dialect::parse_name(sql));
    check(dialect::parse_type(sql));
    for statement in check(dialect::parse(sql, MAX_NESTING)).unwrap_or_default().statements {
        match statement {
            Statement::Ddl(Ddl::Create { creation, .. }) => check_creation(&creation),
            Statement::Ddl(Ddl::CreateIndex(index)) => {
                let stored = index.keys.iter().map(|key| &key.sql).chain(&index.predicate);
                stored.for_each(|sql| check_stored(dialect::parse_expr, sql));
            }
            _ => {}
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of_roles = [
        "CREATE ROLE r LOGIN PASSWORD 'p' CONNECTION LIMIT 2 VALID UNTIL '2030-01-01' IN ROLE a, b",
        "ALTER ROLE r WITH NOLOGIN NOINHERIT PASSWORD NULL; ALTER USER r RENAME TO s; DROP ROLE IF EXISTS s",
        "GRANT SELECT, INSERT ON TABLE t, u TO r, PUBLIC WITH GRANT OPTION; GRANT a TO b WITH ADMIN OPTION",
        "REVOKE ALL PRIVILEGES ON ALL TABLES IN SCHEMA s FROM r CASCADE; ALTER TABLE t OWNER TO r; SET ROLE r",
        "ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT SELECT ON TABLES TO r; REASSIGN OWNED BY r TO s; DROP OWNED BY r",
    ];
    scripts::statements().into_iter().chain(of_roles.map(str::to_owned)).map(String::into_bytes).collect()
}
