//! The values of sequences, and the functions that ask for them.
//!
//! A node takes a block of values from the sequence's counter in the metadata, which is durable and no part of any
//! transaction, so no value is handed out twice. Its sessions share the block. A crash leaves a gap, and a clean stop
//! gives the rest back if no other node has taken a block since.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_engine::controller::Counter;
use millrace_engine::{Engine, Micros, SECOND, TopicId};
use millrace_functions::keywords::quote_ident;
use millrace_functions::{Call, Library};
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;

use crate::catalog::{Object, Oid, Sequence, Topic};
use crate::dialect::{self, Privileges};
use crate::error::ToSql;
use crate::query::Env;

/// A block that lasts less than a second is followed by one of twice its size.
const BLOCK_SIZES: (u64, u64) = (32, 1 << 20);

struct Block {
    /// Of the definition that it was taken under.
    version: u64,
    /// As taking it left the counter.
    counter: Counter,
    next: i64,
    left: u64,
    /// The last value that was handed out of it.
    last: Option<i64>,
    size: u64,
    taken_at: Micros,
}

impl Block {
    /// What the counter would be if only the values that were used had been taken.
    fn exact(&self, counter: Option<Counter>) -> Option<Counter> {
        Some(Counter { last: self.last.filter(|_| counter == Some(self.counter))?, ..self.counter })
    }
}

/// What a session has drawn.
#[derive(Default)]
struct Drawn {
    current: HashMap<Oid, i64>,
    latest: Option<Oid>,
}

#[derive(Default)]
pub struct Sequences {
    blocks: Mutex<HashMap<TopicId, Block>>,
    /// Held while a counter is being moved.
    turn: tokio::sync::Mutex<()>,
    /// By pid.
    drawn: Mutex<HashMap<i32, Drawn>>,
}

fn counter(engine: &Engine, id: TopicId) -> Option<Counter> {
    engine.metadata().counters.get(&id).copied()
}

/// The role needs one of these. An identity's sequence is also open to those who write to its table.
fn require(env: &Env, oid: Oid, any: Privileges) -> Result<()> {
    let (entry, sequence) = find(env, oid)?;
    let table = sequence.owner.and_then(|(table, slot)| Some((env.catalog.by_oid(table)?, slot)));
    let is_written = |(table, slot): (&Arc<Topic>, usize)| {
        table.schema.slots.get(slot).is_some_and(|column| column.identity.is_some())
            && env.catalog.has_any(table, Privileges::INSERT | Privileges::UPDATE)
    };
    let is_allowed =
        env.catalog.has_any(entry, any) || any.contains(Privileges::USAGE) && table.is_some_and(is_written);
    if is_allowed { Ok(()) } else { Err(Object::from(entry).denied()) }
}

fn find(env: &Env, oid: Oid) -> Result<(&Topic, &Sequence)> {
    let missing = || SqlState::UNDEFINED_TABLE.error(format!("relation with OID {oid} does not exist"));
    let entry = env.catalog.by_oid(oid).ok_or_else(missing)?;
    let other = || SqlState::WRONG_OBJECT_TYPE.error(format!("\"{}\" is not a sequence", entry.name));
    Ok((entry, entry.schema.sequence.as_ref().ok_or_else(other)?))
}

/// The value that follows `counter`, and how many can be had from there before a bound.
fn following(entry: &Topic, sequence: &Sequence, counter: Option<Counter>) -> Result<(i64, u128)> {
    let (step, range) = (i128::from(sequence.increment), i128::from(sequence.min)..=sequence.max.into());
    let (from, (bound, word)) = match step > 0 {
        true => (sequence.min, (sequence.max, "maximum")),
        false => (sequence.max, (sequence.min, "minimum")),
    };
    let next = counter.map_or(sequence.first.into(), |it| i128::from(it.last) + if it.is_used { step } else { 0 });
    let next = if range.contains(&next) { Some(next as i64) } else { sequence.cycles.then_some(from) };
    let message = || format!("nextval: reached {word} value of sequence \"{}\" ({bound})", entry.name);
    let next = next.ok_or_else(|| SqlState::SEQUENCE_EXHAUSTED.error(message()))?;
    Ok((next, u128::from(bound.abs_diff(next) / sequence.increment.unsigned_abs()) + 1))
}

