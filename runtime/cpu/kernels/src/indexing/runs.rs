//! Where each element of a gather's result, or of a scatter's updates, lies in the operand.
//!
//! Both ops relate an operand to a *dense* tensor. This module sees that tensor as a list of runs
//! that are contiguous on both sides.

use std::ops::Range;

use ferrule_ir::op::IndexingAxes;
use ferrule_ir::{ElementClass, ElementType, Shape};
use smallvec::SmallVec;

use crate::support::nest::{Loop, Nest};

/// One entry of an index vector.
#[derive(Clone, Copy)]
struct Component {
    /// Its offset within the indices.
    offset: usize,
    /// The last start at which a window fits.
    last: u64,
    /// The operand's stride along the axis that it indexes.
    stride: usize,
}

/// An axis of the dense tensor.
#[derive(Clone, Copy)]
struct Axis {
    /// Strides in the operand, the indices and the dense tensor.
    walk: Loop<3>,
    in_window: bool,
    /// Whether different positions along it never reach the same element of the operand.
    disjoint: bool,
}

/// The runs of one op, in an order that suits it.
pub struct Runs {
    nest: Nest<3>,
    components: SmallVec<[Component; 2]>,
    index_type: ElementType,
    /// The elements in each run.
    pub length: usize,
    /// The runs form this many equal, consecutive groups, no two of which share an element.
    pub groups: usize,
    /// Whether two runs that share an element are the same run of the operand.
    pub aligned: bool,
}

impl Runs {
    /// Runs come in the dense tensor's order, unless `by_index` asks that those of one index reach
    /// each element before those of the next. No tensor but the indices may be empty.
    pub fn new(
        axes: &IndexingAxes,
        operand: &Shape,
        indices: &Shape,
        dense: &Shape,
        by_index: bool,
    ) -> Self {
        let (operand_strides, index_strides) = (operand.strides(), indices.strides());
        let mut window_axes = (0..operand.rank())
            .filter(|axis| !axes.collapsed.contains(axis) && !axes.operand_batching.contains(axis));
        let mut index_axes = (0..indices.rank()).filter(|&axis| axis != axes.index_vector);
        let mut window: SmallVec<[usize; 6]> = SmallVec::from_elem(1, operand.rank());
        let mut loops: SmallVec<[Axis; 6]> = SmallVec::new();
        for (position, (&size, stride)) in dense.dims().iter().zip(dense.strides()).enumerate() {
            let in_window = axes.window.contains(&position);
            let (strides, disjoint) = if in_window {
                let axis = window_axes.next().expect("verified: one operand axis for each");
                window[axis] = size;
                let slides = axes.indexed.contains(&axis) && size < operand.dims()[axis];
                ([operand_strides[axis], 0, stride], !slides)
            } else {
                let axis = index_axes.next().expect("verified: one axis of the indices for each");
                let batch = axes.indices_batching.iter().position(|&other| other == axis);
                let step = batch.map_or(0, |batch| operand_strides[axes.operand_batching[batch]]);
                ([step, index_strides[axis], stride], batch.is_some())
            };
            if size > 1 {
                loops.push(Axis { walk: Loop { size, strides }, in_window, disjoint });
            }
        }
        if by_index && loops.iter().any(|axis| axis.in_window && !axis.disjoint) {
            loops.sort_by_key(|axis| axis.in_window);
        }
        let (mut length, mut aligned) = (1, true);
        while let Some(axis) = loops.last().filter(|axis| axis.walk.strides == [length, 0, length])
        {
            length *= axis.walk.size;
            aligned &= axis.disjoint;
            loops.pop();
        }
        let spacing = index_strides.get(axes.index_vector).copied().unwrap_or(0);
        let components = axes.indexed.iter().enumerate().map(|(position, &axis)| Component {
            offset: position * spacing,
            last: (operand.dims()[axis] - window[axis]) as u64,
            stride: operand_strides[axis],
        });
        Self {
            nest: loops.iter().map(|axis| axis.walk).collect(),
            components: components.collect(),
            index_type: indices.element(),
            length,
            groups: loops.iter().take_while(|axis| axis.disjoint).map(|a| a.walk.size).product(),
            aligned,
        }
    }

    pub fn count(&self) -> usize {
        self.nest.len()
    }

    /// Shows each run within `range` to `visitor`.
    ///
    /// # Safety
    /// `indices` must be the op's, and `range` within [`count`](Self::count).
    #[inline(always)]
    pub unsafe fn visit<V: Visitor>(
        &self,
        indices: *const u8,
        range: Range<usize>,
        visitor: V,
    ) -> V {
        // SAFETY: the nest and the components yield only offsets within the indices.
        unsafe {
            match self.index_type {
                ElementType::S32 => {
                    self.walk(range, visitor, |at| indices.cast::<i32>().add(at).read().into())
                }
                ElementType::U32 => {
                    self.walk(range, visitor, |at| indices.cast::<u32>().add(at).read().into())
                }
                ElementType::S64 => {
                    self.walk(range, visitor, |at| indices.cast::<i64>().add(at).read())
                }
                other => self.walk(range, visitor, |at| read_index(indices, at, other)),
            }
        }
    }

    #[inline(never)]
    fn walk<V: Visitor>(
        &self,
        range: Range<usize>,
        mut visitor: V,
        read: impl Fn(usize) -> i64,
    ) -> V {
        let mut step = |operand: usize, dense, fits| visitor.visit(operand, dense, fits);
        let locate = |component: &Component, at: usize| {
            let start = read(at + component.offset);
            if start as u64 <= component.last {
                (start as usize * component.stride, true)
            } else {
                std::hint::cold_path();
                (if start < 0 { 0 } else { component.last as usize * component.stride }, false)
            }
        };
        match *self.components.as_slice() {
            [only] => self.nest.for_each(range, |[base, at, dense]| {
                let (offset, fits) = locate(&only, at);
                step(base + offset, dense, fits);
            }),
            ref components => self.nest.for_each(range, |[mut operand, at, dense]| {
                let mut all_fit = true;
                for (offset, fits) in components.iter().map(|component| locate(component, at)) {
                    operand += offset;
                    all_fit &= fits;
                }
                step(operand, dense, all_fit);
            }),
        }
        visitor
    }
}

/// What to do with each run.
pub trait Visitor {
    /// Takes the run's offsets in elements. If its window did not fit, `operand` is where it lies
    /// once its start is clamped.
    fn visit(&mut self, operand: usize, dense: usize, fits: bool);
}

/// An index of any type. One that is too large for an `i64` saturates.
#[inline(always)]
unsafe fn read_index(indices: *const u8, at: usize, element: ElementType) -> i64 {
    // SAFETY: the caller passes the offset of an index of this type.
    let bits = unsafe {
        match element.size() {
            1 => indices.add(at).read().into(),
            2 => indices.cast::<u16>().add(at).read().into(),
            4 => indices.cast::<u32>().add(at).read().into(),
            _ => indices.cast::<u64>().add(at).read(),
        }
    };
    let spare = 64 - element.bits();
    match element.class() {
        ElementClass::Signed => (bits << spare) as i64 >> spare,
        _ => i64::try_from(bits << spare >> spare).unwrap_or(i64::MAX),
    }
}
