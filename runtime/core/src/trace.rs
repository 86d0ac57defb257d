//! Spans of time, from every part of the process, while a [`Recording`] lasts.
//!
//! With none, a span costs one load of a flag and a branch.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

use crate::sync::Mutex;
use crate::{Error, ForkGuard, Result};

/// How many spans a recording keeps. Later ones are only counted.
pub const CAPACITY: usize = 1 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);
static CURRENT: Mutex<Option<(Trace, ForkGuard)>> = Mutex::new(None);

/// What a recording holds.
#[derive(Debug)]
pub struct Trace {
    /// When it began, by the clock of the records.
    pub start: Instant,
    /// The same moment by the wall clock, which other processes share.
    pub wall_start: SystemTime,
    /// The spans that began and ended within it, in the order of their ends.
    pub records: Vec<Record>,
    /// The name of each thread that ended a span.
    pub threads: BTreeMap<u64, String>,
    /// How many spans came after it was full.
    pub dropped: usize,
}

/// One span that has ended.
#[derive(Debug)]
pub struct Record {
    /// The kind of work, such as `kernel`.
    pub category: &'static str,
    /// Which work of that kind.
    pub name: String,
    /// Details, by name.
    pub details: Vec<(String, String)>,
    /// The thread that began it.
    pub thread: u64,
    /// When it began.
    pub start: Instant,
    /// How long it took.
    pub duration: Duration,
    /// How it stands to other spans.
    pub relation: Relation,
}

/// How a span stands to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// It nests among those of its thread.
    Nested,
    /// It goes on while its thread does other things.
    Detached,
    /// It nests, and causes the span, in any process, that follows this number.
    Leads(u64),
    /// It nests, and was caused by the span that leads this number.
    Follows(u64),
}

/// Whether spans are being recorded.
#[inline]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Some work, which ends when this is dropped.
#[must_use]
#[derive(Debug, Default)]
pub struct Span(Option<Box<Record>>);

/// Begins a span. Its name is formatted only if it is recorded.
#[inline]
pub fn span(category: &'static str, name: impl Display) -> Span {
    Span(is_on().then(|| begin(category, &name)))
}

#[cold]
fn begin(category: &'static str, name: &dyn Display) -> Box<Record> {
    Box::new(Record {
        category,
        name: name.to_string(),
        details: Vec::new(),
        thread: this_thread(),
        start: Instant::now(),
        duration: Duration::ZERO,
        relation: Relation::Nested,
    })
}

#[cold]
fn add_detail(record: &mut Record, name: &str, value: &dyn Display) {
    record.details.push((name.into(), value.to_string()));
}

fn this_thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|&number| number)
}

impl Span {
    /// Adds a detail.
    #[inline]
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        if let Some(record) = &mut self.0 {
            add_detail(record, name, &value);
        }
        self
    }

    /// Says how it stands to other spans.
    #[inline]
    pub fn related(mut self, relation: Relation) -> Self {
        if let Some(record) = &mut self.0 {
            record.relation = relation;
        }
        self
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        // Taking it shows the compiler that nothing is left to drop, so this stays one branch.
        if let Some(record) = self.0.take() {
            end(record);
        }
    }
}

#[cold]
#[inline(never)]
#[expect(clippy::boxed_local, reason = "unboxing would be inlined wherever a span ends")]
fn end(mut record: Box<Record>) {
    record.duration = record.start.elapsed();
    let mut current = CURRENT.lock();
    let Some((trace, process)) = &mut *current else { return };
    if process.forked() {
        IS_ON.store(false, Relaxed);
    } else if trace.records.len() == CAPACITY {
        trace.dropped += 1;
    } else if record.start >= trace.start {
        if let Some(name) = std::thread::current().name() {
            trace.threads.entry(this_thread()).or_insert_with(|| name.into());
        }
        trace.records.push(*record);
    }
}

/// The process's one recording, which stops when this is dropped.
#[derive(Debug)]
pub struct Recording(ForkGuard);

impl Recording {
    /// Starts to record, unless this process already does.
    pub fn start() -> Result<Self> {
        let mut current = CURRENT.lock();
        if current.as_ref().is_some_and(|(_, process)| !process.forked()) {
            return Err(Error::failed_precondition("this process is already recording a trace"));
        }
        *current = Some((Trace::empty(), ForkGuard::new()));
        IS_ON.store(true, Relaxed);
        Ok(Self(ForkGuard::new()))
    }

    /// Stops, and gives the spans that have ended.
    pub fn finish(self) -> Trace {
        std::mem::ManuallyDrop::new(self).stop().unwrap_or_else(Trace::empty)
    }

    fn stop(&self) -> Option<Trace> {
        let mut current = (!self.0.forked()).then(|| CURRENT.lock())?;
        IS_ON.store(false, Relaxed);
        current.take().map(|(trace, _)| trace)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Trace {
    fn empty() -> Self {
        let (start, wall_start) = (Instant::now(), SystemTime::now());
        Self { start, wall_start, records: Vec::new(), threads: BTreeMap::new(), dropped: 0 }
    }
}
