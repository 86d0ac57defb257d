//! StableHLO's types and ops, with a reader, a printer and a verifier.

#![forbid(unsafe_code)]

mod diagnostic;
mod element;
mod id;
mod literal;
mod module;
pub mod numeric;
pub mod op;
mod shape;

pub use diagnostic::{Diagnostic, DiagnosticKind, Location};
pub use element::{ElementClass, ElementType};
pub use id::{Id, IdMap};
pub use literal::Literal;
pub use module::{Donation, Function, FunctionId, Module, Op, Region, ValueId, Values};
pub use op::OpKind;
pub use shape::{DYNAMIC, Dims, Shape, Type};
