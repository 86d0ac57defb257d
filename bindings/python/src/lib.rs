//! The extension module behind the Python package. It only converts: the work is in `ferrule`.

pub mod blocking;
pub mod error;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Whether this build has the optimizations of a release.
#[pyfunction]
fn is_optimized_build() -> bool {
    !cfg!(debug_assertions)
}

/// Runs the `ferrule` command with these arguments and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| ferrule_cli::main(arguments))
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(is_optimized_build, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    Ok(())
}
