//! Following a plugin's events with ours, and carrying errors across.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use ferrule_core::sync::Mutex;
use ferrule_core::{Cancel, Error, Event, Producer, Promise, Result, catch_panic};

use crate::abi;
use crate::library::Plugin;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the plugin is waiting for this thread, which may be one of its own.
pub fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs code that the plugin called and that has no way to fail.
pub fn as_callback(work: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    // A panic drops the promises that it held, which fails their events.
    _ = catch_panic(|| {
        work();
        Ok(())
    });
    IN_CALLBACK.set(outer);
}

/// What a callback returns: null, or an error of the plugin's own kind.
///
/// # Safety
/// `make` must be what the plugin passed to the callback.
pub unsafe fn to_plugin(outcome: Result<()>, make: *mut abi::CallbackError) -> *mut abi::Error {
    let Err(error) = outcome else { return std::ptr::null_mut() };
    // SAFETY: the caller's promise; the plugin copies the message.
    unsafe { (*make)(error.code() as i32, error.message().as_ptr(), error.message().len()) }
}

/// Calls `then` with the outcome of one of the plugin's events, on whichever thread has it first.
///
/// # Safety
/// `event` must be alive and is destroyed. Null stands for work that has succeeded.
pub unsafe fn follow<F>(plugin: &'static Plugin, event: *mut abi::Event, then: F)
where
    F: FnOnce(Result<()>) + Send + 'static,
{
    type Follower<F> = (&'static Plugin, *mut abi::Event, F);
    unsafe extern "C" fn ready<F: FnOnce(Result<()>)>(
        error: *mut abi::Error,
        follower: *mut c_void,
    ) {
        // SAFETY: this is the one call for the box made below, and the error is ours to destroy.
        as_callback(|| unsafe {
            let (plugin, event, then) = *Box::from_raw(follower.cast::<Follower<F>>());
            let outcome = plugin.api.outcome(error);
            _ = call!(plugin, EventDestroyArgs { event });
            then(outcome);
        });
    }
    if event.is_null() {
        return then(Ok(()));
    }
    let follower = Box::into_raw(Box::<Follower<F>>::new((plugin, event, then)));
    // SAFETY: the event is alive, and a plugin that refuses the callback never calls it.
    unsafe {
        let (callback, user_arg) = (Some(ready::<F> as _), follower.cast());
        if call!(plugin, EventOnReadyArgs { event, callback, user_arg }).is_err() {
            let outcome = call!(plugin, EventAwaitArgs { event }).map(drop);
            _ = call!(plugin, EventDestroyArgs { event });
            (Box::from_raw(follower).2)(outcome);
        }
    }
}

/// Our side of a launch or a transfer that the plugin is doing.
pub struct Work {
    /// Stops it waiting for the host. The API has no way to stop a computation.
    pub cancel: Cancel,
    /// Why the host failed it.
    failure: Mutex<Option<Error>>,
    /// The inputs that had not succeeded when it was started.
    inputs: Mutex<Vec<Event>>,
    promise: Mutex<Option<Promise>>,
}

impl Work {
    /// The work and its event, which waits for [`finish`](Self::finish).
    pub fn start<'a>(inputs: impl IntoIterator<Item = &'a Event>) -> (Arc<Self>, Event) {
        let open = inputs.into_iter().filter(|input| input.outcome() != Some(Ok(())));
        let work = Arc::new(Self {
            cancel: Cancel::default(),
            failure: Mutex::default(),
            inputs: Mutex::new(open.cloned().collect()),
            promise: Mutex::default(),
        });
        let (promise, event) = Event::pending(Some(work.clone()));
        *work.promise.lock() = Some(promise);
        (work, event)
    }

    pub fn fail(&self, cause: Error) {
        self.failure.lock().get_or_insert(cause);
    }

    /// Completes the event. Plugins reword the errors that they pass on, so the failure of the
    /// host or of an input is given in place of the plugin's.
    pub fn finish(&self, outcome: Result<()>) {
        let outcome = self.failure.lock().take().map_or(outcome, Err);
        let inputs = std::mem::take(&mut *self.inputs.lock());
        let Some(promise) = self.promise.lock().take() else { return };
        match outcome {
            Ok(()) => promise.complete(Ok(())),
            Err(own) => blame(promise, own, inputs.into_iter()),
        }
    }
}

fn blame(promise: Promise, own: Error, mut inputs: std::vec::IntoIter<Event>) {
    match inputs.find(|input| input.outcome() != Some(Ok(()))) {
        None => promise.complete(Err(own)),
        Some(input) => input.on_complete(|outcome| match outcome {
            Ok(()) => blame(promise, own, inputs),
            failed => promise.complete(failed),
        }),
    }
}

impl Producer for Work {
    fn interrupt(&self) {
        self.cancel.cancel();
        let inputs = self.inputs.lock().clone();
        inputs.iter().for_each(Event::interrupt);
    }
}
