//! Errors and events.

use std::ffi::c_void;

use crate::{Error, ErrorCode, Event, PayloadVisitor};

structs! {
    versioned {
        ErrorDestroyArgs { error: *mut Error }
        ErrorMessageArgs { error: *const Error, message: *const u8, message_size: usize }
        ErrorGetCodeArgs { error: *const Error, code: ErrorCode }
        ErrorForEachPayloadArgs {
            error: *const Error,
            visitor: Option<PayloadVisitor>,
            user_arg: *mut c_void,
        }

        EventDestroyArgs { event: *mut Event }
        EventIsReadyArgs { event: *mut Event, is_ready: bool }
        EventErrorArgs { event: *mut Event }
        EventAwaitArgs { event: *mut Event }
        EventOnReadyArgs {
            event: *mut Event,
            callback: Option<unsafe extern "C" fn(*mut Error, *mut c_void)>,
            user_arg: *mut c_void,
        }
        EventCreateArgs { event: *mut Event }
        EventSetArgs {
            event: *mut Event,
            error_code: ErrorCode,
            error_message: *const u8,
            error_message_size: usize,
        }
    }
}
