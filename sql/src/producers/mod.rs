//! Named producers. Their state is rows of an internal table, so it commits with their writes, and is replicated and
//! recovered like them.
//!
//! A name's *head* row has its epoch, next sequence and owner: the role that first took it. `SET producer` raises the epoch. A transaction under a name
//! locks the head only as it commits, and fails if the epoch has moved. So a new holder never waits for an idle one, and
//! the old one's open transaction can no longer commit. It is also aborted, to free its locks and let readers past.
//!
//! Five more rows hold the *receipts* of the last five statements, from which a repeat is answered.

mod receipt;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use millrace_engine::FOREVER;
use millrace_engine::table::Mode;
use millrace_engine::txn::{Acks, Patience, Writer};
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;
pub use receipt::{Digest, MAX_UNASKED_ROWS, Receipt};
pub use stored::list;
use stored::{Head, RECEIPTS, Stored};

use crate::access::denied;
use crate::catalog::Oid;
use crate::dialect::Privileges;
use crate::peers::Question;
use crate::query::Env;
use crate::write::Writes;

const MAX_NAME_BYTES: usize = 255;
const MAX_TRIES: u32 = 5;

/// A session's hold on a name.
pub struct Named {
    pub name: String,
    epoch: i64,
    writer: Arc<Writer>,
    is_fenced: AtomicBool,
}

/// The names that this node's sessions hold, by pid.
#[derive(Default)]
pub struct Producers(Mutex<HashMap<i32, Arc<Named>>>);

impl Producers {
    pub fn forget(&self, pid: i32) {
        self.0.lock().remove(&pid);
    }

    pub async fn fence(&self, name: &str, epoch: i64) {
        let older: Vec<_> =
            self.0.lock().values().filter(|held| held.name == name && held.epoch < epoch).cloned().collect();
        let fence = async |held: &Arc<Named>| {
            held.is_fenced.store(true, Ordering::SeqCst);
            held.writer.abort().await;
        };
        join_all(older.iter().map(fence)).await;
    }
}

fn require_owner(env: &Env, name: &str, owner: Oid) -> Result<()> {
    let refusal = || denied(format!("must be owner of producer \"{name}\""));
    env.catalog.inherits(env.catalog.role, owner).then_some(()).ok_or_else(refusal)
}

/// Gives a name another owner, as part of the transaction. The new epoch fences whoever holds it.
pub async fn give(env: &Env, writes: &mut Writes, name: &str, owner: Oid) -> Result<()> {
    let missing = || SqlState::UNDEFINED_OBJECT.error(format!("producer \"{name}\" does not exist"));
    let stored = Stored::open(env, name).map_err(|_| missing())?;
    let old = stored.lock_head(env, writes, Mode::Update, env.settings.lock_patience).await?;
    if old.epoch == 0 {
        return Err(missing());
    }
    require_owner(env, name, old.owner)?;
    stored.put_head(writes, Head { epoch: old.epoch + 1, owner, ..old });
    Ok(())
}

impl Named {
    /// Takes the name in a transaction of its own. `writer` is the session's.
    pub async fn take(env: &Env, name: &str, writer: Arc<Writer>) -> Result<Arc<Self>> {
        if name.len() > MAX_NAME_BYTES {
            return Err(
                SqlState::INVALID_PARAMETER_VALUE.error(format!("a producer's name is at most {MAX_NAME_BYTES} bytes"))
            );
        }
        let (catalog, writes) = (&env.catalog, Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE);
        if !catalog.is_superuser(catalog.role) && !catalog.topics().any(|topic| catalog.has_any(topic, writes)) {
            return Err(denied("permission denied to name a producer").with_detail("The role may write to no topic."));
        }
        let (database, stored) = (&env.database, Stored::create(env, name).await?);
        let raise = async || {
            let mut writes =
                Writes::new(database.engine.writer(0), database.engine.runtime.wall(), env.settings.patience);
            let old = stored.lock_head(env, &mut writes, Mode::Upsert, Patience::Wait(FOREVER)).await?;
            // The name of a role that has been dropped is free.
            let owner = catalog.role(old.owner).map_or(catalog.role, |owner| owner.oid);
            require_owner(env, name, owner)?;
            let head = Head { epoch: old.epoch + 1, owner, ..old };
            stored.put_head(&mut writes, head);
            // If this is dropped, at worst an epoch goes unused.
            writes.commit(Vec::new(), Acks::All).await.map(|_| head.epoch)
        };
        let mut tries = 1;
        let epoch = loop {
            match raise().await {
                Err(error)
                    if tries < MAX_TRIES
                        && [SqlState::SERIALIZATION_FAILURE, SqlState::OUTCOME_UNKNOWN].contains(&error.state) =>
                {
                    tries += 1
                }
                epoch => break epoch?,
            }
        };
        let named = Arc::new(Self { name: name.to_owned(), epoch, writer, is_fenced: AtomicBool::new(false) });
        database.producers.0.lock().insert(env.identity.pid, named.clone());
        // A node that does not answer is about to be found down, which ends its transactions.
        drop(database.ask_peers(Question::Fence(name.to_owned(), epoch)).await);
        Ok(named)
    }

