//! Our objects, as the opaque pointers that C holds.

use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use ferrule::{Error, Result};

use crate::{abi, buffer, channels, client, device, error, event, executable, layout, memory};

/// One of the C API's opaque types.
pub trait Handle: Sized {
    /// What it really points to.
    type Object;
    const NAME: &'static str;
}

macro_rules! handles {
    ($($handle:ident => $object:ty,)*) => {$(
        impl Handle for abi::$handle {
            type Object = $object;
            const NAME: &'static str = stringify!($handle);
        }
    )*};
}

handles! {
    Buffer => buffer::Buffer,
    Client => client::Client,
    CopyToDeviceStream => channels::Stream,
    Device => device::Device,
    DeviceDescription => device::Device,
    Error => error::Failure,
    Event => event::Event,
    Executable => std::sync::Arc<executable::Executable>,
    LayoutsMemoryLayout => layout::RowMajor,
    LoadedExecutable => std::sync::Arc<executable::Executable>,
    Memory => memory::Memory,
}

/// Hands an object to C, until it comes back to [`destroy`].
pub fn give<H: Handle>(object: H::Object) -> *mut H {
    Box::into_raw(Box::new(object)).cast()
}

/// Shows C an object that stays ours.
pub fn lend<H: Handle>(object: &H::Object) -> *mut H {
    ptr::from_ref(object).cast_mut().cast()
}

/// # Safety
/// `handle` must be null, or from [`give`] or [`lend`] with its object alive for `'a`.
pub unsafe fn object<'a, H: Handle>(handle: *const H) -> Result<&'a H::Object> {
    // SAFETY: the caller's promise.
    let object = unsafe { handle.cast::<H::Object>().as_ref() };
    object.ok_or_else(|| Error::invalid_argument(format!("the PJRT_{} is null", H::NAME)))
}

/// # Safety
/// `handle` must be null, or from [`give`] and never used again.
pub unsafe fn destroy<H: Handle>(handle: *mut H) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(handle.cast::<H::Object>()) });
    }
}

/// A client, or one of its devices or memories. C must keep a client for as long as it uses the
/// buffers and executables that hold these, and dropping those does not look inside.
pub struct Part<T>(NonNull<T>);

// SAFETY: it gives only shared references.
unsafe impl<T: Sync> Send for Part<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Part<T> {}

impl<T> From<&T> for Part<T> {
    fn from(part: &T) -> Self {
        Self(part.into())
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the client is alive, and its parts never move.
        unsafe { self.0.as_ref() }
    }
}

/// A C array of pointers to objects that stay ours.
pub struct List<H>(Vec<*mut H>);

// SAFETY: only C follows the pointers.
unsafe impl<H> Send for List<H> {}
// SAFETY: as above.
unsafe impl<H> Sync for List<H> {}

impl<'a, H: Handle<Object: 'a>> FromIterator<&'a H::Object> for List<H> {
    fn from_iter<I: IntoIterator<Item = &'a H::Object>>(objects: I) -> Self {
        Self(objects.into_iter().map(lend).collect())
    }
}

impl<H> List<H> {
    pub fn as_raw(&self) -> (*const *mut H, usize) {
        (self.0.as_ptr(), self.0.len())
    }
}

/// Strings, as a C array of pointers and one of lengths.
pub struct Strings {
    starts: List<u8>,
    sizes: Vec<usize>,
    _strings: Vec<Vec<u8>>,
}

impl<S: Into<Vec<u8>>> FromIterator<S> for Strings {
    fn from_iter<I: IntoIterator<Item = S>>(strings: I) -> Self {
        let mut strings: Vec<_> = strings.into_iter().map(S::into).collect();
        let starts = List(strings.iter_mut().map(Vec::as_mut_ptr).collect());
        Self { starts, sizes: strings.iter().map(Vec::len).collect(), _strings: strings }
    }
}

impl Strings {
    /// The pointers, the lengths, and how many there are.
    pub fn as_raw(&self) -> (*const *const u8, *const usize, usize) {
        (self.starts.0.as_ptr().cast(), self.sizes.as_ptr(), self.sizes.len())
    }
}

/// A string as C takes it.
pub fn raw_text(text: &str) -> (*const u8, usize) {
    (text.as_ptr(), text.len())
}

/// Bytes for C to free: their start and length, their owner, and what frees that.
pub fn give_bytes(bytes: Vec<u8>) -> (*const u8, usize, *mut c_void, abi::Deleter) {
    unsafe extern "C" fn free(owner: *mut c_void) {
        // SAFETY: C calls this once, with the box below.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
    }
    (bytes.as_ptr(), bytes.len(), Box::into_raw(Box::new(bytes)).cast(), Some(free))
}
