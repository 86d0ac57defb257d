//! The reference back end, which every other is tested against.
//!
//! It runs a module as written, one op and one element at a time, and shares no code with the
//! compiler. Functions, sums and products of floats are computed in `f64`, then rounded.

mod array;
mod effects;
mod machine;
mod ops;
mod program;
mod scalar;
mod value;

pub use program::{Interpreter, evaluate};
