//! Gather and scatter.
//!
//! Each relates an operand to a *dense* tensor: a gather's result, or a scatter's updates. That
//! tensor is seen as a list of runs that are contiguous in the operand too. A block of runs is first
//! looked up, with vector instructions, and then moved, with prefetching.

mod gather;
mod lookup;
mod nest;
mod scatter;
pub mod update;

pub use gather::plan as gather;
pub use scatter::plan as scatter;

/// The most runs that are looked up before any is moved.
pub const BLOCK: usize = 512;
