//! Writing. INSERT and COPY give rows to a [`Producer`], which completes, checks and partitions them into the
//! transaction's [`Writes`]. A table's rows go through [`table`] on their way, which locks their keys and settles
//! conflicts. UPDATE and DELETE find rows, lock them, and write their next versions the same way.

mod assignments;
mod buffer;
mod conflict;
mod constraints;
mod copy_options;
mod each_row;
mod explain;
pub mod for_update;
mod insert;
mod locks;
mod modify;
mod producer;
mod table;
mod written;

pub use assignments::Conditions;
pub use buffer::{Mark, Writes, batch_bytes};
pub use conflict::Conflict;
pub use constraints::{DefaultValue, compile_check};
pub use copy_options::copy_options;
pub use each_row::EachRow;
pub use explain::explain;
pub use insert::InsertPlan;
pub use modify::ModifyPlan;
pub use producer::{Producer, RowError};
pub use written::{Layout, Sent, Written};
