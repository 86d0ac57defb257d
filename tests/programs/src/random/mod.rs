//! Holds back ends to the interpreter on programs made from a seed.
//!
//! Inputs are small multiples of ¼, so most arithmetic is exact in any order, and most results must
//! be equal. Where rounding may differ, the generator derives a bound on the difference, and keeps
//! such values away from comparisons, indices and other discontinuous ops.

mod control;
mod elementwise;
mod generator;
mod indexing;
mod movement;
mod operands;
mod patterns;
mod products;
mod program;
mod range;
mod reductions;
mod shrink;

use std::ops::Range;

use crate::Backend;
pub use program::Program;

/// Runs each seed's program on each group of back ends. Those in one group must give the same bits.
///
/// # Panics
/// If any program fails, after printing its seed and the smallest part of it that fails too.
pub fn check(groups: &[Vec<Backend>], seeds: impl IntoIterator<Item = u64>) {
    let mut failed = Vec::new();
    for seed in seeds {
        // A crash leaves only what was printed before it.
        println!("seed {seed}");
        let program = Program::generate(seed);
        let expected = program.expected();
        if let Some(group) = groups.iter().find(|group| program.check(group, &expected).is_err()) {
            let check = |program: &Program| program.check(group, &program.expected());
            let small = shrink::shrink(program, |candidate| check(candidate).is_err());
            let why = check(&small).err().unwrap_or_else(|| "it fails only at times".into());
            println!("seed {seed} fails: {why}\n{small}");
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// The seeds that `FERRULE_SEEDS` names, as in `1000..2000`, or else `usual`.
pub fn chosen_seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("FERRULE_SEEDS") else { return usual };
    let range =
        text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.expect("FERRULE_SEEDS has the form 10..20")
}
