//! What the bits of an element mean, for every element type.
//!
//! "Bits" are an element's bytes read as a little-endian number. Conversions here are exact or
//! round once, and are the definition that faster code is tested against.

mod float;
mod scalar;

pub use float::{FloatFormat, Specials};
pub use scalar::{from_f64, from_integer, integer_range, to_f64, to_integer, wrap_integer};
