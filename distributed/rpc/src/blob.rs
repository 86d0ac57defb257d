//! The memory that a message's bytes arrive in.

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use ferrule_core::{Error, Result};
use ferrule_transport::Lease;

/// What JAX asks of memory that it is to use in place.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

enum Memory {
    Heap { base: NonNull<u8>, layout: Layout },
    Shared(Lease),
}

/// Writable bytes that start on a cache line.
pub struct Blob {
    memory: Memory,
    bytes: *mut [u8],
}

// SAFETY: a blob owns its memory. Whoever writes through `as_ptr` answers for other readers.
unsafe impl Send for Blob {}
// SAFETY: as above.
unsafe impl Sync for Blob {}

impl Blob {
    pub(crate) fn zeroed(length: usize) -> Result<Self> {
        // Aligning by hand keeps to `calloc`, which does not touch fresh pages.
        let layout = Layout::array::<u8>(length.saturating_add(ALIGNMENT)).ok();
        // SAFETY: the layout's size is not zero.
        let base = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        let Some((base, layout)) = base.zip(layout) else {
            return Err(Error::resource_exhausted(format!("no memory for {length} bytes")));
        };
        let start = base.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT));
        let bytes = ptr::slice_from_raw_parts_mut(start, length);
        prefer_huge_pages(bytes);
        Ok(Self { memory: Memory::Heap { base, layout }, bytes })
    }

    pub(crate) fn shared(lease: Lease) -> Self {
        Self { bytes: lease.memory(), memory: Memory::Shared(lease) }
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        match &self.memory {
            Memory::Shared(lease) => Some(lease),
            Memory::Heap { .. } => None,
        }
    }

    /// The bytes, for arrays that are made on them. They stay until the blob is dropped.
    pub fn as_ptr(&self) -> *mut [u8] {
        self.bytes
    }

    /// The bytes.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is initialized, and a lease is one process's at a time.
        unsafe { &*self.bytes }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and nothing else has the blob.
        unsafe { &mut *self.bytes }
    }
}

/// Faulting in small pages costs several times the copy that fills them.
fn prefer_huge_pages(bytes: *mut [u8]) {
    let skipped = bytes.addr().next_multiple_of(HUGE_PAGE) - bytes.addr();
    let length = bytes.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies in the bytes, and the advice changes no contents. It fails where
        // there are no huge pages, which only costs speed.
        unsafe {
            libc::madvise(bytes.cast::<u8>().add(skipped).cast(), length, libc::MADV_HUGEPAGE)
        };
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if let Memory::Heap { base, layout } = self.memory {
            // SAFETY: `zeroed` allocated this with this layout.
            unsafe { alloc::dealloc(base.as_ptr(), layout) };
        }
    }
}
