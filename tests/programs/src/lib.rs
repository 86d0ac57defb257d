//! Op files and random programs that every back end must pass.
//!
//! [`op_files`] runs programs whose results are written down, and [`random`] holds back ends to the
//! interpreter on programs made from a seed.

mod backend;
pub mod op_files;
pub mod random;
mod values;

pub use backend::Backend;
pub use values::{Tolerance, compare};
