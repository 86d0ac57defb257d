//! The check behind `transfer_guard`.

use std::cell::Cell;

use ferrule::{AddressSpace, Device, Error, Shape};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::exception;

#[derive(Clone, Copy)]
enum Action {
    Allow,
    Log,
    Refuse,
}

/// Each level, with what it does about an implicit transfer and about an explicit one.
const LEVELS: [(&str, Action, Action); 5] = [
    ("allow", Action::Allow, Action::Allow),
    ("log", Action::Log, Action::Allow),
    ("disallow", Action::Refuse, Action::Allow),
    ("log_explicit", Action::Log, Action::Log),
    ("disallow_explicit", Action::Refuse, Action::Refuse),
];

thread_local! {
    static LEVEL: Cell<usize> = const { Cell::new(0) };
}

/// Sets this thread's level, and returns the one that it had.
#[pyfunction]
pub fn set_transfer_guard(level: &str) -> PyResult<&'static str> {
    let position = LEVELS.iter().position(|&(name, ..)| name == level).ok_or_else(|| {
        let names = LEVELS.map(|(name, ..)| name);
        PyValueError::new_err(format!("the level must be one of {names:?}, not {level:?}"))
    })?;
    Ok(LEVELS[LEVEL.replace(position)].0)
}

#[derive(Clone, Copy)]
pub enum Route<'a> {
    ToDevice(&'a Device),
    ToHost(&'a Device),
    Between(&'a Device, &'a Device),
}

/// Checks a transfer that follows from something else that the user asked for.
#[inline]
pub fn check(py: Python<'_>, route: Route<'_>, shape: &Shape) -> PyResult<()> {
    act(py, LEVELS[LEVEL.get()].1, "implicit", route, shape)
}

/// Checks a transfer that the user asked for by name.
#[inline]
pub fn check_explicit(py: Python<'_>, route: Route<'_>, shape: &Shape) -> PyResult<()> {
    act(py, LEVELS[LEVEL.get()].2, "explicit", route, shape)
}

fn act(
    py: Python<'_>,
    action: Action,
    manner: &str,
    route: Route<'_>,
    shape: &Shape,
) -> PyResult<()> {
    let transfer = match (action, route) {
        (Action::Allow, _) => return Ok(()),
        // The host reads such a buffer where it is.
        (_, Route::ToHost(from)) if from.address_space() == AddressSpace::Host => return Ok(()),
        (_, Route::ToHost(from)) => format!("device-to-host transfer of {shape} from {from}"),
        (_, Route::ToDevice(to)) => format!("host-to-device transfer of {shape} to {to}"),
        (_, Route::Between(from, to)) => {
            format!("device-to-device transfer of {shape} from {from} to {to}")
        }
    };
    if let Action::Refuse = action {
        let why = format!("transfer_guard disallows the {manner} {transfer}");
        return Err(exception(Error::invalid_argument(why)));
    }
    let logger = py.import("logging")?.call_method1("getLogger", ("ferrule",))?;
    logger.call_method1("warning", ("%s %s", manner, transfer)).map(drop)
}
