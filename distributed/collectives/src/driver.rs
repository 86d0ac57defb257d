//! Which thread runs the engine.
//!
//! A thread that waits for work runs it itself, so that a blocking call wakes no other. The group's
//! own thread looks in every millisecond, takes over what nobody waits for, and stops looking when
//! it has had nothing to do for a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Error, Event, ForkGuard, Producer, Result};
use ferrule_transport::Bell;

use crate::engine::{Engine, Fault, Job};

/// Operations up to this size are begun on the calling thread.
pub(crate) const SMALL_BYTES: usize = 64 << 10;

const TICK: Duration = Duration::from_millis(1);
const TICKS_BEFORE_DOZING: u32 = 10;

/// How long to try again before sleeping: at first at once, then giving way to other threads.
#[derive(Clone, Copy)]
struct Spin {
    eagerly: Duration,
    in_all: Duration,
}

impl Spin {
    /// Outlasts the time that a sleeping peer takes to wake, or the two would sleep in turns.
    const FOREGROUND: Self =
        Self { eagerly: Duration::from_micros(4), in_all: Duration::from_micros(200) };
    /// For a thread that competes for its core: with the program, or with other ranks.
    const MODEST: Self = Self { eagerly: Duration::ZERO, in_all: Duration::from_micros(50) };
}

#[derive(Default)]
struct Inbox {
    jobs: Vec<Job>,
    timeout: Option<Duration>,
    stop: Option<Fault>,
    is_dozing: bool,
    /// The group has been dropped, and closes once its work is done.
    is_retired: bool,
}

pub(crate) struct Driver {
    /// None once the group has ended.
    engine: Mutex<Option<Engine>>,
    failure: OnceLock<Error>,
    inbox: Mutex<Inbox>,
    has_mail: AtomicBool,
    is_busy: AtomicBool,
    /// A waiting thread has the engine or wants it. The group's own gives way.
    has_helper: AtomicBool,
    is_asleep: AtomicBool,
    bell: Bell,
    alarm: Condvar,
    spin: Spin,
    culprits: Mutex<Vec<usize>>,
    process: ForkGuard,
}

impl Driver {
    /// `is_crowded` says that this host has more ranks than cores.
    pub(crate) fn start(engine: Engine, is_crowded: bool) -> Result<Arc<Self>> {
        let failed = |cause| Error::resource_exhausted(format!("cannot start a group: {cause}"));
        let driver = Arc::new(Self {
            engine: Mutex::new(Some(engine)),
            failure: OnceLock::new(),
            inbox: Mutex::default(),
            has_mail: AtomicBool::new(false),
            is_busy: AtomicBool::new(false),
            has_helper: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
            bell: Bell::new().map_err(failed)?,
            alarm: Condvar::default(),
            spin: if is_crowded { Spin::MODEST } else { Spin::FOREGROUND },
            culprits: Mutex::default(),
            process: ForkGuard::new(),
        });
        let (own, builder) = (driver.clone(), std::thread::Builder::new());
        builder.name("ferrule-group".into()).spawn(move || own.attend()).map_err(failed)?;
        Ok(driver)
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.process.forked() {
            return Err(Error::failed_precondition(
                "this group was made before the process called fork(), and stayed in the parent",
            ));
        }
        Ok(())
    }

    /// The ranks that held this one up when it last looked.
    pub(crate) fn culprits(&self) -> Vec<usize> {
        self.culprits.lock().clone()
    }

    fn post(&self, write: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        write(&mut inbox);
        self.has_mail.store(true, SeqCst);
        self.rouse(&mut inbox);
        drop(inbox);
        self.wake_sleeper();
    }

    fn rouse(&self, inbox: &mut Inbox) {
        if std::mem::take(&mut inbox.is_dozing) {
            self.alarm.notify_all();
        }
    }

    /// Whoever sleeps with the engine sets the flag and then looks for mail and helpers once more.
    fn wake_sleeper(&self) {
        if self.is_asleep.load(SeqCst) {
            self.bell.ring();
        }
    }

    /// Never blocks. What `is_small` is begun at once, if no other thread has the engine.
    pub(crate) fn submit(&self, job: Job, is_small: bool) {
        self.post(|inbox| inbox.jobs.push(job));
        if self.failure.get().is_some() {
            self.refuse_mail();
        } else if is_small && let Some(mut engine) = self.engine.try_lock() {
            self.turn(&mut engine, Engine::step);
        }
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        if !self.process.forked() {
            self.post(|inbox| inbox.timeout = Some(timeout));
        }
    }

    /// Ends the group, and returns when nothing uses an operand any more.
    pub(crate) fn stop(&self, fault: Fault) {
        if !self.process.forked() {
            self.post(|inbox| _ = inbox.stop.get_or_insert(fault));
            self.turn(&mut self.engine.lock(), |_| Ok(()));
        }
    }

    /// Like [`stop`](Self::stop), but if a thread has the engine, the rest is left to it.
    pub(crate) fn stop_soon(&self, fault: Fault) {
        if !self.process.forked() {
            self.post(|inbox| _ = inbox.stop.get_or_insert(fault));
            if let Some(mut engine) = self.engine.try_lock() {
                self.turn(&mut engine, |_| Ok(()));
            }
        }
    }

