//! A device's primary context, which PyTorch and JAX share, and its streams and events.

use std::ffi::{CStr, c_int, c_uint};
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::CUresult::{CUDA_ERROR_NOT_READY, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED};
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{CUctx_st, CUdevice, CUevent_st, CUstream, CUstream_st};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, ForkGuard, Result};

use crate::api::{Driver, Handle, asked, pointer};

/// The oldest compute capability whose instructions the kernels use.
const OLDEST: u32 = 80;
/// The handle of the legacy default stream, which is also DLPack's name for it.
pub(crate) const LEGACY_STREAM: usize = 1;

pub(crate) struct Context {
    pub driver: Arc<Driver>,
    pub ordinal: usize,
    pub name: String,
    /// The compute capability, as in `sm_90`.
    pub architecture: u32,
    pub device: CUdevice,
    pub handle: Handle<CUctx_st>,
    pub process: ForkGuard,
    spare_events: Mutex<Vec<Handle<CUevent_st>>>,
}

/// Keeps a context current on this thread, and then restores whichever one the user had.
pub(crate) struct Entered<'a>(&'a Driver, PhantomData<*const ()>);

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread pushed it.
        unsafe { self.0.cuCtxPopCurrent_v2(&mut ptr::null_mut()) }.ignore();
    }
}

fn attribute(driver: &Driver, device: CUdevice, which: CUdevice_attribute) -> Result<c_int> {
    // SAFETY: it writes one number.
    asked(|value| unsafe { driver.cuDeviceGetAttribute(value, which, device) })
}

impl Context {
    pub fn new(driver: &Arc<Driver>, ordinal: usize) -> Result<Arc<Self>> {
        // SAFETY: it writes one number.
        let device = asked(|device| unsafe { driver.cuDeviceGet(device, ordinal as c_int) })?;
        let mut name = [0_u8; 256];
        // SAFETY: it writes no more than it is told, which leaves the last zero.
        unsafe { driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) }.check()?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        let major = attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let architecture = (10 * major + minor) as u32;
        if architecture < OLDEST {
            return Err(Error::failed_precondition(format!(
                "device {ordinal} ({name}) has compute capability {major}.{minor}, and 8.0 or \
                 later is needed; leave it out with allowed_devices"
            )));
        }
        // SAFETY: it writes one handle.
        let handle = Handle::made(|it| unsafe { driver.cuDevicePrimaryCtxRetain(it, device) })?;
        let (driver, process, spare_events) = (driver.clone(), ForkGuard::new(), Mutex::default());
        Ok(Arc::new(Self {
            driver,
            ordinal,
            name,
            architecture,
            device,
            handle,
            process,
            spare_events,
        }))
    }

    pub fn attribute(&self, which: CUdevice_attribute) -> Result<c_int> {
        attribute(&self.driver, self.device, which)
    }

    /// Makes it current, as nearly every call of the driver needs. CUDA does not survive a fork.
    pub fn enter(&self) -> Result<Entered<'_>> {
        self.process.check()?;
        // SAFETY: the context is retained.
        unsafe { self.driver.cuCtxPushCurrent_v2(self.handle.0) }.check()?;
        Ok(Entered(&self.driver, PhantomData))
    }

    /// Frees something of this context, unless that cannot be done any more.
    pub fn clean_up(&self, free: impl FnOnce(&Driver)) {
        if let Ok(_entered) = self.enter() {
            free(&self.driver);
        }
    }

    /// Lets this device reach a peer's memory directly, and tells whether the two are linked.
    pub fn link_to(&self, peer: &Self) -> Result<bool> {
        let (_entered, driver) = (self.enter()?, &self.driver);
        // SAFETY: it writes one number.
        if asked(|can| unsafe { driver.cuDeviceCanAccessPeer(can, self.device, peer.device) })? == 0
        {
            return Ok(false);
        }
        // SAFETY: the peer's context is retained.
        let status = unsafe { driver.cuCtxEnablePeerAccess(peer.handle.0, 0) };
        if status.code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as c_uint {
            return Ok(true);
        }
        status.check().map(|()| true)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let events = std::mem::take(self.spare_events.get_mut());
        self.clean_up(|driver| {
            // SAFETY: nothing else has these.
            events.iter().for_each(|event| unsafe { driver.cuEventDestroy_v2(event.0) }.ignore());
        });
        if !self.process.forked() {
            // SAFETY: this undoes the one retain, and all that was made in it holds this value.
            unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(self.device) }.ignore();
        }
    }
}

