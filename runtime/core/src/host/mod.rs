//! What the back ends that run in host memory share.

mod backend;
mod effects;
mod feed;
mod launch;
mod memory;
mod pool;
mod program;
mod queue;

pub use backend::HostBackend;
pub use program::{
    Alias, Effects, Frame, HostCompiler, HostProgram, ProgramInfo, Tensor, TensorMut,
};
