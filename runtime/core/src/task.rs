//! Running work so that neither a panic nor deep recursion can end the process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::sync::Mutex;
use crate::{Cancel, Error, Event, Producer, Result, StandardFloats};

/// Enough for every pass to recurse as deep as the IR may nest, even without optimization. Only
/// the pages that are touched cost memory.
const STACK_BYTES: usize = 128 << 20;

/// Runs `work`, and turns a panic into `INTERNAL`.
#[inline]
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::internal(format!("a panic was caught: {text}")))
    })
}

/// Starts a thread with a deep stack.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let _inherited = StandardFloats::enter();
    match builder.spawn(work) {
        Ok(_) => Ok(()),
        Err(cause) => Err(Error::resource_exhausted(format!("cannot start a thread: {cause}"))),
    }
}

impl Producer for Cancel {
    fn interrupt(&self) {
        self.cancel();
    }
}

/// Runs compiler work on a deep stack, and waits for it in a way that can be interrupted.
#[doc(hidden)]
pub fn run_compiler<T: Send + 'static>(
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    run_interruptibly("ferrule-compile", work)
}

/// Runs work on a thread of this name. If the wait is interrupted, the work is left to end alone.
pub fn run_interruptibly<T: Send + 'static>(
    name: &str,
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancel = Cancel::default();
    let (promise, event) = Event::pending(Some(Arc::new(cancel.clone())));
    let slot = Arc::new(Mutex::new(None));
    let filled = slot.clone();
    spawn(name, move || {
        let outcome = catch_panic(|| work(&cancel));
        promise.complete(outcome.map(move |value| *filled.lock() = Some(value)));
    })?;
    event.wait()?;
    Ok(slot.lock().take().expect("the slot is filled before the event succeeds"))
}
