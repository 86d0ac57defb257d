//! Events.

use std::ffi::c_void;

use ferrule::{Error, Result};
use ferrule_core::Promise;
use ferrule_core::sync::Mutex;

use crate::error::{give_outcome, read_outcome};
use crate::handle::give;
use crate::{abi, blocking};

pub struct Event {
    inner: ferrule::Event,
    /// Only in one that C made, until C sets it.
    promise: Mutex<Option<Promise>>,
}

pub fn give_event(inner: ferrule::Event) -> *mut abi::Event {
    give(Event { inner, promise: Mutex::default() })
}

/// A pointer that C gave for use on any thread.
#[derive(Clone, Copy)]
pub struct UserData(pub *mut c_void);

// SAFETY: the API lets a plugin call back, and finish a transfer, from threads of its own.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    /// A closure that named the field would capture only the pointer, which is not `Send`.
    pub fn get(self) -> *mut c_void {
        self.0
    }
}

pub fn create(args: &mut abi::EventCreateArgs) -> Result<()> {
    let (promise, inner) = ferrule::Event::pending(None);
    args.event = give(Event { inner, promise: Mutex::new(Some(promise)) });
    Ok(())
}

pub unsafe fn set(this: &Event, args: &mut abi::EventSetArgs) -> Result<()> {
    let promise = this.promise.lock().take().ok_or_else(|| {
        Error::failed_precondition("only an event from PJRT_Event_Create can be set, and only once")
    })?;
    // SAFETY: the caller's promise.
    let outcome =
        unsafe { read_outcome(args.error_code, args.error_message, args.error_message_size) };
    promise.complete(outcome);
    Ok(())
}

pub fn is_ready(this: &Event, args: &mut abi::EventIsReadyArgs) -> Result<()> {
    args.is_ready = this.inner.is_complete();
    Ok(())
}

pub fn error(this: &Event, _: &mut abi::EventErrorArgs) -> Result<()> {
    let early = || Err(Error::failed_precondition("the event is not ready, so has no outcome"));
    this.inner.outcome().unwrap_or_else(early)
}

pub fn wait(this: &Event, _: &mut abi::EventAwaitArgs) -> Result<()> {
    blocking(|| this.inner.wait())
}

/// As in XLA, the callback runs on the thread that completes the event.
pub unsafe fn on_ready(this: &Event, args: &mut abi::EventOnReadyArgs) -> Result<()> {
    let callback = args.callback.ok_or_else(|| Error::invalid_argument("the callback is null"))?;
    let data = UserData(args.user_arg);
    // SAFETY: C asked for this one call.
    let call = move |outcome| unsafe { callback(give_outcome(outcome), data.get()) };
    match this.inner.outcome() {
        Some(outcome) => call(outcome),
        None => this.inner.on_complete(call),
    }
    Ok(())
}
