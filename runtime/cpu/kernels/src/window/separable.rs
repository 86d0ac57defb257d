//! Window reductions that may be regrouped, done one axis at a time.
//!
//! A 3x3 window thus costs six steps rather than nine, and each pass is a loop over vectors.

use std::ops::Range;
use std::ptr::null;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::ElementType;
use smallvec::SmallVec;

use super::geometry::{Scan, Slide, Windows};
use super::{fold, scan};
use crate::support::Planner;
use crate::support::combine::{self, Monoid, wide_monoid};
use crate::support::convert::{narrow, wide_type, widen};
use crate::support::tasks::{Tasks, blocks, nanoseconds, whole_lines};

/// The images that go through all passes together have intermediates of about this many bytes.
const BATCH_BYTES: usize = 16 << 10;

enum Step {
    Widen,
    Fold { axis: Slide, interior: Range<usize> },
    Scan { axis: Slide, direction: Scan },
    Narrow,
}

/// A step, with its sizes for one image.
struct Pass {
    step: Step,
    items: usize,
    result_bytes: usize,
    cost: u64,
}

/// Runs a fold or a scan: the result, the operand, the initial value or null, and the items.
type Reduce = unsafe fn(Isa, &Step, *mut u8, *const u8, *const u8, Range<usize>);

enum Sharing {
    /// Each thread takes this many images at a time through every pass, within its own cache.
    Images(Tasks, usize),
    /// The threads share each pass in turn.
    Passes(Vec<Tasks>),
}

struct Separable {
    passes: SmallVec<[Pass; 2]>,
    /// The pass that folds in the initial value.
    last_reduction: usize,
    reduce: Reduce,
    element: ElementType,
    operand_bytes: usize,
    /// The sizes of the two buffers in which intermediates take turns.
    buffers: [usize; 2],
    sharing: Sharing,
    isa: Isa,
}

pub fn plan(planner: &Planner<'_>, windows: &Windows) -> Option<Box<dyn Kernel>> {
    let (operand, target) = (planner.operand(0), planner.target);
    let (element, images) = (operand.element(), windows.images());
    let op = combine::recognise(&planner.op.regions[0]).filter(|_| operand.element_count() > 0)?;
    let op = if element == ElementType::Pred { combine::on_predicates(op) } else { op };
    let reduce = wide_monoid!(op, wide_type(element), reduction)?;
    let passes = passes(windows, element, operand.element_count() / images);
    let reduces = |pass: &Pass| matches!(pass.step, Step::Fold { .. } | Step::Scan { .. });

    let mut buffers = [0; 2];
    for (index, pass) in passes[..passes.len() - 1].iter().enumerate() {
        buffers[index % 2] = pass.result_bytes.max(buffers[index % 2]);
    }
    let room = |images: usize| buffers.map(|bytes| whole_lines(bytes.saturating_mul(images)));
    let cost = |pass: &Pass| pass.cost.saturating_mul(images as u64);
    let (sharing, buffers) = if passes.len() > 1 && images >= 2 * target.threads {
        let batch = (BATCH_BYTES / buffers[0]).clamp(1, images);
        let [first, second] = room(batch);
        let tasks =
            Tasks::new(images, passes.iter().map(cost).fold(0, u64::saturating_add), target);
        (Sharing::Images(tasks.with_scratch(first.saturating_add(second)), batch), room(batch))
    } else {
        let tasks = |pass: &Pass| Tasks::new(pass.items.saturating_mul(images), cost(pass), target);
        (Sharing::Passes(passes.iter().map(tasks).collect()), room(images))
    };
    Some(Box::new(Separable {
        last_reduction: passes.iter().rposition(reduces)?,
        passes,
        reduce,
        element,
        operand_bytes: operand.byte_size() / images,
        buffers,
        sharing,
        isa: target.isa,
    }))
}

/// Outer axes come first: their rows are longest, and they leave the others less to do.
fn passes(windows: &Windows, element: ElementType, mut count: usize) -> SmallVec<[Pass; 2]> {
    let wide = wide_type(element);
    let pass = |step, items, count: usize, element: ElementType, each| Pass {
        step,
        items,
        result_bytes: count.saturating_mul(element.size()),
        cost: nanoseconds(count, each).max(1),
    };
    let mut passes = SmallVec::new();
    if wide != element {
        passes.push(pass(Step::Widen, count, count, wide, 0.2));
    }
    for &axis in windows.axes.iter().filter(|axis| !axis.is_trivial() || windows.axes.len() == 1) {
        let lines = count / (axis.input * axis.inner);
        let rows = lines.saturating_mul(axis.output);
        count = rows.saturating_mul(axis.inner);
        passes.push(if let Some(direction) = axis.as_scan() {
            pass(Step::Scan { axis, direction }, lines * scan::strips(&axis), count, wide, 0.4)
        } else {
            let step = Step::Fold { axis, interior: axis.interior() };
            pass(step, rows, count, wide, 0.1 * (1 + axis.most_taps()) as f64)
        });
    }
    if wide != element {
        passes.push(pass(Step::Narrow, count, count, element, 0.2));
    }
    passes
}

