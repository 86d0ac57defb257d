//! Finding the devices, and the back end over them.

use std::ffi::c_uint;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUresult::CUDA_ERROR_NO_DEVICE;
use ferrule_core::backend::{
    Backend, DeviceBuffer, DeviceId, ForeignMemory, Memory, MemoryStats, Platform, Program,
};
use ferrule_core::collective::Topology;
use ferrule_core::host::{CustomCallTarget, CustomCalls};
use ferrule_core::sync::Mutex;
use ferrule_core::{
    Cancel, CompileOptions, Error, ForkGuard, HostArray, HostBufferSemantics, Result, Source,
};
use ferrule_ir::Shape;

use crate::api::{BlasApi, Driver, NcclApi, Search, asked};
use crate::cache::Cache;
use crate::context::Context;
use crate::device::Device;
use crate::nccl::{Collectives, Job};
use crate::program::{Blas, GpuProgram};
use crate::{GpuOptions, Nvrtc};

/// The oldest driver that has every function in the tables, as `cuDriverGetVersion` counts.
const OLDEST_DRIVER: i32 = 12_000;

/// NVIDIA's GPUs.
pub struct CudaBackend {
    platform: Platform,
    runtime: Arc<Runtime>,
    custom_calls: CustomCalls,
    asynchronous: bool,
}

/// What a back end shares with its programs. Each library is loaded when a program first needs it.
pub(crate) struct Runtime {
    pub devices: Vec<Arc<Device>>,
    pub cache: Cache,
    pub collectives: Arc<Collectives>,
    search: Search,
    nvrtc: OnceLock<Result<Nvrtc>>,
    blas_api: OnceLock<Result<Arc<BlasApi>>>,
    /// For each device.
    blas: Vec<Mutex<Option<Arc<Blas>>>>,
    nccl: OnceLock<Result<Arc<NcclApi>>>,
}

impl Runtime {
    pub fn nvrtc(&self) -> Result<&Nvrtc> {
        self.nvrtc.get_or_init(|| Nvrtc::find(&self.search)).as_ref().map_err(Clone::clone)
    }

    pub fn blas(&self, device: DeviceId) -> Result<Arc<Blas>> {
        let api = self.blas_api.get_or_init(|| self.search.blas().map(Arc::new)).clone()?;
        let mut slot = self.blas[device].lock();
        let blas =
            slot.clone().map_or_else(|| Blas::new(api, &self.devices[device].context), Ok)?;
        Ok(slot.insert(blas).clone())
    }

    pub fn nccl(&self) -> Result<Arc<NcclApi>> {
        self.nccl.get_or_init(|| self.search.nccl().map(Arc::new)).clone()
    }
}

/// Loads the driver, and gives its version of CUDA in words.
fn find_driver(search: &mut Search) -> Result<(Arc<Driver>, String)> {
    let driver = search.driver()?;
    // SAFETY: it writes one number.
    let version = asked(|version| unsafe { driver.cuDriverGetVersion(version) })?;
    let words = format!("{}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        let why = format!("the NVIDIA driver is for CUDA {words}, and 12.0 or later is needed");
        return Err(Error::failed_precondition(why));
    }
    search.newest = version as u32 / 1000;
    Ok((Arc::new(driver), words))
}

/// The ordinals of the devices to use.
fn discover(driver: &Driver, allowed: Option<&[usize]>) -> Result<Vec<usize>> {
    static FIRST_USER: OnceLock<ForkGuard> = OnceLock::new();
    if FIRST_USER.get_or_init(ForkGuard::new).forked() {
        return Err(Error::failed_precondition(
            "CUDA was in use before the process called fork(), and cannot be used in the child; \
             start workers with \"spawn\"",
        ));
    }
    let none = "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    // SAFETY: it has no preconditions.
    let status = unsafe { driver.cuInit(0) };
    if status.code == CUDA_ERROR_NO_DEVICE as c_uint {
        return Err(Error::failed_precondition(none));
    }
    status.check().map_err(|why| {
        Error::failed_precondition(format!("the NVIDIA driver cannot start: {}", why.message()))
    })?;
    // SAFETY: it writes one number.
    let count = asked(|count| unsafe { driver.cuDeviceGetCount(count) })? as usize;
    let mut ordinals = allowed.map_or_else(|| (0..count).collect(), <[_]>::to_vec);
    ordinals.sort_unstable();
    ordinals.dedup();
    match ordinals.last() {
        None => Err(Error::failed_precondition(none)),
        Some(&last) if last >= count => Err(Error::invalid_argument(format!(
            "allowed_devices names device {last}, but the driver's ordinals are below {count}"
        ))),
        Some(_) => Ok(ordinals),
    }
}

