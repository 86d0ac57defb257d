//! The PJRT C API, version 0.114, for both directions: to be a plugin and to call one.
//!
//! Types have the names of XLA's `pjrt_c_api.h` without `PJRT_` and underscores, and fields have
//! the same names. The header says what each means; a test holds the layouts to it.
//!
//! Structs only ever grow at their end, and begin with the size that their writer knew.

#[macro_use]
mod declare;

mod api;
mod args;
mod extensions;
mod named;
pub mod proto;
mod types;

pub use api::{Api, ApiVersion, Call, Fallback, Function, GetPjrtApi};
pub use args::*;
pub use declare::{Declaration, Versioned};
pub use extensions::*;
pub use named::{NamedValue, NamedValues, Value};
pub use types::*;

/// The major version that is declared here. Other ones are incompatible.
pub const MAJOR_VERSION: i32 = 0;
/// The minor version that is declared here.
pub const MINOR_VERSION: i32 = 114;

/// The layout of every struct, for checking against a header.
pub fn declarations() -> Vec<Declaration> {
    [api::DECLARATIONS, extensions::DECLARATIONS, named::DECLARATIONS, types::DECLARATIONS]
        .into_iter()
        .chain(args::DECLARATIONS.iter().copied())
        .flatten()
        .copied()
        .collect()
}

/// A C array as a slice. An empty one may be null.
///
/// # Safety
/// Unless `length` is 0, `start` must point to that many values, unchanged for `'a`.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    if length == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, length) }
}

/// A copy of a C string that comes with its length.
///
/// # Safety
/// As for [`slice()`].
pub unsafe fn text(start: *const u8, length: usize) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { slice(start, length) }).into_owned()
}
