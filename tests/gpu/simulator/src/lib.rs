//! One shared library that stands in for libcuda, NVRTC, cuBLASLt and NCCL.
//!
//! It is stricter than a device. Work runs only when the host waits for it, and then only what that
//! wait needs. Device addresses mean nothing to the host. Every access by a kernel, copy, product or
//! collective is checked against its allocation, and against the accesses of other streams that no
//! event orders it with. A kernel's are also checked against those of its other threads. What the
//! back end does not use is refused rather than guessed at.
//!
//! The error strings of a failed call say which rule was broken.

#![allow(non_snake_case, reason = "the names are NVIDIA's")]

mod cublas;
mod driver;
mod install;
mod kernel;
mod memory;
mod nccl;
mod nvrtc;
mod races;
mod world;

pub use install::{install, kernel_folder};

use std::cell::RefCell;
use std::ffi::{CString, c_char};

thread_local! {
    static COMPLAINT: RefCell<CString> = RefCell::default();
}

/// Notes why this thread's call is about to fail with `status`.
fn complain<S>(status: S, why: impl Into<String>) -> S {
    COMPLAINT.set(CString::new(why.into().replace('\0', " ")).expect("it has no zero"));
    status
}

/// The reason for this thread's latest failure, valid until its next.
fn complaint() -> *const c_char {
    COMPLAINT.with_borrow(|text| text.as_ptr())
}

/// Returns `status` from the enclosing function, with a reason, unless a rule holds.
macro_rules! require {
    ($rule:expr, $status:expr, $($why:tt)*) => {
        if !$rule {
            return Err($crate::complain($status, format!($($why)*)));
        }
    };
}
use require;
