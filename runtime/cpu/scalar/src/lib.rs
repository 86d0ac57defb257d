//! Machine code for small loops, comparators and combiners.
//!
//! `lower` turns every small tensor into scalars, giving a `Program`: pure steps, and the loads,
//! stores and control flow that order them. `emit` hands that to Cranelift.

mod code;
mod emit;
mod function;
mod kernel;
mod lower;
mod program;

pub use function::ScalarFunction;
pub use kernel::{small_loop, small_region};
