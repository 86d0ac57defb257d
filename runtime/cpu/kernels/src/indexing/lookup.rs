//! Where each run of a dense tensor lies in an indexed one.

use std::mem::MaybeUninit;
use std::ops::AddAssign;

use ferrule_cpu_base::Isa;
use ferrule_ir::op::IndexingAxes;
use ferrule_ir::{ElementClass, ElementType, Shape};
use smallvec::SmallVec;

use super::BLOCK;
use super::nest::{Loop, Nest};
use crate::support::vector::vectorized;

/// Marks the start of a run whose window does not fit. It is above every offset.
pub const OUTSIDE: usize = 1 << (usize::BITS - 1);

/// One entry of an index vector.
#[derive(Clone, Copy)]
struct Component {
    /// Its offset within the indices.
    offset: usize,
    /// The last start at which a window fits.
    last: usize,
    /// The operand's stride along the axis that it indexes.
    stride: usize,
}

/// An axis of the dense tensor, of more than one element.
#[derive(Clone, Copy)]
pub struct Axis {
    /// Its number in the dense tensor.
    pub number: usize,
    pub size: usize,
    /// Its strides in the operand and in the indices.
    strides: [usize; 2],
    pub in_window: bool,
    /// Whether different positions along it never reach the same element of the operand.
    pub disjoint: bool,
}

/// A map from a dense tensor's elements to an operand's. Neither may be empty.
pub struct IndexMap {
    /// In the order in which runs are to come, the outermost first.
    pub axes: SmallVec<[Axis; 6]>,
    components: SmallVec<[Component; 2]>,
    index_type: ElementType,
    /// Whether indices have 32 bits, and offsets in the operand 31.
    is_narrow: bool,
}

impl IndexMap {
    pub fn new(axes: &IndexingAxes, operand: &Shape, indices: &Shape, dense: &Shape) -> Self {
        let (operand_strides, index_strides) = (operand.strides(), indices.strides());
        let mut window_axes = (0..operand.rank())
            .filter(|axis| !axes.collapsed.contains(axis) && !axes.operand_batching.contains(axis));
        let mut index_axes = (0..indices.rank()).filter(|&axis| axis != axes.index_vector);
        let mut window: SmallVec<[usize; 6]> = SmallVec::from_elem(1, operand.rank());
        let describe = |(number, &size): (usize, &usize)| {
            let in_window = axes.window.contains(&number);
            let (strides, disjoint) = if in_window {
                let axis = window_axes.next().expect("verified: one operand axis for each");
                window[axis] = size;
                let slides = axes.indexed.contains(&axis) && size < operand.dims()[axis];
                ([operand_strides[axis], 0], !slides)
            } else {
                let axis = index_axes.next().expect("verified: one axis of the indices for each");
                let batch = axes.indices_batching.iter().position(|&other| other == axis);
                let step = batch.map_or(0, |batch| operand_strides[axes.operand_batching[batch]]);
                ([step, index_strides[axis]], batch.is_some())
            };
            Axis { number, size, strides, in_window, disjoint }
        };
        let dense_axes = dense.dims().iter().enumerate().map(describe);
        let dense_axes = dense_axes.filter(|axis| axis.size > 1).collect();
        let spacing = index_strides.get(axes.index_vector).copied().unwrap_or(0);
        let components = axes.indexed.iter().enumerate().map(|(position, &axis)| Component {
            offset: position * spacing,
            last: operand.dims()[axis] - window[axis],
            stride: operand_strides[axis],
        });
        Self {
            axes: dense_axes,
            components: components.collect(),
            index_type: indices.element(),
            is_narrow: indices.element().bits() == 32 && operand.element_count() >> 31 == 0,
        }
    }

    /// The map of a dense tensor to itself.
    pub fn identity(dense: &Shape) -> Self {
        let axes = IndexingAxes { window: (0..dense.rank()).collect(), ..IndexingAxes::default() };
        Self::new(&axes, dense, &Shape::new(ElementType::S32, &[0]), dense)
    }

    /// The number of axes before those whose elements are contiguous in the operand.
    pub fn outer_axes(&self) -> usize {
        let mut length = 1;
        let contiguous = self.axes.iter().rev().take_while(|axis| {
            let expected = length;
            length *= axis.size;
            axis.strides == [expected, 0]
        });
        self.axes.len() - contiguous.count()
    }

    /// Makes runs of all but the first `outer_axes`.
    pub fn into_runs(self, outer_axes: usize) -> Runs {
        let (outer, inner) = self.axes.split_at(outer_axes);
        let [operand, indices] = [0, 1].map(|side| {
            outer.iter().map(|axis| Loop { size: axis.size, stride: axis.strides[side] }).collect()
        });
        Runs {
            count: outer.iter().map(|axis| axis.size).product(),
            length: inner.iter().map(|axis| axis.size).product(),
            operand,
            indices,
            components: self.components,
            index_type: self.index_type,
            is_narrow: self.is_narrow,
        }
    }
}

