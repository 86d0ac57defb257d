//! Gather and scatter.

mod gather;
mod runs;
mod scatter;
pub mod update;

pub use gather::plan as gather;
pub use scatter::plan as scatter;

/// The most runs that are looked up before any is moved. Knowing them ahead allows prefetching.
pub const BLOCK: usize = 256;
