//! Programs' calls to Python and C, and the host's ends of the feeds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ferrule::{
    Client, Code, CustomCallArguments, Error, Event, HostCallbacks, Result, Shape, Tensor,
    TensorMut,
};
use ferrule_core::sync::{Mutex, MutexGuard};
use ferrule_core::{catch_panic, with_waiter};
use numpy::PyUntypedArray;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::blocking::call;
use crate::device::PyDevice;
use crate::dtype::dtype_of;
use crate::error::{OrRaise, exception};
use crate::upload::{host_array, native_array};
use crate::view::view_of;

/// XLA's name for a call whose first operand is the descriptor of a Python function.
const PYTHON_TARGET: &str = "xla_python_cpu_callback";

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// The Python half of all this.
pub fn module(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("ferrule._host")
}

/// Runs a callback with the GIL, unless Python has begun to exit.
pub fn attach(callback: impl FnOnce(Python<'_>) -> Result<()>) -> Result<()> {
    RUNNING.fetch_add(1, SeqCst);
    let outcome = catch_panic(|| Python::try_attach(callback).transpose());
    RUNNING.fetch_sub(1, SeqCst);
    outcome?.ok_or_else(|| Error::cancelled("Python is shutting down"))
}

/// The ends of launches that call Python, each with its process: a forked child has none of them.
static LAUNCHES: Mutex<Vec<(u32, Event)>> = Mutex::new(Vec::new());

fn unfinished_launches() -> MutexGuard<'static, Vec<(u32, Event)>> {
    let (mut launches, own) = (LAUNCHES.lock(), std::process::id());
    launches.retain(|(process, end)| *process == own && !end.is_complete());
    launches
}

/// Counts a launch's callbacks as running until it ends.
pub fn await_at_exit(end: &Event) {
    unfinished_launches().push((std::process::id(), end.clone()));
}

/// Whether any callback runs now, or waits for its launch's turn.
#[pyfunction]
fn callbacks_running() -> bool {
    RUNNING.load(SeqCst) > 0 || !unfinished_launches().is_empty()
}

/// Calls a function on a thread of the runtime.
///
/// Python ends a thread that wants the GIL while it exits by unwinding it, which would abort the
/// process on reaching Rust's frames. Such a thread stops here instead.
pub fn call_back<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(
            f: *mut ffi::PyObject,
            args: *mut ffi::PyObject,
        ) -> *mut ffi::PyObject;
    }
    struct Stop;
    impl Drop for Stop {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let stop = Stop;
    // SAFETY: we hold the GIL, a live object and a tuple. The result is a new reference or null.
    let reply = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(stop);
    // SAFETY: as above.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), reply) }
}

