//! An operator who changes the controllers in the midst of the faults, and the nodes' lists of them now and then.

use super::*;

/// The runs that ended with other controllers than they began with.
pub static CHANGED: AtomicU64 = AtomicU64::new(0);

impl Run {
    pub(super) fn count_changed_controllers(&self) {
        let is_same = self.world.engine(1).controller_ids().into_iter().eq(1..=self.world.controllers);
        CHANGED.fetch_add(u64::from(!is_same), Ordering::Relaxed);
    }

    /// The nodes that may come and go in this run. Where a disk may be lost, three controllers must stay.
    pub(super) fn movable_controllers(&self, may_lose_disk: bool) -> Vec<NodeId> {
        let (executor, mut nodes) = (&self.world.executor, self.world.nodes());
        if executor.chance(0.5) || may_lose_disk && self.world.controllers < 3 {
            return Vec::new();
        }
        if may_lose_disk {
            (0..3).for_each(|gone| _ = nodes.remove(executor.below(self.world.controllers as usize - gone)));
        }
        nodes
    }

    pub(super) fn change_controllers(self: &Arc<Self>, movable: &[NodeId]) {
        let (world, executor, nodes) = (&self.world, &self.world.executor, self.world.nodes());
        let Some(cluster) = world.metadata().cluster.clone().filter(|_| !movable.is_empty()) else { return };
        let (node, at) = (movable[executor.below(movable.len())], nodes[executor.below(nodes.len())]);
        if executor.chance(0.3) && cluster.controllers.contains(&at) {
            world.give_controllers(at, &cluster.controllers);
        }
        let Some(running) = world.running(at) else { return };
        // A node that is halfway may be turned back.
        let is_wanted = cluster.stage_of(node).map_or(!cluster.controllers.contains(&node), |_| executor.chance(0.5));
        let (run, delay) = (self.clone(), executor.some_time(2 * SECOND));
        running.engine.runtime.clone().spawn(Box::pin(async move {
            run.world.sleep(delay).await;
            let result = running.engine.set_controller(node, is_wanted, 2 * SECOND).await;
            run.trace(|| format!("controller = {is_wanted} for node {node}, of {:?}: {result:?}", cluster.controllers));
        }));
    }
}
