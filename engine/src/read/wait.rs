//! Waiting for new rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;

use crate::rpc::Request;
use crate::{Engine, LogId, MILLISECOND, NodeId, Position, SECOND};

impl Engine {
    /// Returns when a log may have more than its view [saw](super::View::seen), or the metadata has changed. It may
    /// also return for no reason.
    pub async fn wait_for_rows(self: &Arc<Self>, seen: &[(LogId, Position)]) {
        let mut changes = self.watch_metadata();
        let (metadata, mut by_leader) = (changes.borrow().clone(), BTreeMap::<NodeId, Vec<_>>::new());
        for (log, position) in seen {
            let leader = metadata.partition(*log).and_then(|partition| partition.leader);
            by_leader.entry(leader.unwrap_or(self.id())).or_default().push((*log, *position));
        }
        let ask = |(leader, logs)| {
            let answer = self.call::<()>(leader, Request::Await(logs));
            async move {
                if answer.await.is_err() {
                    self.runtime.sleep(50 * MILLISECOND).await;
                }
            }
            .boxed()
        };
        select_all(by_leader.into_iter().map(ask).chain([changes.changed().map(drop).boxed()])).await;
    }

    pub(crate) async fn await_locally(&self, seen: &[(LogId, Position)]) {
        let logs: Vec<_> = seen.iter().filter_map(|(id, position)| Some((self.store.find(*id)?, *position))).collect();
        let signals: BTreeMap<_, _> = logs.iter().map(|(log, _)| (log.id.topic, &log.changed)).collect();
        let mut signals: Vec<_> = signals.into_values().map(|signal| signal.subscribe()).collect();
        let more = async {
            while logs.iter().all(|(log, seen)| log.tail.lock().published.next_position <= *seen) {
                let never = std::future::pending().boxed();
                select_all(signals.iter_mut().map(|signal| signal.changed().boxed()).chain([never])).await.0.ok();
            }
        };
        self.runtime.within(SECOND, more).await;
    }
}
