//! The handles behind `ferrule.profiler`.

use std::collections::BTreeMap;

use ferrule::profiler::{self, Recording};
use ferrule_core::sync::Mutex;
use ferrule_core::trace::{self, Relation, Span};
use pyo3::prelude::*;

use crate::error::OrRaise;

#[pyclass(frozen, name = "Recording", module = "ferrule._native")]
struct PyRecording(Mutex<Option<Recording>>);

#[pymethods]
impl PyRecording {
    #[new]
    fn start() -> PyResult<Self> {
        Ok(Self(Mutex::new(Some(profiler::start().or_raise()?))))
    }

    /// Stops, and gives the trace's JSON and the number of spans that it had no room for.
    fn finish(&self, py: Python<'_>) -> PyResult<(Vec<u8>, usize)> {
        let (trace, mut json) = (self.0.lock().take().map(Recording::finish), Vec::new());
        py.detach(|| trace.iter().try_for_each(|trace| trace.write_chrome_json(&mut json)))?;
        Ok((json, trace.map_or(0, |trace| trace.dropped())))
    }
}

#[pyclass(frozen, name = "Span", module = "ferrule._native")]
struct PySpan(Mutex<Span>);

#[pymethods]
impl PySpan {
    #[new]
    #[pyo3(signature = (name, details, *, is_rpc=false, is_detached=false, leads=None, follows=None))]
    fn begin(
        name: &Bound<'_, PyAny>,
        details: BTreeMap<String, Bound<'_, PyAny>>,
        is_rpc: bool,
        is_detached: bool,
        leads: Option<u64>,
        follows: Option<u64>,
    ) -> Self {
        let alone = if is_detached { Relation::Detached } else { Relation::Nested };
        let relation = leads.map(Relation::Leads).or(follows.map(Relation::Follows));
        let span = trace::span(if is_rpc { "rpc" } else { "user" }, name);
        let span = details.iter().fold(span, |span, (name, value)| span.with(name, value));
        Self(Mutex::new(span.related(relation.unwrap_or(alone))))
    }

    fn end(&self) {
        *self.0.lock() = Span::default();
    }
}

/// Whether a recording is under way.
#[pyfunction]
fn is_tracing() -> bool {
    trace::is_on()
}

/// Makes spans like a transfer's, for a benchmark to time: from Python, the call would hide one.
#[pyfunction]
fn make_spans(count: usize) {
    for number in 0..count {
        let _span = trace::span("user", "span").with("one", number).with("other", number);
        // It stands for the work within the span, and keeps the compiler from joining the loop's turns.
        std::hint::black_box(number);
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyRecording>()?;
    module.add_class::<PySpan>()?;
    module.add_function(wrap_pyfunction!(make_spans, module)?)?;
    module.add_function(wrap_pyfunction!(is_tracing, module)?)
}
