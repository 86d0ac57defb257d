//! The calls of `jit` and `pmap` functions. Python is entered only to trace a new signature.

mod cache;
mod leaf;
mod sharded;

use ferrule::{Buffer, Code, Device, Execution};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use smallvec::SmallVec;

use self::cache::{Cache, Entry, Signature};
use self::leaf::Leaf;
use self::sharded::ShardedBuffer;
use crate::blocking::call;
use crate::buffer::PyBuffer;
use crate::client::{PyClient, default_client};
use crate::pytree::Flattener;
use crate::traceback;

/// A function that is traced once for each signature, and from then on runs compiled.
#[pyclass(frozen, dict, weakref, module = "ferrule")]
struct CompiledFunction {
    /// The `_jit.Tracer` that holds the user's function.
    tracer: Py<PyAny>,
    static_argnums: Vec<isize>,
    client: Option<Py<PyClient>>,
    /// For `pmap`: whether each argument is split among devices, or one answer for all.
    mapped: Option<Mapped>,
    cache: Cache,
}

#[derive(FromPyObject)]
enum Mapped {
    All(bool),
    Each(Vec<bool>),
}

type Leaves<'py> = SmallVec<[Leaf<'py>; 4]>;

#[pymethods]
impl CompiledFunction {
    #[new]
    fn new(
        tracer: Py<PyAny>,
        static_argnums: Vec<isize>,
        client: Option<Py<PyClient>>,
        mapped: Option<Mapped>,
    ) -> Self {
        Self { tracer, static_argnums, client, mapped, cache: Cache::default() }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, kwargs) = (args.py(), kwargs.filter(|kwargs| !kwargs.is_empty()));
        let (mut trees, mut statics, mut is_mapped) = (Flattener::new(), Vec::new(), Vec::new());
        if let Some(Mapped::Each(each)) = &self.mapped
            && each.len() != args.len()
        {
            let why = format!("in_axes has {} entries, for {} arguments", each.len(), args.len());
            return Err(PyValueError::new_err(why));
        }
        let arguments = args.iter().chain(kwargs.map(|kwargs| kwargs.clone().into_any()));
        for (position, argument) in arguments.enumerate() {
            let names = [position as isize, position as isize - args.len() as isize];
            if position < args.len() && names.iter().any(|it| self.static_argnums.contains(it)) {
                statics.push(argument);
                continue;
            }
            trees.visit(argument)?;
            if let Some(mapped) = &self.mapped {
                is_mapped.resize(trees.leaves.len(), mapped.at(position));
            }
        }

        let client = self.client_for(py, &trees.leaves)?;
        let mut leaves = Leaves::with_capacity(trees.leaves.len());
        for value in trees.leaves {
            match Leaf::of(value, &client)? {
                Some(leaf) => leaves.push(leaf),
                None => {
                    return self.tracer.bind(py).call_method(intern!(py, "inline"), args, kwargs);
                }
            }
        }
        let signature = Signature {
            client: &client,
            form: (args.len(), kwargs.is_some()),
            nodes: &trees.nodes,
            leaves: &leaves,
            statics: &statics,
        };
        let entry =
            self.cache.get_or_trace(&signature, self.tracer.bind(py), args, kwargs, &is_mapped)?;
        match self.mapped {
            None => run(&entry, &client, &leaves),
            Some(_) => run_mapped(&entry, &client, &leaves, &is_mapped),
        }
    }

    /// Binds it as a method.
    fn __get__<'py>(
        slf: Bound<'py, Self>,
        instance: Option<Bound<'py, PyAny>>,
        _owner: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        match instance {
            Some(instance) => slf.py().import("types")?.call_method1("MethodType", (slf, instance)),
            None => Ok(slf.into_any()),
        }
    }

    /// How many signatures it is compiled for.
    fn cache_size(&self) -> usize {
        self.cache.len()
    }

    /// Forget every signature, and free its code.
    fn clear_cache(&self) {
        self.cache.clear();
    }

    /// Pickles by name, as a plain function does.
    fn __reduce__<'py>(slf: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        slf.getattr("__qualname__")
            .map_err(|_| PyTypeError::new_err("only a function with a name can be pickled"))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.tracer.bind(py).to_string()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.tracer)?;
        self.cache.traverse(&visit)
    }

    fn __clear__(&self) {
        self.cache.clear();
    }
}