    fn fenced(&self) -> Error {
        self.is_fenced.store(true, Ordering::SeqCst);
        let error =
            SqlState::WRONG_STATE.error(format!("producer \"{}\" has been taken over by another session", self.name));
        error.with_hint("Stop, or take the name back with SET producer.")
    }

    pub fn check(&self) -> Result<()> {
        if self.is_fenced.load(Ordering::SeqCst) { Err(self.fenced()) } else { Ok(()) }
    }

    fn check_head(&self, head: Head) -> Result<Head> {
        if head.epoch == self.epoch { Ok(head) } else { Err(self.fenced()) }
    }

    /// A transaction that was aborted for its producer's sake must not look worth another try.
    pub fn explain(&self, error: Error) -> Error {
        self.check().err().filter(|_| error.state == SqlState::SERIALIZATION_FAILURE).unwrap_or(error)
    }
}

/// What a transaction has done under a name.
#[derive(Clone)]
pub struct Produced {
    pub producer: Arc<Named>,
    /// The name's next sequence when the transaction first used one.
    first_sequence: Option<i64>,
    /// Of its last statements that had one.
    receipts: Vec<Arc<Receipt>>,
    /// How many of its statements that write have not shown a sequence.
    pub unsequenced: usize,
    /// A sequence that it has repeated.
    repeated: Option<i64>,
}

impl Produced {
    pub fn new(producer: Arc<Named>) -> Self {
        Self { producer, first_sequence: None, receipts: Vec::new(), unsequenced: 0, repeated: None }
    }

    /// None until it has used one.
    pub fn next_sequence(&self) -> Option<i64> {
        self.receipts.last().map(|last| last.sequence + 1)
    }

    /// Checks a statement's sequence. If the statement is a repeat that can be answered, returns its receipt.
    pub async fn admit(
        &mut self,
        env: &Env,
        writes: &mut Writes,
        sequence: i64,
        is_autocommit: bool,
    ) -> Result<Option<Receipt>> {
        self.unsequenced -= 1;
        let name = &self.producer.name;
        let (next, receipt) = match self.next_sequence() {
            Some(next) => (next, None),
            None => {
                let (head, receipt) = Stored::open(env, name)?.read(env, writes, sequence).await?;
                (*self.first_sequence.insert(self.producer.check_head(head)?.next_sequence), receipt)
            }
        };
        if sequence > next || sequence < 0 {
            let message = format!("sequence {sequence} of producer \"{name}\" is out of turn: the next is {next}");
            return Err(SqlState::INVALID_PARAMETER_VALUE.error(message));
        }
        match receipt.filter(|receipt| is_autocommit && receipt.sequence == sequence) {
            None if sequence < next => Err(self.reused(sequence).with_detail(format!("The next is {next}."))),
            receipt => Ok(receipt.inspect(|_| self.repeated = Some(sequence))),
        }
    }

    pub fn reused(&self, sequence: i64) -> Error {
        let error = SqlState::UNIQUE_VIOLATION
            .error(format!("sequence {sequence} of producer \"{}\" has been used", self.producer.name));
        error.with_hint("Only one of the last five statements can be repeated, with the same rows and in autocommit.")
    }

    pub fn add(&mut self, receipt: Receipt) {
        if self.receipts.len() == RECEIPTS {
            self.receipts.remove(0);
        }
        self.receipts.push(Arc::new(receipt));
    }

    /// Just before the commit: locks the name, and adds its new state to the transaction.
    pub async fn record(&self, env: &Env, writes: &mut Writes) -> Result<()> {
        match (self.repeated, self.unsequenced) {
            (Some(sequence), 1..) => {
                return Err(self.reused(sequence).with_detail("The writes beside it would be made twice."));
            }
            (_, 0) if self.receipts.is_empty() => return Ok(()),
            _ => {}
        }
        self.producer.check()?;
        let stored = Stored::open(env, &self.producer.name)?;
        // Whoever has the lock is committing, so this wait is as short as a leader's.
        let head = stored.lock_head(env, writes, Mode::Update, Patience::Wait(FOREVER)).await?;
        self.producer.check_head(head)?;
        let Some(last) = self.receipts.last() else { return Ok(()) };
        if Some(head.next_sequence) != self.first_sequence {
            return Err(
                SqlState::SERIALIZATION_FAILURE.error("an earlier statement of this producer has committed meanwhile")
            );
        }
        stored.put_head(writes, Head { next_sequence: last.sequence + 1, ..head });
        self.receipts.iter().for_each(|receipt| stored.put_receipt(writes, receipt));
        Ok(())
    }
}