impl Sequences {
    /// Fills `values` up to `count` from this node's block, and says whether that was enough.
    fn take(&self, env: &Env, entry: &Topic, sequence: &Sequence, count: usize, values: &mut Vec<i64>) -> bool {
        let resets = counter(&env.database.engine, entry.id).map(|counter| counter.resets);
        let mut blocks = self.blocks.lock();
        let is_current = |block: &&mut Block| block.version == entry.version && Some(block.counter.resets) == resets;
        if let Some(block) = blocks.get_mut(&entry.id).filter(is_current) {
            while values.len() < count && block.left > 0 {
                values.push(block.next);
                (block.last, block.left) = (Some(block.next), block.left - 1);
                block.next = block.next.wrapping_add(sequence.increment);
            }
        }
        values.len() == count
    }

    async fn take_more(&self, env: &Env, oid: Oid, count: usize, values: &mut Vec<i64>) -> Result<()> {
        let ((entry, sequence), engine, _turn) = (find(env, oid)?, &env.database.engine, self.turn.lock().await);
        while !self.take(env, entry, sequence, count, values) {
            // Taken out first: once the swap is sent, what is left of it may be another's.
            let (old, before) = (counter(engine, entry.id), self.blocks.lock().remove(&entry.id));
            let (next, room) = following(entry, sequence, before.as_ref().and_then(|it| it.exact(old)).or(old))?;
            let taken_at = engine.runtime.steady();
            let busy = before.filter(|block| block.left == 0 && taken_at - block.taken_at < SECOND);
            let size = busy.map_or(BLOCK_SIZES.0, |block| (2 * block.size).min(BLOCK_SIZES.1));
            let left = room.min(size.max((count - values.len()) as u64).into()) as u64;
            let last = (i128::from(next) + i128::from(left - 1) * i128::from(sequence.increment)) as i64;
            let counter = Counter { last, is_used: true, resets: old.map_or(0, |old| old.resets) };
            if engine.swap_counter(entry.id, old, counter, env.settings.patience).await.sql()? {
                let (mut blocks, metadata) = (self.blocks.lock(), engine.metadata());
                blocks.retain(|id, _| !metadata.is_gone(*id));
                blocks.insert(
                    entry.id,
                    Block { version: entry.version, counter, next, left, last: None, size, taken_at },
                );
            }
        }
        Ok(())
    }

    pub async fn next(&self, env: &Env, oid: Oid, count: usize) -> Result<Vec<i64>> {
        require(env, oid, Privileges::USAGE | Privileges::UPDATE)?;
        let ((entry, sequence), mut values) = (find(env, oid)?, Vec::with_capacity(count));
        if !self.take(env, entry, sequence, count, &mut values) {
            Box::pin(self.take_more(env, oid, count, &mut values)).await?;
        }
        if let Some(last) = values.last() {
            let mut drawn = self.drawn.lock();
            let drawn = drawn.entry(env.identity.pid).or_default();
            drawn.current.insert(oid, *last);
            drawn.latest = Some(oid);
        }
        Ok(values)
    }

    async fn set(&self, env: &Env, oid: Oid, last: i64, is_used: bool) -> Result<i64> {
        require(env, oid, Privileges::UPDATE)?;
        let ((entry, Sequence { min, max, .. }), engine) = (find(env, oid)?, &env.database.engine);
        if !(*min..=*max).contains(&last) {
            let message =
                format!("setval: value {last} is out of bounds for sequence \"{}\" ({min}..{max})", entry.name);
            return Err(SqlState::NUMERIC_OUT_OF_RANGE.error(message));
        }
        loop {
            let old = counter(engine, entry.id);
            let new = Counter { last, is_used, resets: old.map_or(1, |old| old.resets.wrapping_add(1)) };
            if engine.swap_counter(entry.id, old, new, env.settings.patience).await.sql()? {
                break;
            }
        }
        if is_used {
            self.drawn.lock().entry(env.identity.pid).or_default().current.insert(oid, last);
        }
        Ok(last)
    }

