//! Postgres's types, as bytes.
//!
//! A value is held in one form only: Postgres's binary encoding. That form goes into the log, `COPY BINARY` and a
//! binary `DataRow` unchanged. [`parse_text`] and [`parse_binary`] check outside input and give the canonical
//! encoding, [`format_text`] prints it, and [`cast`] changes its type. No input makes any of them panic.

pub mod array;
mod cast;
mod codec;
pub mod copy;
mod error;
mod float;
pub mod json;
pub mod numeric;
pub mod record;
mod system;
pub mod time;
pub mod tuple;
mod ty;

pub use cast::{CastKind, can_cast, cast, put_integer};
pub use codec::{Context, Format, fixed, format_text, integer, parse_binary, parse_bool, parse_text, utf8};
pub use error::{Error, Result, SqlState, Violated, excerpt};
pub use system::{put_for_client, reg};
pub use ty::{Column, Origin, Reg, Scalar, Type};
