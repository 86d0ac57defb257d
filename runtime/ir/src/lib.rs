//! StableHLO's types and ops, with readers of text and bytecode, a printer and a verifier.

#![forbid(unsafe_code)]

mod builder;
mod collective;
mod diagnostic;
mod element;
mod id;
mod infer;
pub mod limits;
mod literal;
mod module;
mod names;
pub mod numeric;
pub mod op;
mod print;
mod read;
mod shape;
pub mod sharding;
mod verify;

pub use builder::{Builder, OpenRegion};
pub use collective::Grid;
pub use diagnostic::{Diagnostic, DiagnosticKind, Location};
pub use element::{ElementClass, ElementType};
pub use id::{Id, IdMap};
pub use literal::Literal;
pub use module::{
    Annotations, Donation, Function, FunctionId, Module, Op, Region, ValueId, Values,
};
pub use op::OpKind;
pub use read::{OLDEST_STABLEHLO_VERSION, STABLEHLO_VERSION, check_size, parse};
pub use shape::{DYNAMIC, Dims, Shape, Type, Types};
pub use verify::{Verified, verify};
