//! A network that cuts, loses, delays and repeats messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use millrace_engine::rpc::{Failure, Lane, Network, is_refusal};
use millrace_engine::{Engine, MILLISECOND, NodeId, Runtime, SECOND};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::executor::{Executor, Process};

/// The odds for each message.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub lost: f64,
    pub late: f64,
    pub repeated: f64,
}

pub struct Wires {
    executor: Arc<Executor>,
    process: Arc<Process>,
    pub listening: Mutex<BTreeMap<String, Arc<Engine>>>,
    /// Nothing gets from the first to the second.
    pub cuts: Mutex<BTreeSet<(NodeId, NodeId)>>,
    pub weather: Mutex<Weather>,
}

/// One node's end of the wires.
pub struct Port(pub Arc<Wires>, pub NodeId);

impl Wires {
    pub fn new(executor: &Arc<Executor>) -> Arc<Self> {
        let (listening, cuts, weather) = Default::default();
        Arc::new(Self { executor: executor.clone(), process: executor.process(), listening, cuts, weather })
    }

    /// Says whether a message gets there. One that meets a cut may wait for it to heal, as in TCP.
    async fn travel(&self, from: NodeId, to: NodeId) -> bool {
        let (executor, weather) = (&self.executor, *self.weather.lock());
        let longest = if executor.chance(weather.late) { 4 * SECOND } else { 2 * MILLISECOND };
        executor.sleep(executor.some_time(longest)).await;
        while self.cuts.lock().contains(&(from, to)) {
            if executor.chance(0.4) {
                return false;
            }
            executor.sleep(500 * MILLISECOND).await;
        }
        !executor.chance(weather.lost)
    }

    async fn deliver(&self, address: &str, request: Bytes) -> Option<Bytes> {
        let (engine, (sender, answer)) = (self.listening.lock().get(address)?.clone(), oneshot::channel());
        engine.runtime.clone().spawn(Box::pin(async move { drop(sender.send(engine.answer(&request).await)) }));
        answer.await.ok()
    }

    async fn carry(self: Arc<Self>, from: NodeId, address: String, request: Bytes) -> Result<Bytes, Failure> {
        let Some(to) = self.listening.lock().get(&address).map(|engine| engine.id()) else {
            self.executor.sleep(MILLISECOND).await;
            return Err(Failure::NotSent("refused".into()));
        };
        let answer = if self.travel(from, to).await { self.deliver(&address, request.clone()).await } else { None };
        let answer = match answer {
            Some(answer) if self.travel(to, from).await => Some(answer),
            _ => None,
        };
        let repeated = self.weather.lock().repeated;
        if self.executor.chance(repeated) && !answer.as_deref().is_some_and(is_refusal) {
            let (wires, later) = (self.clone(), self.executor.sleep(self.executor.some_time(4 * SECOND)));
            self.process.spawn(Box::pin(later.then(|()| async move { drop(wires.deliver(&address, request).await) })));
        }
        if answer.is_none() {
            self.executor.sleep(self.executor.some_time(8 * SECOND)).await;
        }
        answer.ok_or(Failure::Lost("reset".into()))
    }
}

impl Network for Port {
    fn call(&self, address: &str, _: Lane, request: Bytes) -> BoxFuture<'static, Result<Bytes, Failure>> {
        let (sender, answer) = oneshot::channel();
        let carried = self.0.clone().carry(self.1, address.to_owned(), request);
        self.0.process.spawn(Box::pin(carried.map(|result| drop(sender.send(result)))));
        Box::pin(answer.map(|answer| answer.unwrap_or(Err(Failure::Lost("gone".into())))))
    }
}