    /// No node has handed out a later value. It is exact if this node was the last to take a block.
    pub fn last_value(&self, engine: &Engine, sequence: &Topic) -> Option<i64> {
        let stored = counter(engine, sequence.id);
        let exact = self.blocks.lock().get(&sequence.id).and_then(|block| block.exact(stored));
        exact.or(stored).filter(|counter| counter.is_used).map(|counter| counter.last)
    }

    pub fn forget(&self, pid: i32) {
        self.drawn.lock().remove(&pid);
    }

    /// At a clean stop. A failure leaves a gap, and nothing worse.
    pub async fn give_back(&self, engine: &Arc<Engine>) {
        let blocks = std::mem::take(&mut *self.blocks.lock());
        let swaps = blocks.iter().filter_map(|(id, block)| {
            Some(engine.swap_counter(*id, Some(block.counter), block.exact(counter(engine, *id))?, SECOND))
        });
        futures::future::join_all(swaps).await;
    }
}

/// A function's body cannot wait, so its thread does, in the rare call that must ask the controllers.
fn run_to_end<T>(env: &Env, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    if env.settings.is_read_only {
        return Err(
            SqlState::READ_ONLY_TRANSACTION.error(format!("cannot execute {name}() in a read-only transaction"))
        );
    }
    let mut work = std::pin::pin!(work);
    match futures::FutureExt::now_or_never(&mut work) {
        Some(result) => result,
        None => tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work)),
    }
}

fn current(env: &Env, oid: Option<Oid>) -> Option<i64> {
    let drawn = env.database.sequences.drawn.lock();
    let drawn = drawn.get(&env.identity.pid)?;
    drawn.current.get(&oid.or(drawn.latest).filter(|oid| env.catalog.by_oid(*oid).is_some())?).copied()
}

fn serial_sequence(env: &Env, table: &str, column: &str) -> Result<Option<String>> {
    let name = dialect::parse_name(table)?;
    let table = env.catalog.relation(&name).ok_or_else(|| env.catalog.missing(&name))?;
    let place = table.column(column)?.slot().map(|slot| (table.oid(), slot));
    let is_owned =
        |entry: &&Arc<Topic>| place.is_some() && entry.schema.sequence.as_ref().is_some_and(|it| it.owner == place);
    let full_name = |entry: &Arc<Topic>| {
        format!("{}.{}", quote_ident(env.catalog.namespace_of(entry).name), quote_ident(&entry.name))
    };
    Ok(env.catalog.entries().find(is_owned).map(full_name))
}

pub fn functions(env: &Env, library: &mut Library) {
    fn with<T>(env: &Arc<Env>, body: fn(&Env, &Call<'_>) -> Result<T>) -> impl Fn(&Call<'_>) -> Result<T> + use<T> {
        let env = env.clone();
        move |call| body(&env, call)
    }
    fn undefined(what: &str) -> Error {
        SqlState::WRONG_STATE.error(format!("{what} is not yet defined in this session"))
    }
    let env = &Arc::new(env.clone());
    let next = with(env, |env, call| {
        Ok(run_to_end(env, "nextval", env.database.sequences.next(env, call.int(0)? as Oid, 1))?[0])
    });
    library.add("volatile nextval(regclass) -> int8", next);
    let set = with(env, |env, call| {
        run_to_end(env, "setval", env.database.sequences.set(env, call.int(0)? as Oid, call.int(1)?, call.bool(2)?))
    });
    library.add("volatile setval(regclass, int8, bool = true) -> int8", set);
    let of_one = with(env, |env, call| {
        let entry = find(env, call.int(0)? as Oid)?.0;
        require(env, entry.oid(), Privileges::USAGE | Privileges::SELECT)?;
        current(env, Some(entry.oid())).ok_or_else(|| undefined(&format!("currval of sequence \"{}\"", entry.name)))
    });
    library.add("volatile currval(regclass) -> int8", of_one);
    library
        .add("volatile lastval() -> int8", with(env, |env, _| current(env, None).ok_or_else(|| undefined("lastval"))));
    let serial = with(env, |env, call| serial_sequence(env, call.text(0)?, call.text(1)?));
    library.add("pg_get_serial_sequence(text, text) -> text", serial);
}