/// For each of NVIDIA's libraries, which one a client would use, or why there is none.
pub fn describe_libraries(options: &GpuOptions) -> [(&'static str, Result<String>); 4] {
    let mut search = Search::new(&options.library_paths);
    let driver = find_driver(&mut search);
    [
        ("driver", driver.map(|(it, version)| format!("CUDA {version} ({})", it.path.display()))),
        ("NVRTC", Nvrtc::find(&search).map(|nvrtc| nvrtc.describe())),
        ("cuBLASLt", search.blas().map(|api| api.path.display().to_string())),
        ("NCCL", search.nccl().map(|api| api.path.display().to_string())),
    ]
}

impl CudaBackend {
    /// Takes up the devices of this process and, in a job, meets the other processes.
    pub fn new(options: &GpuOptions, job: Option<Job<'_>>) -> Result<Self> {
        options.check()?;
        let mut search = Search::new(&options.library_paths);
        let (driver, version) = find_driver(&mut search)?;
        let ordinals = discover(&driver, options.allowed_devices.as_deref())?;
        let open =
            |&ordinal: &usize| Device::new(Context::new(&driver, ordinal)?, &options.allocator);
        let devices = ordinals.iter().map(open).collect::<Result<Vec<_>>>()?;
        for device in &devices {
            for peer in devices.iter().filter(|peer| !Arc::ptr_eq(peer, device)) {
                match device.context.link_to(&peer.context) {
                    Ok(true) => peer.allocator.open_to(&device.context)?,
                    Ok(false) => {}
                    // Copies work without it, through the host.
                    Err(why) => tracing::warn!("copies between GPUs will be slow: {why}"),
                }
            }
        }
        let platform = Platform {
            name: options.platform_name.clone().unwrap_or_else(|| "gpu".into()),
            version: format!("ferrule {}, cuda {version}", env!("CARGO_PKG_VERSION")),
            devices: devices.iter().map(|device| device.describe()).collect::<Result<_>>()?,
        };
        let runtime = Arc::new(Runtime {
            collectives: Collectives::new(devices.len(), job, options.collective_timeout)?,
            cache: Cache::new(options.cache_dir.clone()),
            search,
            nvrtc: OnceLock::new(),
            blas_api: OnceLock::new(),
            blas: devices.iter().map(|_| Mutex::default()).collect(),
            nccl: OnceLock::new(),
            devices,
        });
        let (custom_calls, asynchronous) = (CustomCalls::default(), options.asynchronous);
        Ok(Self { platform, runtime, custom_calls, asynchronous })
    }

    fn device(&self, id: DeviceId) -> &Arc<Device> {
        &self.runtime.devices[id]
    }
}

impl Drop for CudaBackend {
    fn drop(&mut self) {
        self.runtime.devices.iter().for_each(|device| device.close());
    }
}

impl Backend for CudaBackend {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn topology(&self) -> Option<&Topology> {
        Some(&self.runtime.collectives.topology)
    }

    fn compile(
        &self,
        source: &Source,
        options: &CompileOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Program>> {
        let module = source.module()?;
        let links = self.custom_calls.link(module, &options.host_callbacks)?;
        Ok(Box::new(GpuProgram::compile(&self.runtime, module, links, options, cancel)?))
    }

    fn admit(&self, device: DeviceId) -> Result<()> {
        self.device(device).compute.admit()
    }

    fn put(
        &self,
        device: DeviceId,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer> {
        let buffer = self.device(device).put(array, semantics)?;
        if !self.asynchronous {
            buffer.ready.wait()?;
        }
        Ok(buffer)
    }

    fn get(&self, from: DeviceId, buffer: &DeviceBuffer, shape: &Shape) -> Result<DeviceBuffer> {
        Ok(self.device(from).get(buffer, shape))
    }

    fn copy(
        &self,
        from: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
        to: DeviceId,
    ) -> Result<DeviceBuffer> {
        Ok(self.device(to).copy_from(self.device(from), buffer, shape.byte_size()))
    }

    unsafe fn borrow(
        &self,
        device: DeviceId,
        _: &Shape,
        memory: ForeignMemory,
        copy: Option<bool>,
    ) -> Result<DeviceBuffer> {
        self.device(device).borrow(memory, copy)
    }

    unsafe fn lend(
        &self,
        device: DeviceId,
        buffer: DeviceBuffer,
        stream: Option<usize>,
    ) -> Result<Arc<dyn Memory>> {
        // SAFETY: the caller's promise.
        unsafe { self.device(device).lend(buffer, stream) }
    }

    fn memory_stats(&self, device: DeviceId) -> MemoryStats {
        self.device(device).allocator.stats()
    }

    fn defragment(&self) {
        for device in &self.runtime.devices {
            device.allocator.defragment();
            device.staging.trim();
            device.host.release();
        }
    }

    fn register_custom_call(&self, target: &str, function: Arc<CustomCallTarget>) -> Result<()> {
        self.custom_calls.register(target, function)
    }

    fn infeed(&self, device: DeviceId, entry: &[HostArray<'_>]) -> Result<()> {
        self.device(device).host.push_infeed(entry)
    }

    fn outfeed(&self, device: DeviceId) -> Result<Vec<(Shape, Arc<dyn Memory>)>> {
        self.device(device).host.pop_outfeed()
    }
}
