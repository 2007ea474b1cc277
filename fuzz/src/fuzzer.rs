//! libFuzzer on the target that `FUZZ_TARGET` names. It first writes that target's seeds to `FUZZ_SEEDS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use millrace_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target of this build")
});

fn write_seeds() {
    let Some(directory) = std::env::var_os("FUZZ_SEEDS").map(PathBuf::from) else { return };
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(directory.join(index.to_string()), seed).expect("FUZZ_SEEDS is a directory");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |data: &[u8]| (TARGET.run)(data));
