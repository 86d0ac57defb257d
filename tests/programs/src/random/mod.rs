//! Holds back ends to the interpreter on programs made from a seed.
//!
//! Inputs are small multiples of ¼, so most arithmetic is exact in any order, and most results must
//! be equal. Where rounding may differ, the generator derives a bound on the difference, and keeps
//! such values away from comparisons, indices and other discontinuous ops.
//!
//! `FERRULE_SEEDS=1000..2000` picks other seeds than a test's own.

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
pub fn check(groups: &[Vec<Backend>], seeds: Range<u64>) {
    let mut failed = Vec::new();
    for seed in seeds_from_environment().unwrap_or(seeds) {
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

fn seeds_from_environment() -> Option<Range<u64>> {
    let text = std::env::var("FERRULE_SEEDS").ok()?;
    let range =
        text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    Some(range.expect("FERRULE_SEEDS has the form 10..20"))
}
