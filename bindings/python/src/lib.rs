//! The extension module behind the Python package. It only converts: the work is in `ferrule`.

mod blocking;
mod buffer;
mod builder;
mod client;
mod coordination;
mod device;
mod dlpack;
mod dtype;
mod error;
mod executable;
mod gpu;
mod group;
mod guard;
mod held;
mod host;
mod jit;
mod pjrt;
mod plugins;
mod profiler;
mod pytree;
mod rpc;
mod traceback;
mod upload;
mod view;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Whether this build has the optimizations of a release.
#[pyfunction]
fn is_optimized_build() -> bool {
    !cfg!(debug_assertions)
}

/// Runs the `ferrule` command with these arguments and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    gpu::find_wheels(py)?;
    Ok(py.detach(|| ferrule_cli::main(arguments)))
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(is_optimized_build, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_class::<buffer::PyBuffer>()?;
    module.add_class::<client::PyClient>()?;
    module.add_class::<device::PyDevice>()?;
    module.add_class::<executable::PyExecutable>()?;
    module.add_class::<executable::PyToken>()?;
    module.add_function(wrap_pyfunction!(buffer::unpickle_buffer, module)?)?;
    module.add_function(wrap_pyfunction!(client::get_cpu_client, module)?)?;
    module.add_function(wrap_pyfunction!(client::get_interpreter_client, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::buffer_to_dlpack_managed_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::dlpack_managed_tensor_to_buffer, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::from_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(held::collect_garbage, module)?)?;
    module.add_function(wrap_pyfunction!(pjrt::serve_pjrt_callbacks, module)?)?;
    gpu::register(module)?;
    module.add_function(wrap_pyfunction!(guard::set_transfer_guard, module)?)?;
    module.add_function(wrap_pyfunction!(traceback::tracebacks_enabled, module)?)?;
    builder::register(module)?;
    host::register(module)?;
    jit::register(module)?;
    profiler::register(module)?;
    pytree::register(module)?;
    group::register(module)?;
    rpc::register(module)?;
    plugins::register(module)?;
    coordination::register(module)?;
    Ok(())
}
