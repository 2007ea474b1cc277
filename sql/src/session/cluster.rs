//! Running the statements about the cluster. They take effect at once, so no transaction can hold them.

use std::sync::Arc;

use millrace_engine::controller::{Order, Replication};
use millrace_engine::{Error as EngineError, NodeId};
use millrace_types::{Result, SqlState, parse_bool};

use super::client::Link;
use super::{Session, Severity, TransactionStatus};
use crate::access::denied;
use crate::catalog::{INTERNAL, options};
use crate::dialect::{ClusterCommand, NodeAction, TopicOption};
use crate::error::ToSql;
use crate::query::Env;
use crate::sink;
use crate::units::parse_bytes;

fn rate(given: &[TopicOption]) -> Result<Option<u64>> {
    options::check_distinct(given)?;
    if let Some((name, _)) = given.iter().find(|(name, _)| name != "rate") {
        return Err(options::unrecognized(name));
    }
    let value = given.first().and_then(|(_, value)| value.as_deref());
    options::parsed("rate", value, "the bytes of one second, such as '50MB'", |text| {
        parse_bytes(text).filter(|bytes| *bytes > 0)
    })
}

fn is_controller(given: &[TopicOption]) -> Result<bool> {
    options::check_distinct(given)?;
    if let Some((name, _)) = given.iter().find(|(name, _)| name != "controller") {
        return Err(options::unrecognized(name));
    }
    let value = given.first().and_then(|(_, value)| value.as_deref());
    let flag = options::parsed("controller", value, "true or false", parse_bool)?;
    flag.ok_or_else(|| SqlState::INVALID_PARAMETER_VALUE.error("controller must be set to true or false"))
}

fn check_exists(env: &Env, node: NodeId) -> Result<()> {
    match env.database.engine.metadata().nodes.contains_key(&node) {
        true => Ok(()),
        false => Err(SqlState::UNDEFINED_OBJECT.error(format!("node {node} does not exist"))),
    }
}

/// The controllers refuse what the state of the cluster does not allow.
fn refusal(error: EngineError, hint: &str) -> Result<()> {
    match error {
        EngineError::Refused(why) => Err(SqlState::WRONG_STATE.error(why).with_hint(hint)),
        other => Err(other).sql(),
    }
}

/// Gives Millrace's own tables a replica for each controller, up to three. One that has more keeps those that fit on
/// the nodes that take replicas, less one that is `leaving`.
async fn fit_own_tables(env: &Env, leaving: Option<NodeId>) -> Result<()> {
    let committed = env.database.committed()?;
    let metadata = &committed.metadata;
    let controllers = metadata.cluster.as_ref().map_or(1, |cluster| cluster.members().count());
    let least = options::default_replicas(controllers.min(metadata.open_nodes())).max(1);
    let left = metadata.nodes.iter().filter(|(id, node)| !node.is_draining && Some(**id) != leaving).count() as u32;
    for table in committed.topics().filter(|topic| topic.name.starts_with(INTERNAL) && topic.config.partitions > 0) {
        let replicas = table.config.replication.replicas;
        let wanted = replicas.min(left).max(least);
        if wanted != replicas {
            sink::amend(env, table, |stored, _| stored.config.replication = Replication::of(wanted)).await?;
        }
    }
    Ok(())
}

async fn run(env: &Env, command: &ClusterCommand) -> Result<()> {
    let (engine, patience) = (&env.database.engine, env.settings.patience);
    // A node that has only just joined may not be known here yet.
    engine.get_informed(patience).await.sql()?;
    let order = async |order, hint| engine.order_moves(order, patience).await.or_else(|error| refusal(error, hint));
    match command {
        ClusterCommand::Rebalance(given) => {
            let rate = rate(given)?;
            fit_own_tables(env, None).await?;
            engine.order_moves(Order::Rebalance { rate }, patience).await.sql()
        }
        &ClusterCommand::AlterNode(node, ref action) => {
            check_exists(env, node)?;
            match action {
                NodeAction::Drain(given) => {
                    let rate = rate(given)?;
                    fit_own_tables(env, Some(node)).await?;
                    let hint = "Add a node first, or lower replicas. Those of sys tables follow the controllers.";
                    order(Order::Drain { node, rate }, hint).await
                }
                NodeAction::Set(given) => {
                    let is_wanted = is_controller(given)?;
                    engine.set_controller(node, is_wanted, patience).await.or_else(|error| {
                        refusal(error, "sys.controllers lists the controllers, and the change under way.")
                    })?;
                    if is_wanted && let Err(error) = fit_own_tables(env, None).await {
                        let message = format!("Millrace's own tables get no more replicas until a REBALANCE: {error}");
                        env.notices.push(Severity::Warning, error.state.error(message));
                    }
                    Ok(())
                }
                NodeAction::Resume => order(Order::Resume(node), "sys.nodes lists the nodes.").await,
            }
        }
        &ClusterCommand::DropNode { node, if_exists } => match check_exists(env, node) {
            Ok(()) => {
                order(Order::Drop(node), "Only a broker can be dropped, once ALTER NODE … DRAIN has emptied it.").await
            }
            Err(error) if if_exists => {
                env.notices.push(Severity::Notice, SqlState::SUCCESS.error(format!("{error}, skipping")));
                Ok(())
            }
            Err(error) => Err(error),
        },
    }
}

impl Session {
    pub(super) async fn cluster_command(
        &mut self,
        command: &ClusterCommand,
        link: &mut Link<'_>,
    ) -> Result<&'static str> {
        let (env, tag) = (self.env(Arc::default())?, command.tag());
        if !env.catalog.is_superuser(env.catalog.role) {
            return Err(denied(format!("must be superuser to do {tag}")));
        }
        self.check_writable(tag)?;
        if self.status() != TransactionStatus::Idle || self.txn().is_script || self.txn().has_queried {
            return Err(SqlState::ACTIVE_TRANSACTION.error(format!("{tag} cannot run inside a transaction block")));
        }
        let (result, engine) = (link.wait(Box::pin(run(&env, command))).await, &env.database.engine);
        match command {
            // A node that has dropped itself is stopping, which ends its sessions.
            ClusterCommand::DropNode { node, .. } if *node == engine.id() && check_exists(&env, *node).is_err() => {
                Ok(tag)
            }
            _ => result.map(|()| tag),
        }
    }
}
