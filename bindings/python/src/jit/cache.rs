//! The executables of one function, by signature.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::Shape;
use ferrule_core::sync::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::leaf::Leaf;
use crate::builder::describe;
use crate::client::PyClient;
use crate::executable::PyExecutable;
use crate::pytree::{Kind, Node, PyTreeDef, Structure};

/// How many signatures a function stays compiled for.
const CAPACITY: usize = 1024;

/// All that tracing can see of a call.
pub struct Signature<'a, 'py> {
    pub client: &'a Bound<'py, PyClient>,
    /// How many arguments go by position, and whether any go by keyword.
    pub form: (usize, bool),
    pub nodes: &'a [Node],
    pub leaves: &'a [Leaf<'py>],
    pub statics: &'a [Bound<'py, PyAny>],
}

pub struct Entry {
    client: Py<PyClient>,
    form: (usize, bool),
    nodes: Structure,
    /// Each leaf's type, and whether it is a Python number.
    leaves: Vec<(Shape, bool)>,
    statics: Vec<Py<PyAny>>,
    last_use: AtomicU64,

    pub executable: Py<PyExecutable>,
    pub results: Py<PyTreeDef>,
    /// For `pmap`: whether each result is gathered from all devices.
    pub mapped_results: Vec<bool>,
}

/// Comparing and dropping entries can run the user's code, so neither happens under the lock.
#[derive(Default)]
pub struct Cache {
    entries: Mutex<FxHashMap<u64, SmallVec<[Arc<Entry>; 1]>>>,
    clock: AtomicU64,
}

impl Signature<'_, '_> {
    fn digest(&self) -> PyResult<u64> {
        let mut state = FxHasher::default();
        self.nodes.hash(&mut state);
        self.leaves.iter().for_each(|leaf| leaf.shape().hash(&mut state));
        for value in self.statics {
            let refuse =
                |why| PyTypeError::new_err(format!("a static argument must be hashable: {why}"));
            value.hash().map_err(refuse)?.hash(&mut state);
        }
        Ok(state.finish())
    }

    fn matches(&self, entry: &Entry) -> PyResult<bool> {
        let same_leaf = |(leaf, (shape, is_number)): (&Leaf<'_>, &(Shape, bool))| {
            leaf.shape() == shape && leaf.is_number() == *is_number
        };
        let is_alike = entry.client.is(self.client)
            && entry.form == self.form
            && entry.nodes.equals(self.client.py(), self.nodes)?
            && self.leaves.iter().zip(&entry.leaves).all(same_leaf);
        if !is_alike {
            return Ok(false);
        }
        let py = self.client.py();
        for (value, known) in self.statics.iter().zip(&entry.statics) {
            let known = known.bind(py);
            if !(value.is(known) || value.eq(known)? && traces_alike(value, known)) {
                return Ok(false);
            }
        }
        Ok(self.nodes.iter().zip(&entry.nodes.0).all(|pair| match (&pair.0.kind, &pair.1.kind) {
            (Kind::Custom { data, .. }, Kind::Custom { data: known, .. }) => {
                traces_alike(data.bind(py), known.bind(py))
            }
            _ => true,
        }))
    }
}

/// Whether equal values make one program. 1, 1.0 and True do not, and nor do 0.0 and -0.0.
fn traces_alike<'py>(a: &Bound<'py, PyAny>, b: &Bound<'py, PyAny>) -> bool {
    if a.is(b) {
        return true;
    }
    let is_same_type = a.get_type_ptr() == b.get_type_ptr();
    if let (Ok(a), Ok(b)) = (a.cast::<PyTuple>(), b.cast::<PyTuple>()) {
        return is_same_type && a.iter().zip(b.iter()).all(|(a, b)| traces_alike(&a, &b));
    }
    match (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
        (Ok(a), Ok(b)) => is_same_type && a.value().to_bits() == b.value().to_bits(),
        _ => is_same_type,
    }
}

impl Cache {
    #[inline]
    pub fn get_or_trace<'py>(
        &self,
        signature: &Signature<'_, 'py>,
        tracer: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        is_mapped: &[bool],
    ) -> PyResult<Arc<Entry>> {
        let digest = signature.digest()?;
        if let Some(entry) = self.find(digest, signature)? {
            return Ok(entry);
        }
        // Threads that miss together take turns, so that only the first traces.
        let turn = tracer.call_method1("turn_for", (digest,))?;
        turn.call_method0("acquire")?;
        let trace = || match self.find(digest, signature)? {
            Some(entry) => Ok(entry),
            None => {
                let py = tracer.py();
                let leaf = |leaf: &Leaf<'_>| {
                    Ok((describe(py, &leaf.shape().clone().into())?, leaf.is_number()))
                };
                let leaves = signature.leaves.iter().map(leaf).collect::<PyResult<Vec<_>>>()?;
                let request = (signature.client, args, kwargs, leaves, is_mapped);
                self.insert(digest, signature, &tracer.call_method1("compile", request)?)
            }
        };
        let entry = trace();
        turn.call_method0("release")?;
        entry
    }

    fn find(&self, digest: u64, signature: &Signature<'_, '_>) -> PyResult<Option<Arc<Entry>>> {
        let candidates = self.entries.lock().get(&digest).cloned().unwrap_or_default();
        for entry in candidates {
            if signature.matches(&entry)? {
                entry.last_use.store(self.clock.fetch_add(1, Relaxed), Relaxed);
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    #[cold]
    fn insert(
        &self,
        digest: u64,
        signature: &Signature<'_, '_>,
        traced: &Bound<'_, PyAny>,
    ) -> PyResult<Arc<Entry>> {
        let (executable, results, mapped_results) = traced.extract()?;
        let leaves = signature.leaves.iter().map(|leaf| (leaf.shape().clone(), leaf.is_number()));
        let entry = Arc::new(Entry {
            client: signature.client.clone().unbind(),
            form: signature.form,
            nodes: Structure(
                signature.nodes.iter().map(|node| node.clone_ref(traced.py())).collect(),
            ),
            leaves: leaves.collect(),
            statics: signature.statics.iter().map(|value| value.clone().unbind()).collect(),
            last_use: self.clock.fetch_add(1, Relaxed).into(),
            executable,
            results,
            mapped_results,
        });
        let _evicted = (self.len() >= CAPACITY).then(|| self.take_oldest());
        self.entries.lock().entry(digest).or_default().push(entry.clone());
        Ok(entry)
    }

    fn take_oldest(&self) -> Option<Arc<Entry>> {
        let mut entries = self.entries.lock();
        let places = entries.iter().flat_map(|(&digest, alike)| {
            alike
                .iter()
                .enumerate()
                .map(move |(at, entry)| (entry.last_use.load(Relaxed), digest, at))
        });
        let (_, digest, at) = places.min()?;
        let oldest = entries.get_mut(&digest)?.remove(at);
        entries.retain(|_, alike| !alike.is_empty());
        Some(oldest)
    }

    pub fn len(&self) -> usize {
        self.entries.lock().values().map(SmallVec::len).sum()
    }

    pub fn clear(&self) {
        let entries = std::mem::take(&mut *self.entries.lock());
        drop(entries);
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.entries.lock().values().flatten().try_for_each(|entry| {
            entry.nodes.traverse(visit)?;
            entry.statics.iter().try_for_each(|value| visit.call(value))?;
            visit.call(&entry.executable)?;
            visit.call(&entry.results)
        })
    }
}
