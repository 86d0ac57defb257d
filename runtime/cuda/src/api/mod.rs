//! NVIDIA's libraries, as tables of functions.
//!
//! Types and constants are cudarc's, and each signature is checked against its own. The loading is
//! ours, because cudarc's panics on a missing library or symbol, knows one major version, and reads
//! a status as an enum, which a newer library's would not fit.

#![allow(non_snake_case, reason = "the names are NVIDIA's")]

mod search;
mod tables;

use std::ffi::{CStr, c_char, c_uint};

use ferrule_core::{Error, Result};

pub(crate) use search::Search;
pub use search::add_site_packages;
pub(crate) use tables::{BlasApi, Driver, NcclApi, NvrtcApi};

/// A library that can say what its status codes mean.
pub(crate) trait Explain {
    fn explain(&self, call: &str, code: c_uint) -> Error;
}

/// What a call returned. Zero is success in every library.
#[must_use]
pub(crate) struct Status<'a, L> {
    library: &'a L,
    call: &'static str,
    pub code: c_uint,
}

impl<L: Explain> Status<'_, L> {
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.code == 0 { Ok(()) } else { Err(self.library.explain(self.call, self.code)) }
    }

    /// For cleaning up, where there is nobody to tell. After a fault every call fails.
    pub fn ignore(self) {
        if let Err(error) = self.check() {
            tracing::debug!("{error}");
        }
    }
}

/// A library's message, which may be missing.
///
/// # Safety
/// `text` must be null or a C string.
unsafe fn text(text: *const c_char) -> String {
    if text.is_null() {
        return "an unknown error".into();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// A library's name for one of its objects.
#[derive(Debug)]
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: these libraries' objects belong to no thread. Their owners say who may use them at once.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// The handle that a call writes to its argument.
    pub fn made<'a, L: Explain + 'a>(
        call: impl FnOnce(*mut *mut T) -> Status<'a, L>,
    ) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        call(&raw mut raw).check().map(|()| Self(raw))
    }
}

/// The number that a call writes to its argument.
pub(crate) fn asked<'a, T: Default, L: Explain + 'a>(
    call: impl FnOnce(*mut T) -> Status<'a, L>,
) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).check().map(|()| value)
}

/// A device's address, as the libraries above the driver take it.
pub(crate) fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
