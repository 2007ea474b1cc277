//! Fuzzing targets: one for each parser of outside input. A target is a function over any bytes, which panics only
//! if it has found a fault. `docs/fuzzing.md` says how to run them.

mod copy;
#[cfg(feature = "frames")]
mod frames;
mod input;
mod peers;
mod scripts;
mod segments;
#[cfg(feature = "statements")]
mod statements;
mod values;
mod workload;

// The statement parser is compiled here, apart from the rest of its crate, which takes minutes.
#[cfg(feature = "statements")]
#[path = "../../sql/src/dialect/mod.rs"]
#[expect(dead_code, unused_imports, reason = "nothing runs the statements")]
mod dialect;
#[cfg(feature = "statements")]
#[path = "../../sql/src/error.rs"]
#[expect(dead_code, reason = "only the parser's errors occur")]
mod error;
#[path = "../../engine/tests/simulated/world/mod.rs"]
#[expect(dead_code, unused_imports, reason = "no faults are injected here")]
mod world;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Well-formed inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "values", run: values::run, seeds: values::seeds },
    Target { name: "copy", run: copy::run, seeds: copy::seeds },
    Target { name: "segments", run: segments::run, seeds: segments::seeds },
    Target { name: "peers", run: peers::run, seeds: peers::seeds },
    #[cfg(feature = "statements")]
    Target { name: "statements", run: statements::run, seeds: statements::seeds },
    #[cfg(feature = "frames")]
    Target { name: "frames", run: frames::run, seeds: frames::seeds },
];
