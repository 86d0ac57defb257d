//! The passes that back ends share, in the order that a program meets them:
//! [`specialize`], [`expand`], [`simplify`] and [`plan`](plan::plan).

#![forbid(unsafe_code)]

mod expand;
pub mod plan;
pub mod scalar;
mod simplify;
mod specialize;
mod uses;

pub use expand::{exchange, expand};
pub use simplify::{Monoid, simplify};
pub use specialize::specialize;
pub use uses::{captures, has_effects};
