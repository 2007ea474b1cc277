//! Postgres's functions and operators, a value at a time, on values in their binary encoding.
//!
//! A [`Library`] holds signatures with their bodies, and [`resolve`] chooses among them by Postgres's rules. An operator
//! is a function named for its symbol. Comparisons are not here: they go by [`order`]. A function that returns a set
//! gives an array, and an aggregate that is not built into the planner is a function of the array of its inputs.

mod aggregates;
mod arithmetic;
mod arrays;
mod binary;
mod call;
mod decimal;
mod formatting;
mod json;
pub mod keywords;
mod library;
mod like;
mod math;
pub mod order;
mod powers;
mod regex;
mod resolve;
mod templates;
mod text;
mod time;
mod trigonometry;

use std::sync::LazyLock;

pub use call::{Array, Call, Output, Raw};
pub use library::{Function, Kind, Library, Param};
pub use resolve::{Argument, Resolved, common_type, is_implicit, resolve};

/// Those that need no session or catalog.
pub static BUILTINS: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();
    for add in MODULES {
        add(&mut library);
    }
    library
});

const MODULES: &[fn(&mut Library)] = &[
    aggregates::add,
    arithmetic::add,
    arrays::add,
    binary::add,
    formatting::add,
    json::add,
    keywords::add,
    like::add,
    math::add,
    powers::add,
    regex::add,
    templates::add,
    text::add,
    time::add,
    trigonometry::add,
];
