//! What every CPU kernel stands on: threads, instruction sets and a calling convention.

mod crew;
mod isa;
mod kernel;
mod placement;
mod pool;

pub use isa::{Isa, prefetch_line};
pub use kernel::{Call, Kernel, Shared, Target};
pub use pool::Pool;
