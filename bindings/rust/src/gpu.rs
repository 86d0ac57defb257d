//! The CUDA back end, joined to the runtime.

use std::sync::Arc;

use ferrule_cuda::{CudaBackend, Job};

use crate::{Client, GpuOptions, KeyValueStore, Result};

/// A new client for this machine's NVIDIA GPUs. With no driver it fails, and says so.
pub fn get_gpu_client(options: &GpuOptions) -> Result<Client> {
    connect_gpu_client(options, None)
}

/// Like [`get_gpu_client`], for one of the `num_nodes` processes of a job. Its devices are those of
/// them all, and its executables may span them.
///
/// All must call this. The client keeps `store`, through which NCCL's communicators are set up.
pub fn get_distributed_gpu_client(
    options: &GpuOptions,
    store: Arc<dyn KeyValueStore>,
    node_id: usize,
    num_nodes: usize,
) -> Result<Client> {
    connect_gpu_client(options, Some(Job { store, node_id, num_nodes, interruption: &|| Ok(()) }))
}

/// Either of those, for a binding that has signals. Not part of the stable API.
#[doc(hidden)]
pub fn connect_gpu_client(options: &GpuOptions, job: Option<Job<'_>>) -> Result<Client> {
    let backend = Box::new(CudaBackend::new(options, job)?);
    Ok(Client::new(backend, options.asynchronous, ferrule_compiler::PASSES))
}