/// A map that goes a run at a time.
pub struct Runs {
    pub count: usize,
    /// The elements in each.
    pub length: usize,
    /// Each run's offset in the operand if its indices are zero, and the offset of those indices.
    operand: Nest,
    indices: Nest,
    components: SmallVec<[Component; 2]>,
    index_type: ElementType,
    /// Whether indices have 32 bits, and offsets in the operand 31.
    is_narrow: bool,
}

impl Runs {
    /// Finds where the runs from `first` on start in the operand, with each window clamped to fit.
    /// `mark`, which is 0 or [`OUTSIDE`], is set in the starts of those that did not.
    ///
    /// # Safety
    /// `indices` must be the op's, and there must be a run for each start, of at most [`BLOCK`].
    pub unsafe fn look_up<'a>(
        &self,
        isa: Isa,
        indices: *const u8,
        first: usize,
        mark: usize,
        starts: &'a mut [MaybeUninit<usize>],
    ) -> &'a mut [usize] {
        if self.components.is_empty() {
            return vectorized!(isa, self.bases(first, starts, |offset| offset));
        }
        if self.is_narrow {
            // SAFETY: the caller's promise.
            return vectorized!(isa, unsafe { self.look_up_narrow(indices, first, mark, starts) });
        }
        let (starts, step) =
            (self.bases(first, starts, |offset| offset), self.indices.inner.stride);
        for &Component { offset, last, stride } in &self.components {
            self.indices.for_each_row(first, starts, |at, row| {
                for (run, start) in row.iter_mut().enumerate() {
                    // SAFETY: the nest and the components yield only offsets within the indices.
                    let index =
                        unsafe { read_index(indices, at + offset + run * step, self.index_type) };
                    let clamped = index.max(0).min(last as i64);
                    *start += clamped as usize * stride;
                    *start |= if clamped == index { 0 } else { mark };
                }
            });
        }
        starts
    }

    /// The common case, in the 32-bit arithmetic that vector units are best at.
    #[inline(always)]
    unsafe fn look_up_narrow<'a>(
        &self,
        indices: *const u8,
        first: usize,
        mark: usize,
        starts: &'a mut [MaybeUninit<usize>],
    ) -> &'a mut [usize] {
        let mut narrow = [MaybeUninit::uninit(); BLOCK];
        let narrow = self.bases(first, &mut narrow[..starts.len()], |offset| offset as u32);
        let (step, mark) = (self.indices.inner.stride, (mark >> 32) as u32);
        // Unsigned indices of 2^31 or more must stay as they are, to be clamped from above.
        let least =
            std::hint::black_box(if self.index_type == ElementType::S32 { 0 } else { i32::MIN });
        for &Component { offset, last, stride } in &self.components {
            let (last, stride) = (last as u32, stride as u32);
            self.indices.for_each_row(
                first,
                narrow,
                #[inline(always)]
                |at, row| {
                    let mut add = |step: usize| {
                        for (run, start) in row.iter_mut().enumerate() {
                            // SAFETY: the nest and the components yield only offsets within the indices.
                            let index =
                                unsafe { *indices.cast::<u32>().add(at + offset + run * step) };
                            let clamped = ((index as i32).max(least) as u32).min(last);
                            *start = (*start + clamped * stride)
                                | if clamped == index { 0 } else { mark };
                        }
                    };
                    match step {
                        1 => add(1),
                        2 => add(2),
                        _ => add(step),
                    }
                },
            );
        }
        // Extending the sign moves the mark to its place.
        for (start, &narrow) in starts.iter_mut().zip(&*narrow) {
            start.write(narrow as i32 as usize);
        }
        // SAFETY: just written.
        unsafe { starts.assume_init_mut() }
    }

    /// Where the runs would start if their indices were zero.
    #[inline(always)]
    fn bases<'a, T: Copy + AddAssign>(
        &self,
        first: usize,
        starts: &'a mut [MaybeUninit<T>],
        convert: impl Fn(usize) -> T,
    ) -> &'a mut [T] {
        let step = convert(self.operand.inner.stride);
        self.operand.for_each_row(
            first,
            starts,
            #[inline(always)]
            |offset, row| {
                let mut offset = convert(offset);
                for start in row {
                    start.write(offset);
                    offset += step;
                }
            },
        );
        // SAFETY: just written.
        unsafe { starts.assume_init_mut() }
    }
}

/// An index of any type. One that is too large for an `i64` saturates.
#[inline(always)]
unsafe fn read_index(indices: *const u8, at: usize, element: ElementType) -> i64 {
    // SAFETY: the caller passes the offset of an index of this type.
    let bits = unsafe {
        match element {
            ElementType::S64 => return indices.cast::<i64>().add(at).read(),
            _ if element.size() == 1 => indices.add(at).read().into(),
            _ if element.size() == 2 => indices.cast::<u16>().add(at).read().into(),
            _ if element.size() == 4 => indices.cast::<u32>().add(at).read().into(),
            _ => indices.cast::<u64>().add(at).read(),
        }
    };
    let spare = 64 - element.bits();
    match element.class() {
        ElementClass::Signed => (bits << spare) as i64 >> spare,
        _ => i64::try_from(bits << spare >> spare).unwrap_or(i64::MAX),
    }
}
