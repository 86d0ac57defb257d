//! The CUDA back end. NVIDIA's libraries are loaded when a client is made, so it builds anywhere.
//!
//! `ferrule-cuda-codegen` turns a program into kernels and a schedule. Here NVRTC compiles the
//! kernels, and the schedule is issued to a device's compute stream. Each stream has a lane,
//! which orders its work after that of the others and turns its end into an event.

mod api;
mod backend;
mod cache;
mod context;
mod device;
mod lane;
mod memory;
mod nccl;
mod nvrtc;
mod options;
mod program;
mod transfer;

pub use api::add_site_packages;
pub use backend::{CudaBackend, describe_libraries};
pub use nccl::Job;
pub use nvrtc::Nvrtc;
pub use options::{GpuAllocatorConfig, GpuAllocatorKind, GpuOptions};
