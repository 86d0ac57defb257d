//! Who does a client's I/O.
//!
//! Handing a call to another thread and its reply back costs more than the call. So a caller runs
//! the client's event loop itself, and a background thread runs it only while nobody calls.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_core::{Error, Result};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Notify;

use crate::options::FOREVER;
use crate::os::Origin;
use crate::service::no_resources;

/// The background thread stands back until no call has begun for this long.
const LINGER: Duration = Duration::from_millis(10);

pub(crate) struct Driver {
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
    calls: AtomicU64,
    step_aside: Notify,
    is_stopped: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
    pub origin: Origin,
}

impl Driver {
    pub fn new() -> Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_io_events_per_tick(8)
            .thread_keep_alive(Duration::ZERO)
            .build();
        Ok(Arc::new(Self {
            runtime: Some(runtime.map_err(no_resources)?),
            calls: AtomicU64::new(0),
            step_aside: Notify::new(),
            is_stopped: AtomicBool::new(false),
            thread: Mutex::new(None),
            origin: Origin::here(),
        }))
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it lives until the drop")
    }

    /// Starts the background thread, unless it runs.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let (builder, driver) =
                (thread::Builder::new().name("ferrule-client".into()), self.clone());
            *thread = Some(builder.spawn(move || driver.stand_in()).map_err(no_resources)?);
        }
        Ok(())
    }

    fn stand_in(&self) {
        let mut seen = self.calls.load(SeqCst);
        while !self.is_stopped.load(SeqCst) {
            thread::park_timeout(LINGER);
            // Made before the checks, so that it sees a call or a stop that comes after them.
            let asked = self.step_aside.notified();
            let calls = self.calls.load(SeqCst);
            if calls == seen && !self.is_stopped.load(SeqCst) {
                self.runtime().block_on(asked);
            }
            seen = calls;
        }
        // The connection closes only when its task runs, and no caller may come to run it.
        self.runtime().block_on(async {
            tokio::task::yield_now().await;
            while self.runtime().metrics().num_alive_tasks() > 0 {
                tokio::time::sleep(LINGER).await;
            }
        });
    }

    /// Lets the background thread end once the tasks have, which the end of the session causes.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.step_aside.notify_waiters();
        if let Some(thread) = &*self.thread.lock() {
            thread.thread().unpark();
        }
    }

    fn run<T: Send>(&self, future: impl Future<Output = T> + Send) -> Result<T> {
        self.calls.fetch_add(1, SeqCst);
        self.step_aside.notify_waiters();
        if Handle::try_current().is_err() {
            return Ok(self.runtime().block_on(future));
        }
        // The caller is inside a runtime of its own, and tokio lets no thread enter a second.
        thread::scope(|scope| {
            let helper =
                thread::Builder::new().spawn_scoped(scope, || self.runtime().block_on(future));
            helper.map_err(no_resources)?.join().map_err(|_| Error::internal("a call panicked"))
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        match self.runtime.take() {
            Some(runtime) if self.origin.is_here() => runtime.shutdown_background(),
            // A forked child shares the parent's event queue, and must leave it alone.
            runtime => std::mem::forget((runtime, self.thread.get_mut().take())),
        }
    }
}

/// A call, which is made by waiting for it. Dropping it abandons the call.
#[must_use = "nothing is sent until this is waited for"]
pub struct Pending<'a, T> {
    driver: &'a Driver,
    future: Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>,
}

impl<'a, T: Send> Pending<'a, T> {
    pub(super) fn new(
        driver: &'a Driver,
        future: impl Future<Output = Result<T>> + Send + 'a,
    ) -> Self {
        Self { driver, future: Box::pin(future) }
    }

    /// Blocks until the call ends.
    pub fn wait(self) -> Result<T> {
        self.driver.origin.check("coordination client")?;
        self.driver.run(self.future)?
    }

    /// Blocks for `slice` at most. After `None`, call it again to go on.
    pub fn wait_timeout(&mut self, slice: Duration) -> Option<Result<T>> {
        let future = &mut self.future;
        let sliced = async { tokio::time::timeout(slice.min(FOREVER), future).await.ok() };
        let ran =
            self.driver.origin.check("coordination client").and_then(|()| self.driver.run(sliced));
        ran.unwrap_or_else(|error| Some(Err(error)))
    }
}
