//! Producing: INSERT and COPY give rows to a [`Producer`], which completes, checks and partitions them into the
//! transaction's [`Writes`].

mod buffer;
mod constraints;
mod copy_options;
mod insert;
mod producer;

pub use buffer::{Mark, Writes};
pub use constraints::{DefaultValue, compile_check};
pub use copy_options::copy_options;
pub use insert::InsertPlan;
pub use producer::{Producer, RowError};
