//! What the back ends that run in host memory share.

mod program;

pub use program::{
    Alias, Effects, Frame, HostCompiler, HostProgram, ProgramInfo, Tensor, TensorMut,
};
