//! The passes that back ends share.

#![forbid(unsafe_code)]

mod expand;
pub mod scalar;
mod specialize;

pub use expand::expand;
pub use specialize::specialize;
