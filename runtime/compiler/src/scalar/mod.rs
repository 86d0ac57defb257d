//! What an elementwise op does to one element, in the few types that machines have.

mod body;
mod complex;
mod convert;
mod element;
mod evaluate;
mod fold;
mod lower;
mod real;
mod storage;
mod term;

pub use body::{Binary, Body, Cast, Lane, Predicate, Scalar, ScalarId, Unary};
pub use element::{Element, storage_lane, value_lane};
pub use evaluate::evaluate;
pub use lower::is_elementwise;
pub use storage::half_cast;
pub use term::{Operand, Term, Terms};
