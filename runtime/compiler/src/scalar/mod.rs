//! What an elementwise op does to one element, in the few types that machines have.

mod body;

pub use body::{Binary, Body, Cast, Lane, Predicate, Scalar, ScalarId, Unary};
