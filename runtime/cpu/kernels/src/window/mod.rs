//! Ops over sliding windows.
//!
//! As in XLA, padding and the holes of a dilated operand are skipped, and the initial value counts
//! once.

mod fold;
mod general;
mod geometry;
mod scan;
mod select;
mod separable;

use ferrule_core::Result;
use ferrule_cpu_base::Kernel;
use ferrule_ir::op::WindowAxis;

use crate::support::Planner;
use geometry::Windows;
pub use select::plan as select_and_scatter;

pub fn reduce_window(planner: &Planner<'_>, window: &[WindowAxis]) -> Result<Box<dyn Kernel>> {
    let windows = Windows::new(window, planner.operand(0), planner.result(0));
    match separable::plan(planner, &windows) {
        Some(kernel) => Ok(kernel),
        None => general::plan(planner, windows),
    }
}

/// A reduction is a window that covers its axes whole.
pub fn reduce(planner: &Planner<'_>, axes: &[usize]) -> Result<Box<dyn Kernel>> {
    general::plan(planner, Windows::covering(planner.operand(0), axes))
}
