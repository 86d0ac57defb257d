//! Combining runs of updates into tensors, in a given order.

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa};
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementType, Region};

use crate::support::combine::{
    self, Add, And, Combine, Logical, Max, Min, Or, Overwrite, Rounded, Xor, integer_monoid,
    wide_monoid,
};
use crate::support::half::{Bf16, F16};
use crate::support::region::{CALL_COST, Callee};
use crate::support::vector::{prefetch, prefetch_distance, prefetch_line, vectorized};
use crate::support::{Planner, by_size};

/// Runs of one length, and the elements at which each starts in the results and in the updates.
#[derive(Clone, Copy)]
pub struct Updates<'a> {
    pub to: &'a [usize],
    pub from: &'a [usize],
    pub length: usize,
    /// Whether the runs are worth prefetching.
    pub far: bool,
}

type Native = unsafe fn(Isa, *mut u8, *const u8, Updates<'_>);

/// A region that combines an element with its update.
pub enum Updater {
    Native(Isa, Native),
    General(Callee),
}

impl Updater {
    pub fn new(planner: &Planner<'_>, region: usize) -> Result<Self> {
        Ok(match native(&planner.op.regions[region], planner.result(0).element()) {
            Some(native) => Self::Native(planner.target.isa, native),
            None => Self::General(Callee::new(planner, region, planner.op.results.len())?),
        })
    }

    /// About the nanoseconds that each element of a run takes.
    pub fn cost(&self) -> f64 {
        match self {
            Self::Native(..) => 0.2,
            Self::General(_) => CALL_COST,
        }
    }

    /// Combines runs from `values` into the call's outputs.
    ///
    /// # Safety
    /// The runs must lie within those tensors, and no other thread may be using them.
    pub unsafe fn apply(&self, call: &Call<'_>, values: &[*const u8], updates: Updates<'_>) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Native(isa, apply) => apply(*isa, call.outputs[0], values[0], updates),
                Self::General(callee) => {
                    let mut frame = callee.frame(call);
                    for (to, from) in updates.to.iter().zip(updates.from) {
                        for at in (0..updates.length).take_while(|_| call.cancel.check().is_ok()) {
                            frame.combine(call.outputs, to + at, values, from + at);
                        }
                    }
                }
            }
        }
    }
}

fn native(region: &Region, element: ElementType) -> Option<Native> {
    use ElementType::{BF16, F16 as HALF, Pred, S8, S16, U8, U16};
    fn of<C: Combine>() -> Native {
        |isa, totals, values, updates| {
            // SAFETY: `Updater::apply` vouches for the runs, and `C` is of the tensors' type.
            unsafe { apply::<C>(isa, totals.cast(), values.cast(), updates) }
        }
    }
    if region.parameters.len() == 2 && region.results[..] == region.parameters[1..] {
        return Some(by_size!(element.size(), Word => of::<Overwrite<Word>>()));
    }
    match (combine::recognise(region)?, element) {
        (op, Pred) => Some(match combine::on_predicates(op) {
            BinaryOp::And => of::<Logical<And<u8>>>(),
            BinaryOp::Or => of::<Logical<Or<u8>>>(),
            _ => of::<Logical<Xor<u8>>>(),
        }),
        (BinaryOp::Add, BF16) => Some(of::<Rounded<Bf16, Add<f32>>>()),
        (BinaryOp::Min, BF16) => Some(of::<Rounded<Bf16, Min<f32>>>()),
        (BinaryOp::Max, BF16) => Some(of::<Rounded<Bf16, Max<f32>>>()),
        (BinaryOp::Add, HALF) => Some(of::<Rounded<F16, Add<f32>>>()),
        (BinaryOp::Min, HALF) => Some(of::<Rounded<F16, Min<f32>>>()),
        (BinaryOp::Max, HALF) => Some(of::<Rounded<F16, Max<f32>>>()),
        (op, S8 | U8) => integer_monoid!(op, element == S8, i8, u8, of),
        (op, S16 | U16) => integer_monoid!(op, element == S16, i16, u16, of),
        (op, _) => wide_monoid!(op, element, of),
    }
}

unsafe fn apply<C: Combine>(
    isa: Isa,
    totals: *mut C::Element,
    values: *const C::Element,
    Updates { to, from, length, far }: Updates<'_>,
) {
    let (from, bytes) = (&from[..to.len()], length * size_of::<C::Element>());
    // SAFETY: the caller vouches for each run.
    unsafe {
        if length == 1 {
            return apply_elements::<C>(totals, values, to, from, far);
        }
        let ahead = if far { prefetch_distance(bytes) } else { to.len() };
        vectorized!(isa, {
            let fetch = |run: usize| {
                prefetch(totals.add(to[run]).cast(), bytes);
                prefetch(values.add(from[run]).cast(), bytes);
            };
            if far {
                (0..ahead.min(to.len())).for_each(fetch);
            }
            for run in 0..to.len() {
                if run + ahead < to.len() {
                    fetch(run + ahead);
                }
                combine_run::<C>(totals.add(to[run]), values.add(from[run]), length);
            }
        });
    }
}

/// Reads what it can ahead of the stores, which a load might otherwise wait for.
#[inline(always)]
unsafe fn apply_elements<C: Combine>(
    totals: *mut C::Element,
    values: *const C::Element,
    to: &[usize],
    from: &[usize],
    far: bool,
) {
    let ((to, to_rest), (from, from_rest)) = (to.as_chunks::<8>(), from.as_chunks::<8>());
    // SAFETY: the caller vouches for each element.
    unsafe {
        let update = |at: usize, value| *totals.add(at) = C::combine(*totals.add(at), value);
        for (index, (&places, from)) in to.iter().zip(from).enumerate() {
            if far && let Some(later) = to.get(index + 4) {
                later.iter().for_each(|&at| prefetch_line(totals.add(at).cast()));
            }
            let block = from.map(|at| *values.add(at));
            (0..8).for_each(|lane| update(places[lane], block[lane]));
        }
        to_rest.iter().zip(from_rest).for_each(|(&to, &from)| update(to, *values.add(from)));
    }
}

#[inline(always)]
unsafe fn combine_run<C: Combine>(
    totals: *mut C::Element,
    values: *const C::Element,
    length: usize,
) {
    // SAFETY: every block lies within the run.
    unsafe {
        let mut at = 0;
        while at + 16 <= length {
            combine_block::<C, 16>(totals.add(at), values.add(at));
            at += 16;
        }
        if length & 8 != 0 {
            combine_block::<C, 8>(totals.add(at), values.add(at));
            at += 8;
        }
        if length & 4 != 0 {
            combine_block::<C, 4>(totals.add(at), values.add(at));
            at += 4;
        }
        if length & 2 != 0 {
            combine_block::<C, 2>(totals.add(at), values.add(at));
            at += 2;
        }
        if length & 1 != 0 {
            combine_block::<C, 1>(totals.add(at), values.add(at));
        }
    }
}

#[inline(always)]
unsafe fn combine_block<C: Combine, const N: usize>(
    totals: *mut C::Element,
    values: *const C::Element,
) {
    // SAFETY: the caller vouches for `N` elements of each.
    unsafe {
        let mut block = totals.cast::<[C::Element; N]>().read();
        let values = values.cast::<[C::Element; N]>().read();
        for lane in 0..N {
            block[lane] = C::combine(block[lane], values[lane]);
        }
        totals.cast::<[C::Element; N]>().write(block);
    }
}