fn reduction<M: Monoid>() -> Reduce {
    // SAFETY: `M` is of the tensors' type, and `run_pass` vouches for the items.
    |isa, step, to, from, initial, items| unsafe {
        let (to, from) = (to.cast(), from.cast());
        let initial = initial.cast::<M::Element>().as_ref().map_or(M::IDENTITY, |&value| value);
        match step {
            Step::Fold { axis, interior } => fold::cover(axis, interior, items, &|patch| {
                fold::fold::<M>(isa, to, from, initial, patch);
            }),
            Step::Scan { axis, direction } => {
                scan::scan::<M>(isa, to, from, initial, (axis, *direction), items);
            }
            Step::Widen | Step::Narrow => unreachable!("conversions do not depend on the combiner"),
        }
    }
}

impl Kernel for Separable {
    fn scratch_bytes(&self) -> usize {
        match &self.sharing {
            Sharing::Images(tasks, _) => tasks.scratch_bytes(),
            Sharing::Passes(_) => self.buffers[0].saturating_add(self.buffers[1]),
        }
    }

    fn cost(&self) -> u64 {
        match &self.sharing {
            Sharing::Images(tasks, _) => tasks.cost(),
            Sharing::Passes(tasks) => tasks.iter().map(Tasks::cost).fold(0, u64::saturating_add),
        }
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (mut initial, mut wide_initial) = (call.inputs[1], 0_u32);
        // SAFETY: the buffers have room for the images that pass through them, and different images
        // and different items of a pass have different results.
        unsafe {
            if wide_type(self.element) != self.element {
                widen(self.isa, self.element, (&raw mut wide_initial).cast(), initial, 1);
                initial = (&raw const wide_initial).cast();
            }
            match &self.sharing {
                Sharing::Images(tasks, batch) => tasks.run(call, &|images, scratch| {
                    for images in blocks(images, *batch) {
                        for (index, pass) in self.passes.iter().enumerate() {
                            let ends = self.ends(call, scratch, images.start, index);
                            self.run_pass(index, ends, initial, 0..pass.items * images.len());
                        }
                    }
                }),
                Sharing::Passes(tasks) => {
                    tasks.iter().enumerate().try_for_each(|(index, tasks)| {
                        let ends = self.ends(call, call.scratch, 0, index);
                        tasks.run(call, &|items, _| self.run_pass(index, ends, initial, items))
                    })
                }
            }
        }
    }
}

impl Separable {
    /// Where a pass writes and reads the images from `image` on.
    fn ends(
        &self,
        call: &Call<'_>,
        scratch: *mut u8,
        image: usize,
        index: usize,
    ) -> (*mut u8, *const u8) {
        let buffer = |index: usize| scratch.wrapping_add(index % 2 * self.buffers[0]);
        let result = call.outputs[0].wrapping_add(image * self.passes[index].result_bytes);
        let operand = call.inputs[0].wrapping_add(image * self.operand_bytes);
        (
            if index + 1 == self.passes.len() { result } else { buffer(index) },
            if index == 0 { operand } else { buffer(index - 1).cast_const() },
        )
    }

    unsafe fn run_pass(
        &self,
        index: usize,
        (to, from): (*mut u8, *const u8),
        initial: *const u8,
        items: Range<usize>,
    ) {
        let (isa, element, count) = (self.isa, self.element, items.len());
        let (narrow_at, wide_at) = (items.start * element.size(), items.start * 4);
        let initial = if index == self.last_reduction { initial } else { null() };
        // SAFETY: the caller vouches for the items at both ends.
        unsafe {
            match &self.passes[index].step {
                Step::Widen => widen(isa, element, to.add(wide_at), from.add(narrow_at), count),
                Step::Narrow => narrow(isa, element, to.add(narrow_at), from.add(wide_at), count),
                step => (self.reduce)(isa, step, to, from, initial, items),
            }
        }
    }
}
