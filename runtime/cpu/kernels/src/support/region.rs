//! Regions of no known form, called one element at a time.

use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::Call;
use smallvec::SmallVec;

use super::{Planner, copy_element};

/// A compiled region that takes and returns single elements.
pub trait ElementFunction: Send + Sync {
    /// Reads the region's parameters and then its captures, and writes its results. A loop in the
    /// region polls `cancel`, and the results are then left as they were.
    ///
    /// # Safety
    /// There must be one valid pointer for each, to elements in storage form. No result overlaps
    /// an argument.
    unsafe fn call(&self, arguments: *const *const u8, results: *const *mut u8, cancel: &Cancel);
}

/// About what a call costs, in nanoseconds.
pub const CALL_COST: f64 = 6.0;

/// Room for an element of any type.
pub type Slot = u128;

/// A region whose parameters are two elements of each of some tensors.
pub struct Callee {
    function: Box<dyn ElementFunction>,
    captures: usize,
    /// The element size of each tensor.
    pub sizes: SmallVec<[usize; 4]>,
}

impl Callee {
    /// Compiles one of the op's regions, which works on its first `tensors` operands.
    pub fn new(planner: &Planner<'_>, region: usize, tensors: usize) -> Result<Self> {
        Ok(Self {
            function: (planner.compile)(&planner.op.regions[region])?,
            captures: planner.captures,
            sizes: (0..tensors).map(|index| planner.operand(index).element().size()).collect(),
        })
    }

    /// One thread's means of calling the region.
    pub fn frame<'a>(&'a self, call: &Call<'a>) -> Frame<'a> {
        let mut arguments = SmallVec::from_elem(std::ptr::null(), 2 * self.sizes.len());
        arguments.extend_from_slice(&call.inputs[call.inputs.len() - self.captures..]);
        Frame {
            callee: self,
            cancel: call.cancel,
            arguments,
            results: SmallVec::from_elem(std::ptr::null_mut(), self.sizes.len()),
            slots: SmallVec::from_elem(0, self.sizes.len()),
        }
    }
}

/// The argument lists of a [`Callee`].
pub struct Frame<'a> {
    callee: &'a Callee,
    cancel: &'a Cancel,
    arguments: SmallVec<[*const u8; 8]>,
    results: SmallVec<[*mut u8; 4]>,
    slots: SmallVec<[Slot; 4]>,
}

impl Frame<'_> {
    /// For a combiner: replaces element `to` of `totals` by its combination with element `from` of
    /// `values`.
    ///
    /// # Safety
    /// Both lists must hold a tensor of each of the region's types, with such an element.
    #[inline]
    pub unsafe fn combine(
        &mut self,
        totals: &[*mut u8],
        to: usize,
        values: &[*const u8],
        from: usize,
    ) {
        let sizes = self.callee.sizes.as_slice();
        let (arguments, results) = (self.arguments.as_mut_slice(), self.results.as_mut_slice());
        let slots = self.slots.as_mut_ptr();
        // SAFETY: the caller vouches for the elements, and each result has a slot of its own.
        unsafe {
            for (index, &size) in sizes.iter().enumerate() {
                arguments[index] = totals[index].add(to * size);
                arguments[sizes.len() + index] = values[index].add(from * size);
                results[index] = slots.add(index).cast();
            }
            self.callee.function.call(arguments.as_ptr(), results.as_ptr(), self.cancel);
            for (index, &size) in sizes.iter().enumerate() {
                copy_element(totals[index].add(to * size), results[index], size);
            }
        }
    }

    /// For a comparator: its answer for elements `left` and `right` of `tensors`.
    ///
    /// # Safety
    /// The list must hold a tensor of each of the region's types, with such elements.
    #[inline]
    pub unsafe fn compare(&mut self, tensors: &[*const u8], left: usize, right: usize) -> bool {
        let arguments = self.arguments.as_mut_slice();
        let mut answer = 0_u8;
        // SAFETY: the caller vouches for the elements, and the one result is a predicate.
        unsafe {
            for (index, &size) in self.callee.sizes.iter().enumerate() {
                arguments[2 * index] = tensors[index].add(left * size);
                arguments[2 * index + 1] = tensors[index].add(right * size);
            }
            self.callee.function.call(arguments.as_ptr(), [&raw mut answer].as_ptr(), self.cancel);
        }
        answer != 0
    }
}
