//! Values of any type, and the tensors in them.

use ferrule_ir::{Shape, Type};

use crate::array::Array;

/// What an op reads or defines.
#[derive(Clone, Debug)]
pub enum Value {
    Tensor(Array),
    Token,
    Tuple(Vec<Value>),
}

impl Value {
    pub fn array(&self) -> &Array {
        match self {
            Self::Tensor(array) => array,
            Self::Token | Self::Tuple(_) => unreachable!("verified to be a tensor"),
        }
    }

    /// The value of type `kind` that holds the next of `arrays`.
    pub fn assemble(kind: &Type, arrays: &mut impl Iterator<Item = Array>) -> Self {
        match kind {
            Type::Tensor(_) => Self::Tensor(arrays.next().expect("an array for each tensor")),
            Type::Tuple(kinds) => {
                Self::Tuple(kinds.iter().map(|kind| Self::assemble(kind, arrays)).collect())
            }
            _ => Self::Token,
        }
    }
}

/// The tensors in `values`, with tuples flattened and tokens left out.
pub fn arrays_in(values: &[Value]) -> Vec<&Array> {
    let arrays = values.iter().flat_map(|value| match value {
        Value::Tensor(array) => vec![array],
        Value::Token => Vec::new(),
        Value::Tuple(members) => arrays_in(members),
    });
    arrays.collect()
}

/// The shapes in a type, in the order of [`arrays_in`].
pub fn shapes_in(kind: &Type) -> Vec<&Shape> {
    match kind {
        Type::Tensor(shape) => vec![shape],
        Type::Tuple(members) => members.iter().flat_map(shapes_in).collect(),
        _ => Vec::new(),
    }
}
