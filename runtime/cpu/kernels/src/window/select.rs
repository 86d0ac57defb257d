//! Select-and-scatter: each window picks an element, which then gets that window's update.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::{Direction, WindowAxis};
use ferrule_ir::{ElementType, OpKind, Region};

use super::geometry::{Taps, Windows, for_each_tap, for_each_window};
use crate::indexing::BLOCK;
use crate::indexing::update::{Updater, Updates};
use crate::support::half::{Bf16, F16, Half};
use crate::support::region::{CALL_COST, Callee};
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::vectorized;
use crate::support::{Planner, by_size};

/// Neighbouring windows of one form.
#[derive(Clone, Copy)]
struct Row<'a> {
    /// The elements of the first window, as offsets in the operand.
    taps: &'a [usize],
    /// The distance between neighbours.
    step: usize,
}

/// Writes the offset of each window's pick.
type Pick = unsafe fn(Isa, *const u8, &Row<'_>, &mut [MaybeUninit<usize>]);

enum Selector {
    Native(Pick),
    General(Callee),
}

struct SelectAndScatter {
    windows: Windows,
    /// The windows along the last axis that meet no padding.
    interior: Range<usize>,
    /// The rows of windows, and the elements, of one image.
    rows: usize,
    elements: usize,
    element_size: usize,
    selector: Selector,
    updater: Updater,
    isa: Isa,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, window: &[WindowAxis]) -> Result<Box<dyn Kernel>> {
    let (operand, source) = (planner.operand(0), planner.operand(1));
    let windows = Windows::new(window, operand, source);
    let (images, last) = (windows.images(), windows.axes[windows.axes.len() - 1]);
    let elements = operand.element_count() / images;
    let native = native(&planner.op.regions[0], operand.element());
    let (selector, tap_cost) = match native.filter(|_| u32::try_from(elements).is_ok()) {
        Some(pick) => (Selector::Native(pick), 0.2),
        None => (Selector::General(Callee::new(planner, 0, 1)?), CALL_COST),
    };
    let updater = Updater::new(planner, 1)?;
    let each = 1.0 + updater.cost() + tap_cost * windows.most_taps() as f64;
    let cost = nanoseconds(source.element_count(), each);
    let tasks = Tasks::new(
        images,
        cost.saturating_add(nanoseconds(elements * images, 0.1)),
        planner.target,
    )
    .with_scratch(windows.most_taps().saturating_mul(size_of::<usize>()));
    Ok(Box::new(SelectAndScatter {
        interior: last.interior(),
        rows: source.element_count() / images / last.output.max(1),
        elements,
        element_size: operand.element().size(),
        windows,
        selector,
        updater,
        isa: planner.target.isa,
        tasks,
    }))
}

impl Kernel for SelectAndScatter {
    fn scratch_bytes(&self) -> usize {
        self.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let batch = (4096 / self.elements).max(1);
        // SAFETY: no window leaves its image, and a thread's scratch holds a window's taps.
        unsafe {
            self.tasks.run(call, &|images, scratch| {
                for images in blocks(images, batch) {
                    self.fill(call, images.start * self.elements..images.end * self.elements);
                    if self.rows > 0 {
                        let rows = images.start * self.rows..images.end * self.rows;
                        self.scatter(call, rows, scratch.cast());
                    }
                }
            })
        }
    }
}

impl SelectAndScatter {
    unsafe fn fill(&self, call: &Call<'_>, elements: Range<usize>) {
        // SAFETY: the caller vouches for the elements, and the third operand is a scalar.
        by_size!(self.element_size, Word => unsafe {
            let (result, initial) = (call.outputs[0].cast::<Word>(), *call.inputs[2].cast::<Word>());
            elements.for_each(|at| *result.add(at) = initial);
        });
    }

    unsafe fn scatter(&self, call: &Call<'_>, rows: Range<usize>, list: *mut usize) {
        let (last, outer) = self.windows.axes.split_last().expect("there is always an axis");
        let [to, from] = &mut [[MaybeUninit::<usize>::uninit(); 2 * BLOCK]; 2];
        let mut pending = 0;
        // SAFETY: picks lie within the rows' images, and `pending` counts those written.
        let flush = |to: &[MaybeUninit<usize>], from: &[MaybeUninit<usize>]| unsafe {
            let (to, from) = (to.assume_init_ref(), from[..to.len()].assume_init_ref());
            self.updater.apply(
                call,
                &call.inputs[1..2],
                Updates { to, from, length: 1, far: false },
            );
        };
        for_each_window(outer, rows, |row, outer| {
            let mut window = 0;
            while window < last.output && call.cancel.check().is_ok() {
                let inside = self.interior.contains(&window);
                let count = if inside { BLOCK.min(self.interior.end - window) } else { 1 };
                // SAFETY: the list has room for any window's taps, which lie within the operand.
                unsafe {
                    let taps = list_taps(list, outer, last.taps(window));
                    if !taps.is_empty() {
                        self.pick(
                            call,
                            &Row { taps, step: last.stride },
                            &mut to[pending..][..count],
                        );
                        for (index, from) in from[pending..][..count].iter_mut().enumerate() {
                            from.write(row * last.output + window + index);
                        }
                        pending += count;
                    }
                }
                if pending >= BLOCK {
                    flush(&to[..std::mem::take(&mut pending)], from);
                }
                window += count;
            }
        });
        flush(&to[..pending], from);
    }

    unsafe fn pick(&self, call: &Call<'_>, row: &Row<'_>, picks: &mut [MaybeUninit<usize>]) {
        // SAFETY: the caller vouches for as many windows as there are picks.
        unsafe {
            let mut frame = match &self.selector {
                Selector::Native(pick) => return pick(self.isa, call.inputs[0], row, picks),
                Selector::General(callee) => callee.frame(call),
            };
            for (index, pick) in picks.iter_mut().enumerate() {
                let mut taps = row.taps.iter().map(|tap| tap + index * row.step);
                let first = taps.next().expect("empty windows were skipped");
                pick.write(taps.fold(first, |best, tap| {
                    if frame.compare(&call.inputs[..1], best, tap) { best } else { tap }
                }));
            }
        }
    }
}

#[inline(always)]
unsafe fn list_taps<'a>(list: *mut usize, outer: &[Taps], last: Taps) -> &'a [usize] {
    let mut count = 0;
    // SAFETY: the caller vouches for the room.
    unsafe {
        for_each_tap(outer, last.first, &mut |start| {
            for tap in 0..last.count {
                list.add(count + tap).write(start + tap * last.step);
            }
            count += last.count;
        });
        std::slice::from_raw_parts(list, count)
    }
}

/// An element that can be compared natively.
trait Ordered: Copy {
    type Value: Copy + Default + PartialOrd;
    fn value(self) -> Self::Value;
}

macro_rules! ordered {
    ($($type:ty => $value:ty, $convert:expr;)*) => {$(
        impl Ordered for $type {
            type Value = $value;

            #[inline(always)]
            fn value(self) -> $value {
                $convert(self)
            }
        }
    )*};
}

ordered! {
    Bf16 => f32, Half::widen;
    F16 => f32, Half::widen;
    f32 => f32, std::convert::identity;
    f64 => f64, std::convert::identity;
    i32 => i32, std::convert::identity;
}

/// Recognises the selectors of max and min pooling.
fn native(region: &Region, element: ElementType) -> Option<Pick> {
    fn of<T: Ordered>(direction: Direction) -> Option<Pick> {
        match direction {
            Direction::Ge => Some(pick::<T, true>),
            Direction::Le => Some(pick::<T, false>),
            _ => None,
        }
    }
    let [op] = region.ops.as_slice() else { return None };
    let OpKind::Compare { direction, total_order: false } = op.kind else { return None };
    if op.operands != region.parameters || op.results != region.results {
        return None;
    }
    match element {
        ElementType::BF16 => of::<Bf16>(direction),
        ElementType::F16 => of::<F16>(direction),
        ElementType::F32 => of::<f32>(direction),
        ElementType::F64 => of::<f64>(direction),
        ElementType::S32 => of::<i32>(direction),
        _ => None,
    }
}

unsafe fn pick<T: Ordered, const MAX: bool>(
    isa: Isa,
    operand: *const u8,
    row: &Row<'_>,
    picks: &mut [MaybeUninit<usize>],
) {
    let (Row { taps, step }, operand) = (*row, operand.cast::<T>());
    // Offsets from the first tap fit 32 bits, as an image's size does.
    let offsets = &mut [MaybeUninit::<u32>::uninit(); BLOCK][..picks.len()];
    // SAFETY: blocks are no longer than the row, whose windows the caller vouches for.
    unsafe {
        vectorized!(isa, {
            match (step, picks.len()) {
                (1, 8..) => pick_row::<T, MAX, 8>(operand, taps, 1, offsets),
                (2, 8..) => pick_row::<T, MAX, 8>(operand, taps, 2, offsets),
                _ => pick_row::<T, MAX, 1>(operand, taps, step, offsets),
            }
            let mut start = taps[0];
            for (pick, offset) in picks.iter_mut().zip(offsets) {
                pick.write(start + offset.assume_init() as usize);
                start = start.wrapping_add(step);
            }
        });
    }
}

/// Works in blocks of `N` windows, of which the last overlaps the one before.
#[inline(always)]
unsafe fn pick_row<T: Ordered, const MAX: bool, const N: usize>(
    operand: *const T,
    taps: &[usize],
    step: usize,
    offsets: &mut [MaybeUninit<u32>],
) {
    let (first, length) = (taps[0], offsets.len());
    for block in 0..length.div_ceil(N) {
        let at = (block * N).min(length - N);
        // SAFETY: the caller vouches for a row of at least `N` windows.
        let load =
            |tap: usize, lane: usize| unsafe { *operand.add(tap + at * step).add(lane * step) };
        let (mut best, mut picked) = ([T::Value::default(); N], [0_u32; N]);
        for (lane, best) in best.iter_mut().enumerate() {
            *best = load(first, lane).value();
        }
        for &tap in &taps[1..] {
            for lane in 0..N {
                let value = load(tap, lane).value();
                let keep = if MAX { best[lane] >= value } else { best[lane] <= value };
                best[lane] = select_unpredictable(keep, best[lane], value);
                picked[lane] = select_unpredictable(keep, picked[lane], (tap - first) as u32);
            }
        }
        offsets[at..at + N].write_copy_of_slice(&picked);
    }
}
