//! The largest programs that we accept. Later passes rely on these to rule out overflow.

use crate::diagnostic::Result;
use crate::{DYNAMIC, Diagnostic, Shape, Type};

/// The bytes of a program's text.
pub const MAX_TEXT_BYTES: usize = 1 << 31;

/// How deep regions, attributes and tuple types may each nest.
pub const MAX_NESTING: usize = 64;

/// How deep calls and regions may nest when counted together.
pub const MAX_CALL_DEPTH: usize = 128;

/// The axes of a tensor.
pub const MAX_RANK: usize = 32;

/// The bytes of a tensor, with any padding that an op adds, counting an empty axis as one.
pub const MAX_TENSOR_BYTES: usize = 1 << 48;

/// The stride or dilation of a window.
pub const MAX_WINDOW_STEP: usize = 1 << 31;

/// The ops of a function once every call in it is inlined.
pub const MAX_OPS: usize = 2_000_000;

/// The devices of a mesh.
pub const MAX_MESH_SIZE: usize = 1 << 16;

/// The entries of all the tables of devices that are made from a program's meshes.
pub const MAX_GROUP_MEMBERS: usize = 1 << 26;

/// Refuses a tensor type that has too many axes or bytes.
pub fn check_shape(shape: &Shape) -> Result<()> {
    if shape.rank() > MAX_RANK {
        let rank = shape.rank();
        return Err(Diagnostic::too_large(format!("rank {rank} is past the limit of {MAX_RANK}")));
    }
    let sizes = shape.dims().iter().filter(|&&size| size != DYNAMIC && size != 0);
    let bytes = sizes.fold(shape.element().size(), |bytes, &size| bytes.saturating_mul(size));
    if bytes > MAX_TENSOR_BYTES {
        return Err(Diagnostic::too_large(format!("{shape} is past the limit of 2^48 bytes")));
    }
    Ok(())
}

/// Refuses a type that holds too large a tensor or nests too deep.
pub fn check_type(value_type: &Type, depth: usize) -> Result<()> {
    match value_type {
        Type::Tensor(shape) => check_shape(shape),
        Type::Token => Ok(()),
        Type::Tuple(_) if depth >= MAX_NESTING => Err(too_deep()),
        Type::Tuple(members) => members.iter().try_for_each(|member| check_type(member, depth + 1)),
    }
}

pub(crate) fn too_deep() -> Diagnostic {
    Diagnostic::too_large(format!("nesting is past the limit of {MAX_NESTING} levels"))
}

/// The error for a program that is past [`MAX_GROUP_MEMBERS`].
pub fn too_many_members() -> Diagnostic {
    Diagnostic::too_large(format!(
        "the groups of the program's collectives are past the limit of {MAX_GROUP_MEMBERS} members"
    ))
}

pub(crate) fn too_many_ops() -> Diagnostic {
    Diagnostic::too_large(format!(
        "with its calls inlined, the program is past the limit of {MAX_OPS} ops"
    ))
}
