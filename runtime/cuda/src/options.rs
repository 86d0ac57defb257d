//! The user's choices.

use std::path::PathBuf;
use std::time::Duration;

use ferrule_core::{Error, Result};

/// The choices for a GPU client. Start from `default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuOptions {
    /// Whether calls return before the work that they start has ended.
    pub asynchronous: bool,
    /// How each device's memory is handed out.
    pub allocator: GpuAllocatorConfig,
    /// The devices to use, by CUDA's ordinals. By default all that the process can see.
    pub allowed_devices: Option<Vec<usize>>,
    /// What the client calls its platform. By default `gpu`.
    pub platform_name: Option<String>,
    /// Folders to look in for NVIDIA's libraries, before those in `FERRULE_CUDA_PATH`.
    pub library_paths: Vec<PathBuf>,
    /// Where compiled kernels are kept, or nowhere if it is empty. By default `FERRULE_CACHE_DIR`,
    /// or else `ferrule` in the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// The longest that a device waits for a launch with collectives: 10 minutes.
    pub collective_timeout: Duration,
}

impl Default for GpuOptions {
    fn default() -> Self {
        Self {
            asynchronous: true,
            allocator: GpuAllocatorConfig::default(),
            allowed_devices: None,
            platform_name: None,
            library_paths: Vec::new(),
            cache_dir: None,
            collective_timeout: Duration::from_secs(10 * 60),
        }
    }
}

impl GpuOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let fraction = self.allocator.memory_fraction;
        let why = if !(fraction > 0.0 && fraction <= 1.0) {
            format!("memory_fraction must be above 0 and at most 1, not {fraction}")
        } else if self.allowed_devices.as_ref().is_some_and(Vec::is_empty) {
            "allowed_devices names no device".into()
        } else if self.platform_name.as_ref().is_some_and(String::is_empty) {
            "platform_name is empty".into()
        } else if self.collective_timeout.is_zero() {
            "the collective timeout must be more than 0".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument(why))
    }
}

/// How a GPU's memory is handed out. Start from `default()` and set fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuAllocatorConfig {
    /// Which allocator.
    pub kind: GpuAllocatorKind,
    /// The most that the client may use, as a share of what is free when it is made: 0.75.
    pub memory_fraction: f64,
    /// Whether it takes all of that at once, and keeps it. [`GpuAllocatorKind::Platform`] never does.
    pub preallocate: bool,
}

impl Default for GpuAllocatorConfig {
    fn default() -> Self {
        Self { kind: GpuAllocatorKind::Default, memory_fraction: 0.75, preallocate: true }
    }
}

/// A way to hand out a GPU's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuAllocatorKind {
    /// The same as [`Bfc`](Self::Bfc).
    #[default]
    Default,
    /// Asks the driver for each buffer and gives each back. It is slow, and holds the least.
    Platform,
    /// Cuts buffers from large regions, by best fit, and joins free neighbours.
    Bfc,
    /// The driver's own stream-ordered pool.
    CudaAsync,
}
