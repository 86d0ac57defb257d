//! The passes that back ends share.

#![forbid(unsafe_code)]

mod expand;
pub mod scalar;

pub use expand::expand;
