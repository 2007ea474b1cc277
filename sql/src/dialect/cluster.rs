//! Statements about the cluster: `REBALANCE`, `ALTER NODE` and `DROP NODE`.

use datafusion::sql::sqlparser::tokenizer::Token;
use millrace_engine::NodeId;
use millrace_types::Result;

use super::TopicOption;
use super::parser::Parser;

#[derive(Clone, Debug)]
pub enum ClusterCommand {
    Rebalance(Vec<TopicOption>),
    AlterNode(NodeId, NodeAction),
    DropNode { node: NodeId, if_exists: bool },
}

#[derive(Clone, Debug)]
pub enum NodeAction {
    Drain(Vec<TopicOption>),
    Resume,
    Set(Vec<TopicOption>),
}

impl ClusterCommand {
    pub fn tag(&self) -> &'static str {
        match self {
            Self::Rebalance(_) => "REBALANCE",
            Self::AlterNode(..) => "ALTER NODE",
            Self::DropNode { .. } => "DROP NODE",
        }
    }
}

impl Parser<'_> {
    /// None if the statement is not one of these.
    pub fn cluster_command(&mut self) -> Result<Option<ClusterCommand>> {
        Ok(Some(match self.eat_any(&["rebalance", "alter node", "drop node"]) {
            None => return Ok(None),
            Some("rebalance") => ClusterCommand::Rebalance(self.move_options()?),
            Some("alter node") => ClusterCommand::AlterNode(self.node_id()?, self.node_action()?),
            Some(_) => {
                let if_exists = self.eat("if exists");
                ClusterCommand::DropNode { node: self.node_id()?, if_exists }
            }
        }))
    }

    fn node_id(&mut self) -> Result<NodeId> {
        let Token::Number(digits, _) = self.peek() else { return Err(self.unexpected()) };
        let id = digits.parse().map_err(|_| self.unexpected())?;
        self.tokens.advance_token();
        Ok(id)
    }

    fn node_action(&mut self) -> Result<NodeAction> {
        match self.eat_any(&["drain", "set", "resume"]).ok_or_else(|| self.unexpected())? {
            "drain" => self.move_options().map(NodeAction::Drain),
            "set" => self.topic_options(true).map(NodeAction::Set),
            _ => Ok(NodeAction::Resume),
        }
    }

    fn move_options(&mut self) -> Result<Vec<TopicOption>> {
        if self.eat("with") { self.topic_options(true) } else { Ok(Vec::new()) }
    }
}
