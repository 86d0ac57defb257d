//! Who does a client's I/O.
//!
//! Handing a call to another thread and its reply back costs more than the call. So a caller runs
//! the client's event loop itself, and a background thread runs it only while nobody calls.

use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::Notify;

use crate::options::FOREVER;
use crate::os::Origin;
use crate::service::no_resources;

/// The background thread stands back until no call has begun for this long.
const LINGER: Duration = Duration::from_millis(10);

/// The clients that have been in a call ever since they started, and so need no thread yet.
static UNATTENDED: Mutex<Unattended> =
    Mutex::new(Unattended { watcher: None, drivers: Vec::new() });

struct Unattended {
    /// The process in which a thread watches this list, if one does.
    watcher: Option<Origin>,
    /// Each with the number of its calls that had ended at the last look.
    drivers: Vec<(Weak<Driver>, u64)>,
}

/// Gives each client its background thread when it first falls idle.
fn watch_unattended() {
    loop {
        thread::sleep(LINGER);
        let mut list = UNATTENDED.lock();
        list.drivers.retain_mut(|(driver, seen)| {
            let Some(driver) = driver.upgrade() else { return false };
            let is_idle = driver.calls.load(SeqCst) == *seen;
            *seen = driver.ended.load(SeqCst);
            let is_done = driver.is_stopped.load(SeqCst) && !driver.has_tasks();
            !(is_done || is_idle && driver.spawn().is_ok())
        });
        if list.drivers.is_empty() {
            list.watcher = None;
            return;
        }
    }
}

pub(crate) struct Driver {
    /// Taken only by `drop`.
    runtime: Option<Runtime>,
    /// How many calls have begun, and how many have ended.
    calls: AtomicU64,
    ended: AtomicU64,
    is_started: AtomicBool,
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
            ended: AtomicU64::new(0),
            is_started: AtomicBool::new(false),
            step_aside: Notify::new(),
            is_stopped: AtomicBool::new(false),
            thread: Mutex::new(None),
            origin: Origin::here(),
        }))
    }

    pub fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it lives until the drop")
    }

    /// Sees to it that the event loop runs between calls, from now on.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        if self.is_started.swap(true, SeqCst) {
            return Ok(());
        }
        // Never waited for: in a forked child, its holder may be gone.
        let Some(mut list) = UNATTENDED.try_lock() else { return self.spawn() };
        if !list.watcher.is_some_and(Origin::is_here) {
            let watcher = thread::Builder::new().name("ferrule-clients".into());
            if watcher.spawn(watch_unattended).is_err() {
                return self.spawn();
            }
            *list = Unattended { watcher: Some(Origin::here()), drivers: Vec::new() };
        }
        list.drivers.push((Arc::downgrade(self), self.ended.load(SeqCst)));
        Ok(())
    }

    fn spawn(self: &Arc<Self>) -> Result<()> {
        let (builder, driver) =
            (thread::Builder::new().name("ferrule-client".into()), self.clone());
        let mut thread = self.thread.lock();
        *thread = Some(builder.spawn(move || driver.stand_in()).map_err(no_resources)?);
        Ok(())
    }

    fn has_tasks(&self) -> bool {
        self.runtime().metrics().num_alive_tasks() > 0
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
            while self.has_tasks() {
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
        let _ending = Ending(&self.ended);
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

struct Ending<'a>(&'a AtomicU64);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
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
