//! How the executor calls an op's code.

use ferrule_core::{Cancel, Result};

use crate::{Isa, Pool};

/// The machine that a kernel is planned for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// One of [`Isa::available`].
    pub isa: Isa,
    /// The most threads that a [`Call`] will bring. It may change speed, never a result's bits.
    pub threads: usize,
}

/// One op, planned for its shapes. Running it allocates nothing large.
pub trait Kernel: Send + Sync {
    /// The size of [`Call::scratch`].
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// A rough run time on one thread, in nanoseconds.
    fn cost(&self) -> u64;

    /// Fills the outputs.
    ///
    /// # Safety
    /// The pointers in `call` must be as its fields say, for the shapes that were planned.
    unsafe fn run(&self, call: &Call<'_>) -> Result<()>;
}

/// The memory and threads of one kernel run. Tensors are aligned only to their element (or to its
/// real part), and are dense unless the kernel was planned with strides.
pub struct Call<'a> {
    /// The op's operands.
    pub inputs: &'a [*const u8],
    /// The op's results. They overlap nothing, unless the kernel says that it works in place.
    pub outputs: &'a [*mut u8],
    /// [`Kernel::scratch_bytes`] of this call's own, aligned to 64, with any contents.
    pub scratch: *mut u8,
    /// The threads to share the work with.
    pub pool: &'a Pool,
    /// To be polled by work that can take more than about 100 ms.
    pub cancel: &'a Cancel,
}

/// Raw pointers that the tasks of one [`Pool::for_each`] may all see.
#[derive(Clone, Copy)]
pub struct Shared<T>(T);

// SAFETY: whoever calls `new` promises that the tasks' accesses do not race.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Wraps pointers for other threads.
    ///
    /// # Safety
    /// No task may use them to write what another task reads or writes.
    pub unsafe fn new(pointers: T) -> Self {
        Self(pointers)
    }

    /// The pointers.
    pub fn get(&self) -> &T {
        &self.0
    }
}
