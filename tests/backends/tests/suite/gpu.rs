//! GPU clients: on the simulated driver or, with `FERRULE_TEST_GPU=real`, on the machine's own.

use std::sync::OnceLock;

use ferrule::{Client, GpuAllocatorKind, GpuOptions};

use crate::Wishes;

fn client(wishes: Wishes, kind: GpuAllocatorKind) -> Client {
    let mut options = GpuOptions::default();
    if std::env::var_os("FERRULE_TEST_GPU").is_none_or(|which| which != "real") {
        options.library_paths = vec![ferrule_gpu_simulator::install()];
    } else {
        // A real context is slow to make, and would be destroyed between one case and the next.
        static CONTEXTS: OnceLock<Client> = OnceLock::new();
        options.allocator.preallocate = false;
        CONTEXTS.get_or_init(|| ferrule::get_gpu_client(&options).unwrap());
    }
    options.cache_dir = Some("".into());
    options.asynchronous = wishes.asynchronous;
    options.allowed_devices = Some((0..wishes.devices).collect());
    // Many clients share each device.
    (options.allocator.kind, options.allocator.preallocate) = (kind, false);
    ferrule::get_gpu_client(&options).unwrap()
}

pub fn bfc_client(wishes: Wishes) -> Client {
    client(wishes, GpuAllocatorKind::Bfc)
}

pub fn platform_client(wishes: Wishes) -> Client {
    client(wishes, GpuAllocatorKind::Platform)
}

pub fn cuda_async_client(wishes: Wishes) -> Client {
    client(wishes, GpuAllocatorKind::CudaAsync)
}