    /// Closes the group once its work is done. Never blocks for long.
    pub(crate) fn retire(&self) {
        if self.process.forked() {
            return;
        }
        if self.has_work() {
            self.post(|inbox| inbox.is_retired = true);
        } else {
            self.end(&mut self.engine.lock(), Fault::Closed);
        }
    }

    fn has_work(&self) -> bool {
        self.has_mail.load(SeqCst) || self.is_busy.load(SeqCst)
    }

    fn refuse_mail(&self) {
        if let Some(error) = self.failure.get() {
            let jobs = std::mem::take(&mut self.inbox.lock().jobs);
            jobs.into_iter().for_each(|job| job.refuse(error));
        }
    }

    fn end(&self, slot: &mut Option<Engine>, fault: Fault) {
        if let Some(engine) = slot.take() {
            self.failure.get_or_init(|| engine.stop(fault));
            self.refuse_mail();
            self.rouse(&mut self.inbox.lock());
        }
    }

    fn read_mail(&self, engine: &mut Engine) -> Result<(), Fault> {
        let mut inbox = self.inbox.lock();
        self.is_busy.store(true, SeqCst);
        self.has_mail.store(false, SeqCst);
        if let Some(timeout) = inbox.timeout.take() {
            engine.set_timeout(timeout);
        }
        inbox.stop.take().map_or(Ok(()), Err)?;
        let mut jobs = std::mem::take(&mut inbox.jobs).into_iter();
        drop(inbox);
        // After a fault the rest go back, to be refused with its error.
        let outcome = jobs.try_for_each(|job| engine.start(job));
        outcome.inspect_err(|_| self.inbox.lock().jobs.extend(jobs))
    }

    /// Takes in the mail and does `work`. Gives nothing if the group has ended.
    fn turn<T>(
        &self,
        slot: &mut Option<Engine>,
        work: impl FnOnce(&mut Engine) -> Result<T, Fault>,
    ) -> Option<T> {
        let engine = slot.as_mut()?;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if self.has_mail.load(SeqCst) {
                self.read_mail(engine)?;
            }
            work(engine)
        }));
        if engine.is_idle() {
            self.is_busy.store(false, SeqCst);
        }
        let panicked = |_| Err(Error::internal("a panic was caught in a collective").into());
        outcome.unwrap_or_else(panicked).map_err(|fault| self.end(slot, fault)).ok()
    }

    /// Runs the engine until `is_done`, or for about `time`.
    fn run(
        &self,
        slot: &mut Option<Engine>,
        spin: Spin,
        time: Duration,
        is_done: impl Fn() -> bool,
    ) {
        let start = Instant::now();
        let mut last_moved = start;
        while !is_done() {
            let goes_on = self.turn(slot, |engine| {
                let moved = engine.step()?;
                if moved && is_done() {
                    return Ok(false);
                }
                let now = Instant::now();
                if let Some(culprits) = engine.patrol(now)? {
                    *self.culprits.lock() = culprits;
                }
                let left = time.saturating_sub(now - start);
                if moved {
                    last_moved = now;
                } else if now - last_moved < spin.eagerly {
                    std::hint::spin_loop();
                } else if now - last_moved < spin.in_all {
                    std::thread::yield_now();
                } else {
                    self.is_asleep.store(true, SeqCst);
                    if !self.has_mail.load(SeqCst) && !is_done() {
                        engine.sleep(&self.bell, left);
                    }
                    self.is_asleep.store(false, SeqCst);
                }
                Ok(!left.is_zero())
            });
            if goes_on != Some(true) {
                return;
            }
        }
    }

    /// The life of the group's own thread.
    fn attend(&self) {
        let is_needed = || self.has_work() && !self.has_helper.load(SeqCst);
        let mut idle_ticks = 0;
        loop {
            if is_needed()
                && let Some(mut engine) = self.engine.try_lock()
            {
                self.run(&mut engine, Spin::MODEST, Duration::MAX, || !is_needed());
                idle_ticks = 0;
            }
            let mut inbox = self.inbox.lock();
            if self.failure.get().is_some() {
                return;
            } else if inbox.is_retired && !self.has_work() {
                drop(inbox);
                return self.end(&mut self.engine.lock(), Fault::Closed);
            } else if idle_ticks < TICKS_BEFORE_DOZING || is_needed() || inbox.is_retired {
                idle_ticks = idle_ticks.saturating_add(1);
                drop(inbox);
                std::thread::sleep(TICK);
            } else {
                inbox.is_dozing = true;
                drop(self.alarm.wait_while(inbox, Duration::MAX, |inbox| inbox.is_dozing));
                idle_ticks = 0;
            }
        }
    }
}

impl Producer for Driver {
    /// The other ranks are in the same operation, so it goes on. Only `abort` ends it.
    fn interrupt(&self) {}

    fn help(&self, event: &Event, time: Duration) {
        // A second waiter sleeps: the first does its work too.
        if self.has_helper.swap(true, SeqCst) {
            return;
        }
        self.wake_sleeper();
        self.run(&mut self.engine.lock(), self.spin, time, || event.is_complete());
        self.has_helper.store(false, SeqCst);
        if self.has_work() {
            self.rouse(&mut self.inbox.lock());
        }
    }
}
