//! One GPU, with its streams and memory.

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use ferrule_core::Result;
use ferrule_core::backend::{AddressSpace, Attribute, DeviceInfo};
use ferrule_core::host::HostDevice;

use crate::GpuAllocatorConfig;
use crate::context::{Context, LEGACY_STREAM, Stream};
use crate::lane::Lane;
use crate::memory::{Allocator, Staging};

pub(crate) struct Device {
    pub context: Arc<Context>,
    pub allocator: Arc<Allocator>,
    pub staging: Arc<Staging>,
    /// Its feeds, and the host memory that results come back in.
    pub host: HostDevice,
    pub compute: Arc<Lane>,
    /// Each direction has a stream, so that copies overlap launches and each other.
    pub uploads: Arc<Lane>,
    pub downloads: Arc<Lane>,
    /// For copies to this device, from itself or another.
    pub copies: Arc<Lane>,
    /// The legacy default stream, where other libraries' work is found.
    pub legacy: Arc<Lane>,
    /// Records graphs, and runs nothing. Only the compute lane's issuer uses it.
    pub capture: Stream,
}

impl Device {
    /// Its owner must [`close`](Self::close) it.
    pub fn new(context: Arc<Context>, config: &GpuAllocatorConfig) -> Result<Arc<Self>> {
        let lane = || Stream::new(&context).map(Lane::new);
        Ok(Arc::new(Self {
            compute: lane()?,
            uploads: lane()?,
            downloads: lane()?,
            copies: lane()?,
            // SAFETY: every context has this stream.
            legacy: Lane::new(unsafe { Stream::foreign(&context, LEGACY_STREAM) }),
            capture: Stream::new(&context)?,
            allocator: Allocator::new(&context, config)?,
            staging: Staging::new(&context),
            host: HostDevice::default(),
            context,
        }))
    }

    pub fn close(&self) {
        for lane in [&self.compute, &self.uploads, &self.downloads, &self.copies, &self.legacy] {
            lane.close();
        }
        self.host.release();
    }

    pub fn describe(&self) -> Result<DeviceInfo> {
        let Context { ordinal, architecture, ref name, .. } = *self.context;
        let cores = self.context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let capability = format!("{}.{}", architecture / 10, architecture % 10);
        let attributes = [
            ("device_vendor", Attribute::Text("NVIDIA Corporation".into())),
            ("compute_capability", Attribute::Text(capability)),
            ("core_count", Attribute::Integer(cores.into())),
            ("local_hardware_id", Attribute::Integer(ordinal as i64)),
        ];
        Ok(DeviceInfo {
            kind: name.clone(),
            address_space: AddressSpace::Cuda { ordinal: ordinal as i32 },
            attributes: attributes.map(|(name, value)| (name.to_owned(), value)).into(),
        })
    }
}
