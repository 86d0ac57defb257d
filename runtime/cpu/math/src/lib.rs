//! Branch-free elementary functions for vector code.
//!
//! Each function is written once, over the trait in `float`. Run on `Steps`, it adds steps to a
//! body; run on `Native`, it is Rust code that the compiler vectorizes.

mod coefficients;
mod exponential;
mod float;
mod logarithm;
mod native;
mod steps;
mod tile;
mod trigonometric;

pub use steps::{Schedule, expand, expand_step, shortcuts};
pub use tile::{BinaryTileFunction, TileFunction, binary_tile_function, tile_function};
