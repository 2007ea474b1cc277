//! Consumer groups. The engine says which member has which partition. Here are the group's [offsets](progress), and the
//! [`GroupCursor`] that reads, acknowledges and rewinds, for a session or a sink.

mod ack;
mod claims;
mod cursor;
pub mod lag;
pub mod progress;
mod read_ahead;
mod shape;

pub use ack::{Ack, Acked};
pub use cursor::{Declared, GroupCursor};
pub use shape::Shape;
