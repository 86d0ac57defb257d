//! The passes that back ends share, in the order that a program meets them:
//! [`specialize`], [`partition`], [`expand`], [`simplify`] and [`plan`](plan::plan).

#![forbid(unsafe_code)]

mod expand;
mod partition;
pub mod plan;
pub mod scalar;
mod simplify;
mod specialize;
mod uses;

pub use expand::{exchange, expand};
pub use partition::partition;
pub use simplify::{Monoid, simplify};
pub use specialize::specialize;
pub use uses::{captures, has_effects};

/// The passes that a client runs before it hands a program to its back end.
pub const PASSES: ferrule_core::Passes = ferrule_core::Passes { specialize, partition };
