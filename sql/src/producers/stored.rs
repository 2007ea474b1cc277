//! The table of producers. Its key is a name and a slot: -1 for the head, and a sequence modulo 5 for a receipt.

use std::sync::Arc;

use bytes::Bytes;
use millrace_engine::controller::{self, Change};
use millrace_engine::log::{Record, Version};
use millrace_engine::read::Reader;
use millrace_engine::table::Mode;
use millrace_engine::txn::Patience;
use millrace_engine::{Error as EngineError, Micros};
use millrace_types::tuple::{self, Field, RowsBuilder, put_field};
use millrace_types::{Error, Result, Scalar, fixed, utf8};

use super::Receipt;
use crate::catalog::{Oid, SUPERUSER, Schema, Topic, options};
use crate::error::ToSql;
use crate::query::{self, Env};
use crate::write::Writes;

const TABLE: &str = "sys.producers";
const COLUMNS: [(&str, Scalar); 7] = [
    ("name", Scalar::Text),
    ("slot", Scalar::Int4),
    ("epoch", Scalar::Int8),
    ("sequence", Scalar::Int8),
    ("count", Scalar::Int8),
    ("digest", Scalar::Bytea),
    ("rows", Scalar::Bytea),
];
const HEAD: i32 = -1;
pub(super) const RECEIPTS: usize = 5;

/// A name that was never taken has epoch 0.
#[derive(Clone, Copy, Default)]
pub struct Head {
    pub epoch: i64,
    pub next_sequence: i64,
    /// It is stored as the row's `count`, where NULL is the superuser.
    pub owner: Oid,
}

/// One name's rows.
pub(super) struct Stored<'a> {
    table: Arc<Topic>,
    name: &'a str,
}

enum Parsed {
    Head(String, Head),
    Receipt(Receipt),
}

fn parse(version: &Version) -> Result<Parsed> {
    let (mut fields, integer) = (Vec::new(), |bytes| fixed(bytes).map(i64::from_be_bytes));
    tuple::split(version.row().record.row, &mut fields)?;
    Ok(match fields[..] {
        [Some(name), _, Some(epoch), Some(next), owner, ..] => {
            let owner = owner.map_or(Ok(SUPERUSER), |owner| integer(owner).map(|oid| oid as Oid))?;
            Parsed::Head(utf8(name)?.to_owned(), Head { epoch: integer(epoch)?, next_sequence: integer(next)?, owner })
        }
        [_, _, None, Some(sequence), Some(count), Some(digest), rows] => Parsed::Receipt(Receipt {
            sequence: integer(sequence)?,
            count: integer(count)? as usize,
            digest: fixed(digest)?,
            rows: rows.map(<[u8]>::to_vec),
        }),
        _ => return Err(Error::internal("a producer's row is malformed")),
    })
}

fn slot_of(sequence: i64) -> i32 {
    sequence.rem_euclid(RECEIPTS as i64) as i32
}

impl<'a> Stored<'a> {
    pub fn open(env: &Env, name: &'a str) -> Result<Self> {
        let table = env.database.committed()?.named(TABLE).cloned();
        Ok(Self { table: table.ok_or_else(|| Error::internal("there is no table of producers"))?, name })
    }

    /// The table is made when it is first needed.
    pub async fn create(env: &Env, name: &'a str) -> Result<Self> {
        let (engine, patience) = (&env.database.engine, env.settings.patience);
        if env.database.committed()?.named(TABLE).is_none() {
            let (config, schema) = (options::internal(&engine.metadata()), Schema::internal(&COLUMNS, 2));
            let reservation = engine.reserve_topic(config.clone(), patience).await.sql()?;
            let stored =
                controller::Topic { id: reservation.id, name: TABLE.into(), version: 1, config, ..Default::default() };
            let change = Change { id: reservation.id, expected: None, topic: Some(Topic::new(stored, schema).stored) };
            match engine.change_topics(vec![change], patience).await.map_err(EngineError::before_decision) {
                Err(EngineError::NameTaken(_)) => engine.get_informed(patience).await.sql()?,
                made => made.sql()?,
            }
        }
        Self::open(env, name)
    }

    fn key(&self, slot: i32) -> Bytes {
        let mut key = Vec::new();
        [self.name.as_bytes(), &slot.to_be_bytes()].into_iter().for_each(|part| put_field(&mut key, Some(part)));
        key.into()
    }

    /// The head, and the receipt that has the slot of `sequence`.
    pub async fn read(&self, env: &Env, writes: &mut Writes, sequence: i64) -> Result<(Head, Option<Receipt>)> {
        let (keys, mut found) = ([HEAD, slot_of(sequence)].map(|slot| self.key(slot)), (Head::default(), None));
        for (_, row) in
            query::look_up(env, writes, &self.table, &keys, false).await?.ok_or_else(|| query::changed(&self.table))?
        {
            match parse(&row)? {
                Parsed::Head(_, head) => found.0 = head,
                Parsed::Receipt(receipt) => found.1 = Some(receipt),
            }
        }
        Ok(found)
    }

    /// The head's lock stands for the receipts' too.
    pub async fn lock_head(&self, env: &Env, writes: &mut Writes, mode: Mode, patience: Patience) -> Result<Head> {
        let found = writes.lock(env, &self.table, mode, patience, &[self.key(HEAD)]).await?;
        let row = found.first().and_then(|found| found.row.as_ref()).map(parse).transpose()?;
        Ok(if let Some(Parsed::Head(_, head)) = row { head } else { Head::default() })
    }

    fn put(&self, writes: &mut Writes, slot: i32, values: [Field<'_>; 5]) {
        let (mut row, key) =
            (RowsBuilder::default(), [self.name.as_bytes(), &slot.to_be_bytes()[..]].map(<[u8]>::to_vec));
        row.push(key.iter().map(|part| Some(&part[..])).chain(values).collect::<Vec<_>>());
        writes.push_locked(&self.table, &self.key(slot), Record { row: row.finish().get(0), ..Record::default() });
    }

    pub fn put_head(&self, writes: &mut Writes, Head { epoch, next_sequence, owner }: Head) {
        let [epoch, next, owner] = [epoch, next_sequence, owner.into()].map(i64::to_be_bytes);
        self.put(writes, HEAD, [Some(&epoch), Some(&next), Some(&owner), None, None]);
    }

    pub fn put_receipt(&self, writes: &mut Writes, Receipt { sequence, count, digest, rows }: &Receipt) {
        let numbers = [*sequence, *count as i64].map(i64::to_be_bytes);
        self.put(
            writes,
            slot_of(*sequence),
            [None, Some(&numbers[0]), Some(&numbers[1]), Some(digest), rows.as_deref()],
        );
    }
}

/// Every name with its committed state.
pub async fn list(env: &Env) -> Result<Vec<(String, Head)>> {
    let (catalog, mut heads) = (env.database.committed()?, Vec::new());
    let logs: Vec<_> = catalog.named(TABLE).into_iter().flat_map(|table| table.logs()).collect();
    let reader = Reader { own: None, patience: env.settings.patience };
    for view in env.database.engine.snapshot(&logs, reader).await.sql()?.views {
        let mut newest = view.newest(None, Micros::MIN);
        while let Some(page) = newest.next().await.sql()? {
            for row in &page {
                if let Parsed::Head(name, head) = parse(row)? {
                    heads.push((name, head));
                }
            }
        }
    }
    Ok(heads)
}
