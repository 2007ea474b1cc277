//! Calls between nodes. A call to the node itself skips the network, and is otherwise the same.
//!
//! Every request and answer carries the version of its sender's metadata, and most are acted on only once the receiver
//! has that version too. So no node acts on an older picture of the cluster than whoever asked it, and what one node
//! has learned from another is never undone by a stale leader.

#[doc(hidden)]
pub mod fuzzing;
mod message;
mod route;
mod serve;
pub mod tcp;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, Either, join_all, select};
use serde::de::DeserializeOwned;

pub use message::is_refusal;
use message::{Envelope, decode, encode};
pub(crate) use message::{Op, Request};
pub(crate) use route::{Attempt, Retries};
pub use serve::Extension;

use crate::{Engine, Error, FOREVER, Micros, NodeId, Result, SECOND};

/// A call that takes longer, with a microsecond more for every ten bytes, counts as lost.
const CALL_WAIT: Micros = 3 * SECOND;

/// Heartbeats and Raft do not queue behind rows, nor replication behind the rows of queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Control,
    Bulk,
    Query,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The request did not arrive, and never will.
    NotSent(String),
    /// It may arrive, now or later.
    Lost(String),
}

/// Carries a request to [`Engine::answer`] on the node at an address, and the answer back.
///
/// Requests may be lost, late, out of order or repeated. But one that was answered with a [refusal](is_refusal) is
/// not delivered again: the caller may tell its client that nothing was stored.
pub trait Network: Send + Sync {
    /// Sends at once, whether or not the future is polled.
    fn call(&self, address: &str, lane: Lane, request: Bytes) -> BoxFuture<'static, Result<Bytes, Failure>>;
}

impl Engine {
    fn envelope<T>(&self, body: T) -> Envelope<T> {
        Envelope { cluster_id: self.cluster_id(), from: self.id(), version: self.metadata_version(), body }
    }

    /// Sends at once. [`Request`] says what `T` is for each.
    pub(crate) fn call<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: NodeId,
        request: Request,
    ) -> impl Future<Output = Result<T>> + Send + use<T> {
        let answer = if node == self.id() { self.serve(node, request) } else { self.send(node, &request) };
        async { decode(&answer.await?).map_err(Error::in_doubt) }
    }

    fn send(self: &Arc<Self>, node: NodeId, request: &Request) -> BoxFuture<'static, Result<Bytes>> {
        let Some(address) = self.address_of(node) else {
            return Box::pin(std::future::ready(Err(Error::unavailable(format!("node {node} is not known")))));
        };
        let (engine, bytes, is_ordered) = (self.clone(), encode(&self.envelope(request)), request.orders_caller());
        let wait = match request {
            Request::Extension(_) | Request::Query(_) => FOREVER,
            _ => CALL_WAIT + bytes.len() as Micros / 10,
        };
        let answer = self.options.network.call(&address, request.lane(), bytes);
        Box::pin(async move {
            let unreachable = |cause: &str| {
                engine.note_vain_call(node, &address);
                Error::unavailable(format!("node {node} cannot be reached: {cause}"))
            };
            let bytes = match engine.runtime.within(wait, answer).await {
                Some(Ok(bytes)) => bytes,
                Some(Err(Failure::NotSent(cause))) => return Err(unreachable(&cause)),
                Some(Err(Failure::Lost(cause))) => return Err(unreachable(&cause).in_doubt()),
                None => return Err(unreachable("it does not answer").in_doubt()),
            };
            let answer: Envelope<Result<Bytes>> = decode(&bytes).map_err(Error::in_doubt)?;
            if let Some(theirs) = engine.foreign_cluster(&answer) {
                engine.note_foreign_controller(node, theirs);
                return Err(unreachable("another cluster answers at its address"));
            }
            if answer.from != node {
                let error = unreachable(&format!("node {} answers at its address", answer.from));
                return Err(if is_refusal(&bytes) { error } else { error.in_doubt() });
            }
            if engine.want(answer.version) && is_ordered && answer.body.is_ok() {
                engine.reach(answer.version).await.map_err(Error::in_doubt)?;
            }
            answer.body
        })
    }

    fn foreign_cluster<T>(&self, envelope: &Envelope<T>) -> Option<u64> {
        envelope.cluster_id.filter(|theirs| self.cluster_id().is_some_and(|ours| ours != *theirs))
    }

    /// One stray node must not stop this one, so it takes half of the controllers.
    fn note_foreign_controller(&self, node: NodeId, theirs: u64) {
        let (mut foreign, controllers) = (self.foreign_controllers.lock(), &self.options.controllers);
        foreign.extend(Some(node).filter(|node| controllers.contains_key(node)));
        if !self.has_joined() && foreign.len() * 2 >= controllers.len() {
            let (directory, ours) = (self.options.directory.display(), self.cluster_id().unwrap_or_default());
            self.give_up(Error::Refused(format!(
                "{directory} belongs to cluster {ours:016x}, and the controllers to another cluster, {theirs:016x}"
            )));
        }
    }

    /// Stops waiting when the node is found down.
    pub(crate) async fn call_while_alive<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: NodeId,
        request: Request,
    ) -> Result<T> {
        let mut changes = self.watch_metadata();
        let is_down = async { drop(changes.wait_for(|metadata| !metadata.is_alive(node)).await) };
        match select(std::pin::pin!(self.call(node, request)), std::pin::pin!(is_down)).await {
            Either::Left((answer, _)) => answer,
            Either::Right(_) => Err(Error::unavailable(format!("node {node} is down")).in_doubt()),
        }
    }

    /// The answer of each node that is alive, this one included.
    pub(crate) async fn ask_all<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: Request,
        wait: Micros,
    ) -> Vec<(NodeId, Result<T>)> {
        let ask = async |node: NodeId| {
            let answer = match node == self.id() {
                true => self.runtime.within(wait, self.call(node, request.clone())).await,
                false => self.runtime.within(wait, self.call_while_alive(node, request.clone())).await,
            };
            (node, answer.unwrap_or_else(|| Err(Error::unavailable(format!("node {node} does not answer")))))
        };
        let others: Vec<NodeId> = self.metadata().alive().filter(|node| *node != self.id()).collect();
        join_all(others.into_iter().chain([self.id()]).map(ask)).await
    }

    /// Has one node's [`Extension`] answer `question`. It waits until the node is found down or the connection breaks.
    pub async fn ask_extension(self: &Arc<Self>, node: NodeId, lane: Lane, question: Bytes) -> Result<Bytes> {
        let request = if lane == Lane::Control { Request::Extension(question) } else { Request::Query(question) };
        self.call_while_alive(node, request).await.map_err(Error::before_decision)
    }

    /// Has the [`Extension`] of each node that is alive answer `question`.
    pub async fn ask_extensions(self: &Arc<Self>, question: Bytes) -> Vec<(NodeId, Result<Bytes>)> {
        let answers = self.ask_all(Request::Extension(question), FOREVER).await.into_iter();
        answers.map(|(node, answer)| (node, answer.map_err(Error::before_decision))).collect()
    }
}
