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
use crate::support::vector::{prefetch, prefetch_distance, vectorized};
use crate::support::{Planner, by_size};

/// The offsets of a run, in elements.
#[derive(Clone, Copy)]
pub struct Update {
    pub to: usize,
    pub from: usize,
}

type Native = unsafe fn(Isa, *mut u8, *const u8, &[Update], usize);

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

    /// Combines runs of `length` elements from `values` into the call's outputs.
    ///
    /// # Safety
    /// The runs must lie within those tensors, and no other thread may be using them.
    pub unsafe fn apply(
        &self,
        call: &Call<'_>,
        values: &[*const u8],
        updates: &[Update],
        length: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Native(isa, apply) => {
                    apply(*isa, call.outputs[0], values[0], updates, length)
                }
                Self::General(callee) => {
                    let mut frame = callee.frame(call);
                    for update in updates.iter().take_while(|_| call.cancel.check().is_ok()) {
                        for at in 0..length {
                            frame.combine(call.outputs, update.to + at, values, update.from + at);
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
        |isa, totals, values, updates, length| {
            // SAFETY: `Updater::apply` vouches for the runs, and `C` is of the tensors' type.
            unsafe { apply::<C>(isa, totals.cast(), values.cast(), updates, length) }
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
    updates: &[Update],
    length: usize,
) {
    // SAFETY: the caller vouches for each run.
    unsafe {
        if length == 1 {
            for update in updates {
                let total = totals.add(update.to);
                *total = C::combine(*total, *values.add(update.from));
            }
            return;
        }
        let bytes = length * size_of::<C::Element>();
        let ahead = prefetch_distance(bytes);
        vectorized!(isa, {
            for (index, update) in updates.iter().enumerate() {
                if let Some(later) = updates.get(index + ahead) {
                    prefetch(totals.add(later.to).cast(), bytes);
                    prefetch(values.add(later.from).cast(), bytes);
                }
                combine_run::<C>(totals.add(update.to), values.add(update.from), length);
            }
        });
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