impl Mapped {
    /// Keyword arguments, which come last, are always split.
    fn at(&self, position: usize) -> bool {
        match self {
            Self::All(mapped) => *mapped,
            Self::Each(each) => each.get(position).copied().unwrap_or(true),
        }
    }
}

impl CompiledFunction {
    /// Its own client, or else that of the first buffer that was made with one.
    fn client_for<'py>(
        &self,
        py: Python<'py>,
        leaves: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyClient>> {
        if let Some(client) = &self.client {
            return Ok(client.bind(py).clone());
        }
        let mut first = None;
        for client in leaves.iter().filter_map(leaf::client_of) {
            if !client.get().is_default {
                return Ok(client.bind(py).clone());
            }
            first = first.or(Some(client));
        }
        first.map_or_else(|| default_client(py), |client| Ok(client.bind(py).clone()))
    }
}

/// Runs where the first of the client's buffers is.
fn run<'py>(
    entry: &Entry,
    client: &Bound<'py, PyClient>,
    leaves: &[Leaf<'py>],
) -> PyResult<Bound<'py, PyAny>> {
    let (py, own) = (client.py(), &client.get().client);
    let mut homes = leaves.iter().filter_map(Leaf::buffer).map(Buffer::device);
    let default;
    let device: &Device = match homes.find(|device| device.client() == own) {
        Some(device) => device,
        None => {
            default = own.default_device();
            &default
        }
    };
    let placed = leaves.iter().map(|leaf| leaf.whole_on(device));
    let placed = placed.collect::<PyResult<SmallVec<[_; 4]>>>()?;
    let arguments: SmallVec<[&Buffer; 4]> = placed.iter().map(|buffer| &**buffer).collect();
    let execution = call(py, || {
        entry.executable.get().launching(py, |it| it.execute_on(&arguments, Some(device)))
    })?;
    launched(entry, &execution);
    let traceback = traceback::capture(py)?;
    let wrap = |buffer| Ok(PyBuffer::wrap_traced(client, buffer, traceback.as_ref())?.into_any());
    entry.results.get().0.fill(py, execution.results.into_iter().map(wrap))
}

/// With no result to raise it, a failure would go unseen, so it is logged.
#[inline]
fn launched(entry: &Entry, execution: &Execution) {
    entry.executable.get().launched(&execution.token);
    if execution.results.is_empty() {
        execution.token.event().on_complete(|outcome| {
            if let Some(error) = outcome.err().filter(|error| error.code() != Code::Cancelled) {
                tracing::error!(target: "ferrule", "a compiled function that has no results failed: {error}");
            }
        });
    }
}

fn run_mapped<'py>(
    entry: &Entry,
    client: &Bound<'py, PyClient>,
    leaves: &[Leaf<'py>],
    is_mapped: &[bool],
) -> PyResult<Bound<'py, PyAny>> {
    let (py, executable) = (client.py(), &entry.executable.get().executable);
    let mut placed = Vec::new();
    for (index, device) in executable.local_devices().iter().enumerate() {
        let place = |(leaf, &is_mapped)| match is_mapped {
            true => Leaf::row_on(leaf, index, device),
            false => Leaf::whole_on(leaf, device),
        };
        placed.push(leaves.iter().zip(is_mapped).map(place).collect::<PyResult<Vec<_>>>()?);
    }
    let arguments: Vec<Vec<&Buffer>> =
        placed.iter().map(|row| row.iter().map(|buffer| &**buffer).collect()).collect();
    let arguments: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
    let executions =
        call(py, || entry.executable.get().launching(py, |it| it.execute_sharded(&arguments)))?;
    executions.iter().for_each(|execution| launched(entry, execution));

    let traceback = traceback::capture(py)?;
    let result = |(position, &is_mapped): (usize, &bool)| {
        let shard = |execution: &Execution| {
            PyBuffer::wrap_traced(client, execution.results[position].clone(), traceback.as_ref())
        };
        if !is_mapped {
            return Ok(shard(&executions[0])?.into_any());
        }
        let shards = executions.iter().map(|execution| Ok(shard(execution)?.unbind()));
        Ok(Bound::new(py, ShardedBuffer { shards: shards.collect::<PyResult<_>>()? })?.into_any())
    };
    entry.results.get().0.fill(py, entry.mapped_results.iter().enumerate().map(result))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CompiledFunction>()?;
    module.add_class::<ShardedBuffer>()
}