/// A stream. Its methods are for a thread that has entered its context.
pub(crate) struct Stream {
    pub context: Arc<Context>,
    handle: Handle<CUstream_st>,
    is_ours: bool,
}

impl Stream {
    /// A stream that never waits for the default one.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (_entered, flags) = (context.enter()?, CU_STREAM_NON_BLOCKING as c_uint);
        // SAFETY: it writes one handle.
        let handle = Handle::made(|it| unsafe { context.driver.cuStreamCreate(it, flags) })?;
        Ok(Self { context: context.clone(), handle, is_ours: true })
    }

    /// # Safety
    /// `handle` must name a stream for as long as this value lives.
    pub unsafe fn foreign(context: &Arc<Context>, handle: usize) -> Self {
        Self { context: context.clone(), handle: Handle(pointer(handle as u64)), is_ours: false }
    }

    pub fn raw(&self) -> CUstream {
        self.handle.0
    }

    pub fn driver(&self) -> &Driver {
        &self.context.driver
    }

    /// Marks the end of the work that it has been given so far.
    pub fn mark(&self) -> Result<Marker> {
        // A thread that waits for it sleeps, and leaves its core to the user.
        let flags = CU_EVENT_BLOCKING_SYNC as c_uint | CU_EVENT_DISABLE_TIMING as c_uint;
        let spare = self.context.spare_events.lock().pop();
        // SAFETY: it writes one handle.
        let new = || Handle::made(|it| unsafe { self.driver().cuEventCreate(it, flags) });
        let marker = Marker { context: self.context.clone(), event: spare.map_or_else(new, Ok)? };
        // SAFETY: both are of this context. Waits that were made on the event before keep their meaning.
        unsafe { self.driver().cuEventRecord(marker.event.0, self.raw()) }.check()?;
        Ok(marker)
    }

    /// Puts its later work after a marker of any device, without blocking the host.
    pub fn wait_for(&self, marker: &Marker) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { self.driver().cuStreamWaitEvent(self.raw(), marker.event.0, 0) }.check()
    }

    /// Blocks until all its work has ended.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it is alive.
        unsafe { self.driver().cuStreamSynchronize(self.raw()) }.check()
    }

    /// # Safety
    /// Both ranges must be on this device and stay there until the copy ends, and must not overlap.
    pub unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver().cuMemcpyDtoDAsync_v2(to, from, bytes, self.raw()) }.check()
    }

    /// # Safety
    /// `to` must be on this device and `from` pinned, and the host must leave both until the copy ends.
    pub unsafe fn upload(&self, to: u64, from: *const u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver().cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.raw()) }.check()
    }

    /// # Safety
    /// As for [`upload`](Self::upload), the other way round.
    pub unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.driver().cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.raw()) }.check()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: this is its last use. The driver lets its work finish.
            self.context
                .clean_up(|driver| unsafe { driver.cuStreamDestroy_v2(self.raw()) }.ignore());
        }
    }
}

/// A point in a stream's work: a recorded CUDA event.
pub(crate) struct Marker {
    context: Arc<Context>,
    event: Handle<CUevent_st>,
}

impl Marker {
    /// Whether the stream has got there. A fault on the device is an error.
    pub fn is_reached(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: it is alive.
        let status = unsafe { self.context.driver.cuEventQuery(self.event.0) };
        if status.code == CUDA_ERROR_NOT_READY as c_uint {
            return Ok(false);
        }
        status.check().map(|()| true)
    }

    pub fn wait(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: it is alive.
        unsafe { self.context.driver.cuEventSynchronize(self.event.0) }.check()
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if !self.context.process.forked() {
            self.context.spare_events.lock().push(Handle(self.event.0));
        }
    }
}
