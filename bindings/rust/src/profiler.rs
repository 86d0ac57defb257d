//! Where the time goes: compile passes, kernels, transfers and collectives, on one timeline.
//!
//! ```
//! let recording = ferrule::profiler::start()?;
//! drop(ferrule::profiler::span("my step"));
//! let mut json = Vec::new();
//! recording.finish().write_chrome_json(&mut json)?;
//! assert!(String::from_utf8(json)?.contains("my step"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use ferrule_core::trace::{self, Record, Relation};
use serde_json::{Map, Value, json};

use crate::Result;

/// Times count from the last multiple of this on the wall clock, about 24 days. Processes then agree
/// on them, and yet they are small enough for a JSON number to keep nanoseconds.
const EPOCH_SECONDS: u64 = 1 << 21;

/// Starts to record all that this process does. There is one recording at a time.
pub fn start() -> Result<Recording> {
    trace::Recording::start().map(Recording)
}

/// Marks some work of your own, until the result is dropped on the same thread.
pub fn span(name: &str) -> impl Send + use<> {
    trace::span("user", name.to_owned())
}

/// A recording under way.
#[derive(Debug)]
pub struct Recording(trace::Recording);

impl Recording {
    /// Stops. Work that is still running is left out, so wait for it first.
    pub fn finish(self) -> Trace {
        Trace(self.0.finish())
    }
}

/// What was recorded.
#[derive(Debug)]
pub struct Trace(trace::Trace);

/// All the runs of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// The ops whose results it stores. What was fused into those is not listed.
    pub name: String,
    /// The type of its last result.
    pub shape: String,
    /// Where those ops were written: `file:line`, or `line:column` of the program's text.
    pub source: String,
    /// How often it ran.
    pub calls: usize,
    /// How long that took in all.
    pub total: Duration,
}

impl Trace {
    /// How many spans are missing, because a recording keeps only the first million.
    pub fn dropped(&self) -> usize {
        self.0.dropped
    }

    /// The kernels that ran, the costliest first.
    pub fn kernels(&self) -> Vec<KernelTime> {
        let mut sums = BTreeMap::<[&str; 3], (usize, Duration)>::new();
        for record in self.0.records.iter().filter(|record| record.category == "kernel") {
            let detail = |name| {
                let found = record.details.iter().find(|(each, _)| each == name);
                found.map_or("", |(_, value)| value.as_str())
            };
            let sum = sums.entry([&record.name, detail("shape"), detail("source")]).or_default();
            *sum = (sum.0 + 1, sum.1 + record.duration);
        }
        let kernel = |(key, (calls, total)): ([&str; 3], _)| {
            let [name, shape, source] = key.map(String::from);
            KernelTime { name, shape, source, calls, total }
        };
        let mut kernels = Vec::from_iter(sums.into_iter().map(kernel));
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.total));
        kernels
    }

    /// Writes it in Chrome's trace event format, which Perfetto opens.
    pub fn write_chrome_json(&self, mut out: impl Write) -> io::Result<()> {
        let (trace, pid) = (&self.0, std::process::id());
        let wall = trace.wall_start.duration_since(UNIX_EPOCH).unwrap_or_default();
        let base = Duration::from_secs(wall.as_secs() / EPOCH_SECONDS * EPOCH_SECONDS);
        write!(
            out,
            r#"{{"baseTimeNanoseconds":{},"droppedSpans":{},"traceEvents":["#,
            base.as_nanos(),
            trace.dropped
        )?;
        let naming = |what, tid, name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
        write!(out, "\n{}", naming("process_name", 0, "ferrule"))?;
        for (&tid, name) in &trace.threads {
            write!(out, ",\n{}", naming("thread_name", tid, name))?;
        }
        // Of spans that begin together, viewers take the first for the outer.
        let mut records = Vec::from_iter(&trace.records);
        records.sort_by_key(|record| (record.start, std::cmp::Reverse(record.duration)));
        for (number, record) in records.into_iter().enumerate() {
            let start = wall - base + (record.start - trace.start);
            events(record, start, pid, number).iter().try_for_each(|it| write!(out, ",\n{it}"))?;
        }
        writeln!(out, "\n]}}")
    }
}

fn events(record: &Record, start: Duration, pid: u32, number: usize) -> Vec<Value> {
    let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
    let event = |phase: &str, time: Duration, more: &[(&str, Value)]| {
        let mut event = json!({
            "ph": phase, "cat": record.category, "name": record.name,
            "pid": pid, "tid": record.thread, "ts": micros(time),
        });
        more.iter().for_each(|(name, value)| event[name] = value.clone());
        event
    };
    let details = record.details.iter().filter(|(_, value)| !value.is_empty());
    let details: Map<_, _> = details.map(|(name, it)| (name.clone(), it[..].into())).collect();
    let args = ("args", Value::from(details));
    if record.relation == Relation::Detached {
        let id = ("id2", json!({"local": format!("{number:#x}")}));
        return vec![
            event("b", start, &[id.clone(), args]),
            event("e", start + record.duration, &[id]),
        ];
    }
    let mut events = vec![event("X", start, &[("dur", micros(record.duration).into()), args])];
    if let Relation::Leads(link) | Relation::Follows(link) = record.relation {
        // Both ends of an arrow must have one name, and each binds to the span around it.
        let phase = if record.relation == Relation::Leads(link) { "s" } else { "f" };
        let fields =
            [("id", format!("{link:#x}").into()), ("name", "call".into()), ("bp", "e".into())];
        events.push(event(phase, start, &fields));
    }
    events
}
