//! CPU kernels for dot_general and convolution.
//!
//! Both ops come down to contractions: sums of products over axes that each have a stride in the
//! two operands and in the result. A convolution is one whose strides overlap in a padded input.
//!
//! | Module | Job |
//! |---|---|
//! | `dot`, `convolution` | Describe the op as contractions |
//! | `product` | The kernel: contractions, and the copies that pad and convert around them |
//! | `contraction` | Choose a method, cut the axes into blocks, and share the blocks among threads |
//! | `routines` | The innermost loops |
//! | `vector` | The instructions that those are written in |

mod contraction;
mod convert;
mod convolution;
mod copy;
mod dot;
mod product;
mod routines;
mod vector;

pub use convolution::convolution;
pub use dot::{Strided, dot};
