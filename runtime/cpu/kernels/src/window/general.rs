//! Reductions with any combiner, one call for each element.

use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel};
use smallvec::SmallVec;

use super::geometry::{Scan, Slide, Windows, for_each_tap, for_each_window};
use crate::support::region::{CALL_COST, Callee};
use crate::support::tasks::{Tasks, nanoseconds};
use crate::support::{Planner, copy_element};

struct Reduction {
    windows: Windows,
    /// The axis of a scan, whose tasks take lines along it rather than windows.
    scan: Option<(Slide, Scan)>,
    callee: Callee,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, windows: Windows) -> Result<Box<dyn Kernel>> {
    let count = planner.result(0).element_count();
    let mut sliding = windows.axes.iter().filter(|axis| !axis.is_trivial());
    let only = sliding.next().filter(|_| sliding.next().is_none());
    let scan = only.and_then(|axis| Some((*axis, axis.as_scan()?)));
    let (items, calls) = match scan {
        Some((axis, _)) => (count / axis.input, count),
        None => (count, count.saturating_mul(windows.most_taps().max(1))),
    };
    let tasks = Tasks::new(items, nanoseconds(calls, CALL_COST), planner.target);
    let callee = Callee::new(planner, 0, planner.op.results.len())?;
    Ok(Box::new(Reduction { windows, scan, callee, tasks }))
}

impl Kernel for Reduction {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: each window, or each line of a scan, has its own results.
        unsafe {
            self.tasks.run(call, &|range, _| match self.scan {
                Some((axis, direction)) => self.scan(call, &axis, direction, range),
                None => self.reduce(call, range),
            })
        }
    }
}

impl Reduction {
    unsafe fn reduce(&self, call: &Call<'_>, windows: Range<usize>) {
        let (values, initial) = call.inputs.split_at(call.outputs.len());
        let mut frame = self.callee.frame(call);
        // SAFETY: taps lie within the operands, and windows within the results.
        for_each_window(&self.windows.axes, windows, |position, taps| unsafe {
            self.copy(call.outputs, position, initial, 0);
            for_each_tap(taps, 0, &mut |tap| {
                if call.cancel.check().is_ok() {
                    frame.combine(call.outputs, position, values, tap);
                }
            });
        });
    }

    unsafe fn scan(&self, call: &Call<'_>, axis: &Slide, direction: Scan, lines: Range<usize>) {
        let (values, initial) = call.inputs.split_at(call.outputs.len());
        let totals: SmallVec<[_; 4]> = call.outputs.iter().map(|each| each.cast_const()).collect();
        let mut frame = self.callee.frame(call);
        for line in lines {
            let start = line / axis.inner * axis.inner * axis.input + line % axis.inner;
            let at = |step: usize| match direction {
                Scan::Forward => start + step * axis.inner,
                Scan::Backward => start + (axis.input - 1 - step) * axis.inner,
            };
            // SAFETY: operands and results have one shape, within which the line lies.
            unsafe {
                self.copy(call.outputs, at(0), initial, 0);
                frame.combine(call.outputs, at(0), values, at(0));
                for step in (1..axis.input).take_while(|_| call.cancel.check().is_ok()) {
                    // Earlier elements stay on the left, for combiners that do not commute.
                    let mut sides = [(&totals[..], at(step - 1)), (values, at(step))];
                    if direction == Scan::Backward {
                        sides.reverse();
                    }
                    let [left, right] = sides;
                    self.copy(call.outputs, at(step), left.0, left.1);
                    frame.combine(call.outputs, at(step), right.0, right.1);
                }
            }
        }
    }

    unsafe fn copy(&self, totals: &[*mut u8], to: usize, values: &[*const u8], from: usize) {
        for ((&size, total), value) in self.callee.sizes.iter().zip(totals).zip(values) {
            // SAFETY: the caller vouches for both elements.
            unsafe { copy_element(total.add(to * size), value.add(from * size), size) };
        }
    }
}
