//! A small, fast runtime for StableHLO.
//!
//! ```
//! let client = ferrule::get_cpu_client(&Default::default())?;
//! let double = client.compile(
//!     "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
//!        %y = stablehlo.add %x, %x : tensor<3xf32>
//!        return %y : tensor<3xf32>
//!      }",
//!     &Default::default(),
//! )?;
//! let x = client.buffer_from_slice(&[1.0_f32, 2.0, 3.0], &[3])?;
//! assert_eq!(double.execute(&[&x])?[0].to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), ferrule::Error>(())
//! ```

pub mod array;
pub mod builder;
mod clients;
pub mod distributed;
pub mod dlpack;
mod gpu;
mod group;
mod log;
mod plugins;
pub mod profiler;

pub use clients::{
    CpuOptions, connect_cpu_client, get_cpu_client, get_distributed_cpu_client,
    get_interpreter_client, get_interpreter_client_with,
};
pub use ferrule_core::backend::{AddressSpace, Attribute, CompiledMemoryStats, MemoryStats};
pub use ferrule_core::host::{Tensor, TensorMut};
pub use ferrule_core::{
    Buffer, Client, Code, CompileOptions, CustomCallArguments, Device, Element, Error, Event,
    Executable, Execution, Export, HostArray, HostBuffer, HostBufferSemantics, HostCallbacks,
    KeyValueStore, Result, Token, narrow,
};
pub use ferrule_cuda::{GpuAllocatorConfig, GpuAllocatorKind, GpuOptions};
pub use ferrule_ir::{DYNAMIC, ElementType, Shape};
pub use gpu::{connect_gpu_client, get_distributed_gpu_client, get_gpu_client};
pub use half::{bf16, f16};
pub use log::log_to_stderr;
pub use num_complex::Complex;
pub use plugins::{
    PluginOptions, TpuDevice, get_plugin_client, get_tpu_client, plugin_client, tpu_client,
};