/// Calls `_host.serve(function, *operands)`, which gives arrays or else a traceback.
fn serve(
    function: Option<&Py<PyAny>>,
    operands: &[Tensor<'_>],
    results: &mut [TensorMut<'_>],
) -> Result<()> {
    let mut run = |py: Python<'_>| -> PyResult<Result<()>> {
        let numpy = py.import("numpy")?;
        let mut arguments = vec![function.into_pyobject(py)?];
        for Tensor { shape, bytes } in operands {
            // It is a copy, so the function may keep it.
            let parts = (shape.dims(), dtype_of(py, shape.element())?, PyBytes::new(py, bytes));
            arguments.push(numpy.call_method1("ndarray", parts)?);
        }
        let serve = module(py)?.getattr("serve")?;
        let reply = call_back(&serve, &PyTuple::new(py, arguments)?)?;
        if let Ok(traceback) = reply.cast::<PyString>() {
            return Ok(Err(Error::internal(traceback.to_string_lossy())));
        }
        let arrays: Vec<Bound<'_, PyUntypedArray>> = reply.extract()?;
        let arrays = arrays.iter().map(host_array).collect::<PyResult<Vec<_>>>()?;
        let given = Vec::from_iter(arrays.iter().map(|array| array.shape()));
        let wanted = Vec::from_iter(results.iter().map(|result| result.shape));
        if given != wanted {
            let (given, wanted) = (listed(&given), listed(&wanted));
            let why = format!("a Python callback must return ({wanted}), but returned ({given})");
            return Ok(Err(Error::invalid_argument(why)));
        }
        for (result, array) in results.iter_mut().zip(&arrays) {
            // SAFETY: both have one shape, and the array is not the launch's memory.
            unsafe { array.copy_to(result.bytes.as_mut_ptr()) };
        }
        Ok(Ok(()))
    };
    attach(|py| run(py).unwrap_or_else(|error| Err(Error::internal(error.to_string()))))
}

fn listed(shapes: &[&Shape]) -> String {
    shapes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// Has a program's launches keep these `_host.Callback`s, and use their ends of channels.
pub fn connect(callbacks: &[Bound<'_, PyAny>], channels: &mut HostCallbacks) -> PyResult<()> {
    for callback in callbacks {
        let ends = module(callback.py())?.call_method1("ends", (callback,))?;
        let [sends, recvs]: [BTreeMap<i64, Py<PyAny>>; 2] = ends.extract()?;
        for (channel, take) in sends {
            channels.on_send(channel, move |operands| serve(Some(&take), operands, &mut []));
        }
        for (channel, give) in recvs {
            channels.on_recv(channel, move |results| serve(Some(&give), &[], results));
        }
        channels.keep(callback.clone().unbind());
    }
    Ok(())
}

/// XLA's convention on the CPU: `out` is the one result, or else a table of them.
type CFunction = unsafe extern "C" fn(out: *mut c_void, inputs: *const *const c_void);

/// The functions by name, each with the object that keeps its code loaded.
static C_TARGETS: Mutex<BTreeMap<String, (CFunction, Py<PyAny>)>> = Mutex::new(BTreeMap::new());

/// Names a C function, given as a capsule or an address, for every client.
#[pyfunction]
fn register_c_target(name: String, pointer: &Bound<'_, PyAny>, owner: Py<PyAny>) -> PyResult<()> {
    let address = match pointer.extract() {
        Ok(address) => std::ptr::with_exposed_provenance_mut(address),
        // SAFETY: both calls raise if the object is not a capsule.
        Err(_) => unsafe {
            ffi::PyCapsule_GetPointer(pointer.as_ptr(), ffi::PyCapsule_GetName(pointer.as_ptr()))
        },
    };
    if PyErr::take(pointer.py()).is_some() || address.is_null() {
        let why = format!("expected a capsule, a ctypes function or an address, not {pointer:?}");
        return Err(PyValueError::new_err(why));
    }
    // SAFETY: it is not null, and the user vouches that it is such a function.
    let function = unsafe { std::mem::transmute::<*mut c_void, CFunction>(address) };
    let taken = match C_TARGETS.lock().entry(name) {
        Entry::Vacant(place) if place.key() != PYTHON_TARGET => {
            place.insert((function, owner));
            return Ok(());
        }
        Entry::Occupied(known) if std::ptr::fn_addr_eq(known.get().0, function) => return Ok(()),
        other => format!("the custom call @{} is registered", other.key()),
    };
    Err(exception(Error::already_exists(taken)))
}

/// Gives a client the targets that it lacks, if its back end takes any.
pub fn link(client: &Client) -> Result<()> {
    let lenient = |outcome: Result<()>| match outcome {
        Err(error) if matches!(error.code(), Code::AlreadyExists | Code::Unimplemented) => Ok(()),
        other => other,
    };
    let python = |call: CustomCallArguments<'_, '_>| serve(None, call.operands, call.results);
    lenient(client.register_custom_call(PYTHON_TARGET, python))?;
    C_TARGETS.lock().iter().try_for_each(|(name, &(function, _))| {
        lenient(client.register_custom_call(name, move |call| {
            let inputs = Vec::from_iter(call.operands.iter().map(|it| it.bytes.as_ptr().cast()));
            let mut table = Vec::from_iter(call.results.iter_mut().map(|it| it.bytes.as_mut_ptr()));
            let out = if let [only] = table[..] { only.cast() } else { table.as_mut_ptr().cast() };
            // SAFETY: the user vouched that the function fits the ops that name it.
            unsafe { function(out, inputs.as_ptr()) };
            Ok(())
        }))
    })
}

/// Adds arrays to a device's infeed queue, as one entry.
#[pyfunction]
fn put_infeed(device: &Bound<'_, PyDevice>, values: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
    let arrays = values.iter().map(native_array).collect::<PyResult<Vec<_>>>()?;
    let entry = arrays.iter().map(host_array).collect::<PyResult<Vec<_>>>()?;
    call(device.py(), || device.get().device.transfer_to_infeed(&entry))
}

/// The next entry of a device's outfeed queue. Unless it is to `wait`, it gives up: at once, or if
/// it is to `linger`, after a moment.
#[pyfunction]
#[pyo3(signature = (device, wait, linger=true))]
fn take_outfeed<'py>(
    device: &Bound<'py, PyDevice>,
    wait: bool,
    linger: bool,
) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    fn at_most<const MILLIS: u64>(event: &Event) -> Result<()> {
        let outcome = event.wait_timeout(Duration::from_millis(MILLIS));
        outcome.map(drop).ok_or_else(|| Error::deadline_exceeded("the outfeed is empty"))
    }
    let (py, device) = (device.py(), &device.get().device);
    let briefly: fn(&Event) -> Result<()> = if linger { at_most::<50> } else { at_most::<0> };
    let take = || device.transfer_from_outfeed();
    let entry = match wait {
        true => call(py, take)?,
        false => match py.detach(|| with_waiter(Some(briefly), || catch_panic(take))) {
            Err(error) if error.code() == Code::DeadlineExceeded => return Ok(None),
            outcome => outcome.or_raise()?,
        },
    };
    entry.into_iter().map(|tensor| view_of(py, tensor)).collect::<PyResult<_>>().map(Some)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(callbacks_running, module)?)?;
    module.add_function(wrap_pyfunction!(register_c_target, module)?)?;
    module.add_function(wrap_pyfunction!(put_infeed, module)?)?;
    module.add_function(wrap_pyfunction!(take_outfeed, module)?)
}
