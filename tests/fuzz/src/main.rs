//! libFuzzer on the target that `FERRULE_FUZZ` names. Its seeds are added to `FERRULE_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use ferrule_fuzz::{TARGETS, Target, mutate_words};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FERRULE_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("FERRULE_FUZZ must be one of {:?}", TARGETS.map(|it| it.name)))
});

fn sow() {
    let Some(corpus) = env::var_os("FERRULE_CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is a folder");
    }
}

fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    if TARGET.is_text && random.u8(..4) > 0 {
        let changed = mutate_words(&input[..size], &mut random);
        if changed.len() <= most {
            input[..changed.len()].copy_from_slice(&changed);
            return changed.len();
        }
    }
    fuzzer_mutate(input, size, most)
});
