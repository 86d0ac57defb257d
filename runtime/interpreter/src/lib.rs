//! The reference back end, which every other is tested against.
//!
//! It runs a module as written, one op and one element at a time, and shares no code with the
//! compiler. Functions, sums and products of floats are computed in `f64`, then rounded.

#![deny(unsafe_code)]

mod array;
mod effects;
mod machine;
#[expect(unsafe_code, reason = "a collective takes addresses")]
mod ops;
#[expect(unsafe_code, reason = "a frame holds addresses")]
mod program;
mod scalar;
mod value;

pub use program::{Interpreter, evaluate};
