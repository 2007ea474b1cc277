//! Answering calls. Whatever can be done without waiting is done before the future is returned, so requests take
//! effect in the order in which they arrive.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use serde::Serialize;

use super::{CALL_WAIT, Envelope, Op, Request, decode, encode};
use crate::controller::Event;
use crate::{Engine, Epoch, Error, LogId, NodeId, Result};

pub(super) type Answer = BoxFuture<'static, Result<Bytes>>;

/// Answers what the layer above the engine asks of other nodes.
pub type Extension = Box<dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

fn now<T: Serialize>(result: Result<T>) -> Answer {
    Box::pin(std::future::ready(result.map(|value| encode(&value))))
}

fn later<T: Serialize>(work: impl Future<Output = Result<T>> + Send + 'static) -> Answer {
    Box::pin(async { work.await.map(|value| encode(&value)) })
}

/// Goes on from a first step that did not wait.
fn then<A: Send + 'static, T: Serialize, F>(first: Result<A>, rest: impl FnOnce(A) -> F + Send + 'static) -> Answer
where
    F: Future<Output = Result<T>> + Send,
{
    later(async { rest(first?).await })
}

impl Engine {
    /// Answers a request from the [`Network`](super::Network).
    pub fn answer(self: &Arc<Self>, request: &[u8]) -> BoxFuture<'static, Bytes> {
        let engine = self.clone();
        let answer = match decode::<Envelope<Request>>(request) {
            Err(error) => now::<()>(Err(error)),
            Ok(request) if self.foreign_cluster(&request).is_some() => {
                now::<()>(Err(Error::Refused("this node is of another cluster".into())))
            }
            Ok(request) if self.is_mistaken_for_member(request.from, request.cluster_id) => {
                now::<()>(Err(Error::unavailable(format!("node {} has not met its cluster", self.id()))))
            }
            Ok(Envelope { from, version, body, .. }) if self.want(version) && body.orders_receiver() => {
                let engine = self.clone();
                Box::pin(async move {
                    engine.reach(version).await?;
                    engine.serve(from, body).await
                })
            }
            Ok(Envelope { from, body, .. }) => self.serve(from, body),
        };
        Box::pin(async move {
            let result = answer.await;
            encode(&engine.envelope(result))
        })
    }

    pub(super) fn serve(self: &Arc<Self>, from: NodeId, request: Request) -> Answer {
        let (engine, starting) = (self.clone(), || Error::unavailable(format!("node {} is starting", self.id())));
        match request {
            Request::Raft(message) => now(self.tell_member(Event::Message(message))),
            Request::Standing => now(self.account()),
            Request::Snapshot => later(self.ask_member(Event::Snapshot)),
            Request::Propose(id, proposal) => {
                later(self.ask_member(move |answer| Event::Propose(id, proposal, answer)))
            }
            Request::ReadIndex => later(self.ask_member(Event::Read)),
            Request::Metadata(version) => {
                let metadata = Some(self.metadata()).filter(|metadata| metadata.version >= version);
                let json = metadata.map(|metadata| serde_json::to_vec(&metadata).expect("plain data serializes"));
                now(json.map(Bytes::from).ok_or_else(|| Error::unavailable("this controller is behind")))
            }
            Request::Heartbeat(run) => now(Ok(self.hear_heartbeat(from, run))),
            Request::Ping => now(Ok(())),
            Request::Lead(log, epoch, op) if from == self.id() => self.serve_as_leader(from, log, epoch, &op),
            // A log can stall for any time, and its callers do not say when they give up.
            Request::Lead(log, epoch, op) => {
                let answer = self.serve_as_leader(from, log, epoch, &op);
                Box::pin(async move {
                    engine.runtime.within(CALL_WAIT, answer).await.unwrap_or_else(|| Err(engine.stalled(log)))
                })
            }
            Request::Replicate(incarnation, parts) => later(self.follow(incarnation, parts)),
            Request::Scan(scan) => later(async move { engine.scan_aside(scan).await }),
            Request::Find(find) => later(async move { engine.find_here(&find).await }),
            Request::Horizon(log) => later(async move { engine.horizon_here(log).await }),
            Request::Await(logs) => later(async move { engine.await_locally(&logs).map(Ok).await }),
            Request::Arrivals => now(Ok(self.arrivals.list())),
            Request::Readers(version) => now(Ok(self.holds.older_than(version))),
            Request::Holds => now(Ok(self.holds.named())),
            // Until it has joined, the transactions of its last run may still be decided.
            Request::OpenTransactions if !self.has_joined() => now::<()>(Err(starting())),
            Request::OpenTransactions => now(Ok(self.owner.open_transactions())),
            Request::Members(group) => now(Ok(self.report(group))),
            Request::Resolve => later(async move { engine.resolve_abandoned().await }),
            Request::Bar(topics, length) => {
                self.owner.bar(&topics, self.runtime.steady().saturating_add(length));
                now(Ok(()))
            }
            Request::Extension(question) | Request::Query(question) => match self.extension.get() {
                Some(extension) => later(extension(question)),
                None => now::<()>(Err(starting())),
            },
        }
    }

    fn serve_as_leader(self: &Arc<Self>, from: NodeId, log: LogId, epoch: Epoch, op: &Op) -> Answer {
        let engine = self.clone();
        match op {
            Op::Append(append) if from != self.id() && append.entry.verify().is_err() => {
                now::<()>(Err(Error::unavailable("a batch was damaged on its way")))
            }
            Op::Append(append) => then(self.append_batch(epoch, append), async |(placed, published)| match published {
                Some(published) => published.wait().await.map(|()| placed),
                None => Ok(placed),
            }),
            Op::Mark(outcomes) => then(self.append_markers(log, epoch, outcomes), |published| published.wait()),
            Op::End(txn, outcome) => now(self.append_markers(log, epoch, &[(*txn, outcome.clone())]).map(drop)),
            Op::Lock(lock) => later(engine.lock_here(log, epoch, lock.clone())),
            &Op::AwaitRelease(blocker, length) => {
                later(async move { engine.await_release(log, epoch, blocker, length).await })
            }
            Op::Undo(txn, numbers) => now(self.lead(log, epoch, |_, tail| {
                self.locks(log, tail, epoch, *txn, None).map(|locks| locks.undo(*txn, numbers.clone()))
            })),
            Op::Report(report, wait) => later(engine.hear_agent(from, log, epoch, report.clone(), *wait)),
            Op::Owners => later(engine.owners_here(log, epoch)),
            Op::Roll => then(self.roll(log, epoch), |published| published.wait()),
            &Op::Look(look) => later(async move { engine.look(from, log, epoch, look).await }),
            Op::Decide(decide) => {
                then(self.decide(epoch, decide), async |(commit, published)| published.wait().await.map(|()| commit))
            }
            Op::Cut { topics, waits } => {
                let (topics, waits) = (topics.clone(), *waits);
                later(async move { engine.cut(epoch, topics.as_deref(), waits).await })
            }
            Op::Marked => later(async move { engine.until_marked(epoch).await }),
        }
    }
}
