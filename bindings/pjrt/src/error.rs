//! Errors, on their way to C and back.

use std::ffi::c_void;
use std::ptr;

use abi::{ErrorCode, ErrorFunctionTable};
use ferrule::{Code, Error, Result};

use crate::abi;
use crate::handle::{self, give, object, raw_text};

#[repr(C)]
pub struct Failure {
    header: abi::Error,
    error: Error,
}

/// Null for success, and otherwise an error that C must destroy.
#[inline]
pub fn give_outcome(outcome: Result<()>) -> *mut abi::Error {
    const FUNCTIONS: &ErrorFunctionTable = &ErrorFunctionTable {
        struct_size: size_of::<ErrorFunctionTable>(),
        instance_size: size_of::<abi::Error>(),
        extension_start: ptr::null_mut(),
        destroy: Some(destroy_failure),
        message: Some(message_of),
        get_code: Some(code_of),
        for_each_payload: Some(no_payloads),
    };
    match outcome {
        Ok(()) => ptr::null_mut(),
        Err(error) => give(Failure { header: abi::Error { vtable: FUNCTIONS }, error }),
    }
}

/// Takes what a callback returned: null, or an error from [`callback_error`].
pub unsafe fn take_outcome(failure: *mut abi::Error) -> Result<()> {
    // SAFETY: the error is ours, and C has let go of it.
    unsafe {
        let Ok(Failure { error, .. }) = object(failure) else { return Ok(()) };
        let error = error.clone();
        handle::destroy(failure);
        Err(error)
    }
}

/// The outcome with a code and a message from C.
pub unsafe fn read_outcome(code: ErrorCode, message: *const u8, size: usize) -> Result<()> {
    match code {
        0 => Ok(()),
        // SAFETY: the caller's promise.
        _ => Err(Error::new(Code::from_number(code), unsafe { abi::text(message, size) })),
    }
}

/// How a caller's callback makes an error of ours.
pub fn callback_error() -> *mut abi::CallbackError {
    unsafe extern "C" fn make(code: ErrorCode, message: *const u8, size: usize) -> *mut abi::Error {
        // SAFETY: C passes a string with its length.
        give_outcome(unsafe { read_outcome(code, message, size) })
    }
    static MAKE: abi::CallbackError = make;
    (&raw const MAKE).cast_mut()
}

unsafe extern "C" fn destroy_failure(failure: *mut abi::Error) {
    // SAFETY: C gives up an error that it had from us.
    unsafe { handle::destroy(failure) };
}

unsafe extern "C" fn message_of(
    failure: *const abi::Error,
    text: *mut *const u8,
    size: *mut usize,
) {
    // SAFETY: C passes a live error of ours, and room for the answer.
    unsafe { (*text, *size) = raw_text(object(failure).map_or("", |it| it.error.message())) };
}

unsafe extern "C" fn code_of(failure: *const abi::Error) -> ErrorCode {
    // SAFETY: C passes a live error of ours.
    unsafe { object(failure) }.map_or(0, |failure| failure.error.code() as ErrorCode)
}

extern "C" fn no_payloads(_: *const abi::Error, _: Option<abi::PayloadVisitor>, _: *mut c_void) {}

pub unsafe extern "C" fn destroy(args: *mut abi::ErrorDestroyArgs) {
    // SAFETY: C passes its own struct.
    unsafe { args.as_ref().inspect(|args| destroy_failure(args.error)) };
}

pub unsafe extern "C" fn message(args: *mut abi::ErrorMessageArgs) {
    // SAFETY: C passes its own struct.
    unsafe {
        if let Some(args) = args.as_mut() {
            message_of(args.error, &mut args.message, &mut args.message_size);
        }
    }
}

pub fn code(this: &Failure, args: &mut abi::ErrorGetCodeArgs) -> Result<()> {
    args.code = this.error.code() as ErrorCode;
    Ok(())
}
