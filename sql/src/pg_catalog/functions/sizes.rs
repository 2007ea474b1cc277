//! `pg_relation_size` and its kin. A topic's size is the sum of `sys.partitions.bytes`, and NULL if a partition cannot
//! be reached. Nothing else takes room.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use millrace_types::{Result, SqlState};

use super::session::wait;
use super::{Shelf, oid};
use crate::pg_catalog::DATABASE_OID;
use crate::pg_catalog::model::Model;
use crate::pg_catalog::server::TABLESPACE;
use crate::sys;

/// By OID. All are asked for at once, since a statement usually wants many.
#[derive(Clone, Default)]
struct Sizes(Arc<OnceLock<Result<BytesByOid>>>);

type BytesByOid = HashMap<u32, Option<i64>>;

impl Sizes {
    fn all(&self, model: &Model) -> Result<&HashMap<u32, Option<i64>>> {
        self.0.get_or_init(|| wait(sys::sizes(&model.env))).as_ref().map_err(Clone::clone)
    }

    fn of(&self, model: &Model, oid: u32) -> Result<Option<i64>> {
        match model.relation(oid) {
            Some(relation) if relation.topic().is_some() => Ok(self.all(model)?.get(&oid).copied().flatten()),
            other => Ok(other.map(|_| 0)),
        }
    }
}

pub fn add(shelf: &mut Shelf<'_>) {
    let (shared, whole) = (
        Sizes::default(),
        ["volatile pg_table_size(regclass) -> int8", "volatile pg_total_relation_size(regclass) -> int8"],
    );
    let sizes = shared.clone();
    shelf.add_each(&whole, move |model, call| sizes.of(model, oid(call, 0)?));
    let sizes = shared.clone();
    shelf.add("volatile pg_relation_size(regclass, text = main) -> int8", move |model, call| match call.text(1)? {
        "main" => sizes.of(model, oid(call, 0)?),
        "fsm" | "vm" | "init" => Ok(model.relation(oid(call, 0)?).map(|_| 0)),
        _ => Err(SqlState::INVALID_PARAMETER_VALUE.error("invalid fork name")),
    });
    shelf.add("pg_indexes_size(regclass) -> int8", |model, call| Ok(model.relation(oid(call, 0)?).map(|_| 0)));
    let totals = [
        ("volatile pg_database_size(name) -> int8", None),
        ("volatile pg_database_size(oid) -> int8", Some(DATABASE_OID)),
        ("volatile pg_tablespace_size(oid) -> int8", Some(TABLESPACE.0)),
    ];
    for (signature, only) in totals {
        let sizes = shared.clone();
        shelf.add(signature, move |model, call| match only {
            Some(only) if oid(call, 0)? != only => Ok(None),
            _ => Ok(sizes.all(model)?.values().copied().sum::<Option<i64>>()),
        });
    }
    // No such counts are kept.
    let counts = ["pg_stat_get_numscans(oid) -> int8", "pg_stat_get_live_tuples(oid) -> int8"];
    shelf.add_each(&counts, |_, _| Ok(None::<i64>));
}
