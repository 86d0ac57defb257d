//! What the back ends that run in host memory share.

mod backend;
mod device;
mod effects;
mod feed;
mod launch;
mod memory;
mod pool;
mod program;
mod queue;

pub use backend::HostBackend;
pub use device::HostDevice;
pub use effects::{CustomCalls, Links};
pub use feed::{Feed, check_infeed};
pub use program::{
    Alias, Effects, Frame, HostCompiler, HostProgram, ProgramInfo, Tensor, TensorMut,
};
pub use queue::{Open, Queue, admitting_if_interrupted};

pub use crate::callbacks::CustomCallTarget;
