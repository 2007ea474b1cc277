//! What nodes say to each other, encoded by postcard. A change to any type that is sent needs a new protocol version
//! in [`tcp`](super::tcp).

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Lane;
use crate::group::Report;
use crate::log::{Outcome, Scan};
use crate::read::Look;
use crate::replica::{Append, Part};
use crate::table::{Blocker, Find, Lock};
use crate::txn::Decide;
use crate::{Epoch, Error, Incarnation, LogId, Micros, NodeId, Position, Result, TopicId, TxnId};

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    pub cluster_id: Option<u64>,
    pub from: NodeId,
    /// Of the sender's metadata.
    pub version: u64,
    pub body: T,
}

/// Each is answered with nothing, unless it says otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Raft(Bytes),
    /// Gives the node's `Account` of its Raft log.
    Standing,
    /// Gives a snapshot of all that the Raft leader has applied.
    Snapshot,
    /// A proposal's id and JSON. Gives its result.
    Propose(u64, Bytes),
    /// Gives a version that is at least the latest committed.
    ReadIndex,
    /// Gives the metadata as JSON, if it is at least of this version.
    Metadata(u64),
    /// From a run that wants to count as alive. Gives whether the controller leads.
    Heartbeat(Option<u64>),
    /// Only brings the receiver's metadata up to the sender's.
    Ping,
    /// For the leader of a log in an epoch.
    Lead(LogId, Epoch, Arc<Op>),
    /// For a follower in an incarnation. Gives an `Ack` for each part.
    Replicate(Incarnation, Vec<Part>),
    /// Gives entries.
    Scan(Scan),
    /// Gives a `Page`, from any replica.
    Find(Find),
    /// Gives the offsets that all the node's readers of the log see as settled.
    Horizon(LogId),
    /// Answered once one of the logs is published beyond its position, or after a while.
    Await(Vec<(LogId, Position)>),
    /// Gives the files that the node's readers name, by log.
    Holds,
    /// Gives the node's `OpenTransaction`s.
    OpenTransactions,
    /// Gives the `Report` of the node's members of a group.
    Members(TopicId),
    /// Has the node end the transactions of ended incarnations now.
    Resolve,
    /// Keeps new transactions out of the topics for this long.
    Bar(Vec<TopicId>, Micros),
    /// Gives bytes.
    Extension(Bytes),
    /// Gives each `Arrival` of a replica on the node, by log.
    Arrivals,
    /// Gives the logs that the node has been reading since before this version, each with the version then.
    Readers(u64),
    /// As `Extension`, on the lane of queries.
    Query(Bytes),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    /// Gives where it was `Placed`.
    Append(Append),
    Mark(Vec<(TxnId, Outcome)>),
    /// The same for one transaction, answered before its marker is published.
    End(TxnId, Outcome),
    Roll,
    /// Gives what was `Locked`. It waits for no other transaction.
    Lock(Lock),
    /// Answered once the blocker may have let go, or after this long.
    AwaitRelease(Blocker, Micros),
    /// Frees what a transaction locked, or wrote, under these numbers.
    Undo(TxnId, Range<u32>),
    /// For a group's log. Gives `Grants`, once there are new ones or after this long.
    Report(Arc<Report>, Micros),
    /// Gives its `Owner`s.
    Owners,
    /// Gives a `Sight`.
    Look(Look),
    /// This and the next two are for the transaction log. Gives the commit number.
    Decide(Decide),
    /// Gives a `Cut`, after the decisions under way if `waits`. It may be kept to the commits in some topics.
    Cut {
        topics: Option<Vec<TopicId>>,
        waits: bool,
    },
    /// Answered once the commits so far have their markers.
    Marked,
}

impl Request {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Lead(_, _, op)
                if matches!(**op, Op::Append(_) | Op::Lock(_) | Op::Look(Look { wants_state: true, .. })) =>
            {
                Lane::Bulk
            }
            Self::Replicate(..) | Self::Scan(_) | Self::Find(_) => Lane::Bulk,
            Self::Query(_) => Lane::Query,
            _ => Lane::Control,
        }
    }

    /// Whether the receiver must have the sender's metadata first.
    pub(super) fn orders_receiver(&self) -> bool {
        matches!(self, Self::Ping | Self::Lead(..) | Self::Replicate(..) | Self::Resolve | Self::Extension(_))
            || matches!(self, Self::Query(_))
    }

    /// Whether the caller must have the answerer's metadata before it uses the answer.
    pub(super) fn orders_caller(&self) -> bool {
        matches!(self, Self::Propose(..) | Self::Lead(..) | Self::OpenTransactions)
    }
}

pub(super) fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    let encoded = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .and_then(|bytes| postcard::serialize_with_flavor(value, Buffer(Vec::with_capacity(bytes))));
    encoded.expect("plain data serializes").into()
}

/// A buffer that is made at its full size, so that rows are copied once.
struct Buffer(Vec<u8>);

impl postcard::ser_flavors::Flavor for Buffer {
    type Output = Vec<u8>;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Vec<u8>> {
        Ok(self.0)
    }
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|fault| Error::unavailable(format!("a node's message is malformed: {fault}")))
}

/// Whether an answer says that its request had no effect.
pub fn is_refusal(answer: &[u8]) -> bool {
    decode::<Envelope<Result<Bytes>>>(answer)
        .is_ok_and(|answer| answer.body.is_err_and(|error| !matches!(error, Error::OutcomeUnknown(_))))
}
