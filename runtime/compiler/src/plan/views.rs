//! Sees each value as an index map into something that is computed or stored.

use ferrule_core::Result;
use ferrule_ir::{Literal, Op, OpKind, Region, Shape, ValueId};
use rustc_hash::FxHashMap;

use super::fuse::Weight;
use super::{Address, BufferId, Layout, Planner, Pointer, Shift, Strided};
use crate::scalar::is_elementwise;
use crate::uses::captures;

/// What a [`View`] looks at.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin<'f> {
    /// A value that is computed or in memory.
    Value(ValueId),
    /// The numbers 0, 1, 2 and so on.
    Counting,
    /// One element, at every position.
    Splat(&'f Literal),
}

/// A value's elements, as positions in an origin.
#[derive(Clone, Debug)]
pub(super) struct View<'f> {
    pub origin: Origin<'f>,
    pub layout: Layout,
}

/// What planning knows about one value.
#[derive(Default)]
pub(super) struct Value<'f> {
    /// `None` if the value is its own origin.
    pub view: Option<View<'f>>,
    /// The op that defines it.
    pub producer: Option<&'f Op>,
    /// Whether its own buffer is filled.
    pub stored: bool,
    /// How many operands and results name it.
    pub uses: usize,
    /// The position of the last op that may compute or read it, once fused.
    horizon: usize,
    /// The cost of computing it again, if it is elementwise.
    pub weight: Option<Weight>,
}

fn is_view(kind: &OpKind) -> bool {
    use OpKind::{
        BroadcastInDim, DynamicSlice, OptimizationBarrier, Reshape, Reverse, Slice, Transpose,
    };
    matches!(
        kind,
        BroadcastInDim { .. }
            | Reshape
            | Transpose { .. }
            | Reverse { .. }
            | Slice(_)
            | DynamicSlice
            | OptimizationBarrier
    )
}

/// The operands whose memory an op would like to write its results in.
pub(super) fn updated_operands(op: &Op) -> &[ValueId] {
    match op.kind {
        OpKind::DynamicUpdateSlice | OpKind::Scatter { .. } | OpKind::While => {
            &op.operands[..op.results.len()]
        }
        _ => &[],
    }
}

pub(super) fn strides(shape: &Shape) -> Vec<isize> {
    shape.strides().into_iter().map(|stride| stride as isize).collect()
}

impl<'f> Planner<'f, '_> {
    pub(super) fn find_views(&mut self, region: &'f Region, arguments: &[ValueId]) -> Result<()> {
        for (&parameter, &argument) in region.parameters.iter().zip(arguments) {
            if parameter != argument {
                self.values[parameter].view = Some(self.whole(argument));
            }
        }
        self.count_uses(region);
        let updates = self.first_updates(region);
        for op in &region.ops {
            self.cancel.check()?;
            let [result] = op.results[..] else { continue };
            let Some(view) = self.view_of(op) else {
                self.values[result].weight = is_elementwise(&op.kind).then(|| self.weigh(op));
                continue;
            };
            if self.outlives_origin(result, &view, &updates) {
                self.values[result].stored = true;
            }
            self.values[result].view = Some(view);
        }
        Ok(())
    }

    fn count_uses(&mut self, region: &'f Region) {
        let note = |planner: &mut Self, value: ValueId, position: usize| {
            let value = &mut planner.values[value];
            value.uses += 1;
            value.horizon = value.horizon.max(position);
        };
        region.results.iter().for_each(|&result| note(self, result, region.ops.len()));
        for (mut position, op) in region.ops.iter().enumerate().rev() {
            op.results.iter().for_each(|&result| self.values[result].producer = Some(op));
            if is_view(&op.kind) || is_elementwise(&op.kind) {
                position = self.values[op.results[0]].horizon;
            }
            op.operands.iter().chain(&captures(op)).for_each(|&used| note(self, used, position));
        }
    }

    /// For each value that is updated in place, the position of the first op that does it.
    fn first_updates(&self, region: &Region) -> FxHashMap<ValueId, usize> {
        let mut updates = FxHashMap::default();
        for (position, op) in region.ops.iter().enumerate().rev() {
            for mut value in updated_operands(op).iter().copied() {
                while let Some(Op { kind: OpKind::Reshape, operands, .. }) =
                    self.values[value].producer
                {
                    value = operands[0];
                }
                if let Origin::Value(origin) = self.view(value).origin {
                    updates.insert(origin, position);
                }
            }
        }
        updates
    }

    /// Whether a small slice would be read after its origin has been updated. Copying the slice
    /// first then saves copying the origin.
    fn outlives_origin(
        &self,
        value: ValueId,
        view: &View<'f>,
        updates: &FxHashMap<ValueId, usize>,
    ) -> bool {
        let Origin::Value(origin) = view.origin else { return false };
        updates.get(&origin).is_some_and(|&update| self.values[value].horizon >= update)
            && view.layout.count() < self.function.shape(origin).element_count() / 4
    }

    fn view_of(&mut self, op: &'f Op) -> Option<View<'f>> {
        let shape = self.function.shape(op.results[0]);
        let along = |stride: &dyn Fn(usize) -> isize| {
            Layout::new(
                0,
                shape.dims().iter().enumerate().map(|(axis, &size)| (size, stride(axis))),
            )
        };
        match &op.kind {
            OpKind::Constant(literal) if literal.is_splat() && shape.element_count() > 0 => {
                return Some(View { origin: Origin::Splat(literal), layout: along(&|_| 0) });
            }
            &OpKind::Iota { axis } => {
                let layout = along(&|other| isize::from(other == axis));
                return Some(View { origin: Origin::Counting, layout });
            }
            kind if !is_view(kind) || self.transposed_product(op).is_some() => return None,
            _ => {}
        }
        let map = self.index_map(op, shape);
        let operand = op.operands[0];
        let View { origin, layout } = self.view(operand);
        Some(match map.then(&layout) {
            Some(layout) => View { origin, layout },
            None => {
                self.values[operand].stored = true;
                View { origin: Origin::Value(operand), layout: map }
            }
        })
    }

    /// The product that only this transpose uses, and which can write in its order instead.
    pub(super) fn transposed_product(&self, op: &Op) -> Option<&'f Op> {
        let OpKind::Transpose { .. } = op.kind else { return None };
        let operand = &self.values[op.operands[0]];
        operand
            .producer
            .filter(|dot| matches!(dot.kind, OpKind::DotGeneral(_)) && operand.uses == 1)
    }

    /// The gather that only this scatter uses, for its updates, and which it can read through.
    pub(super) fn scattered_gather(&self, op: &Op) -> Option<&'f Op> {
        let (OpKind::Scatter { .. }, &[_, _, updates]) = (&op.kind, &op.operands[..]) else {
            return None;
        };
        let updates = &self.values[updates];
        updates
            .producer
            .filter(|gather| matches!(gather.kind, OpKind::Gather { .. }) && updates.uses == 1)
    }

    /// The op whose work `op` does along with its own.
    pub(super) fn absorbed_by(&self, op: &Op) -> Option<&'f Op> {
        self.transposed_product(op).or_else(|| self.scattered_gather(op))
    }

    /// Maps the elements of a view op's result to positions in its operand.
    fn index_map(&mut self, op: &Op, result: &Shape) -> Layout {
        let operand = self.function.shape(op.operands[0]);
        let (mut offset, mut steps) = (0, strides(operand));
        match &op.kind {
            OpKind::BroadcastInDim { axes } => {
                let dense = std::mem::replace(&mut steps, vec![0; result.rank()]);
                for (from, &to) in axes.iter().enumerate() {
                    steps[to] = if operand.dims()[from] == 1 { 0 } else { dense[from] };
                }
            }
            OpKind::Transpose { permutation } => {
                steps = permutation.iter().map(|&axis| steps[axis]).collect();
            }
            OpKind::Reverse { axes } => {
                for &axis in axes {
                    offset += steps[axis] * (operand.dims()[axis] as isize - 1);
                    steps[axis] = -steps[axis];
                }
            }
            OpKind::Slice(ranges) => {
                for ((range, step), &size) in ranges.iter().zip(&mut steps).zip(result.dims()) {
                    offset += *step * range.start as isize;
                    *step *= if size == 1 { 0 } else { range.stride as isize };
                }
            }
            OpKind::DynamicSlice => return self.window(operand, result.dims(), &op.operands[1..]),
            _ => return Layout::dense(result.element_count()),
        }
        Layout::new(offset, result.dims().iter().copied().zip(steps))
    }

    /// The positions in `whole` of a window of `sizes` that starts at the values `starts`.
    pub(super) fn window(&mut self, whole: &Shape, sizes: &[usize], starts: &[ValueId]) -> Layout {
        let steps = strides(whole);
        let mut layout = Layout::new(0, sizes.iter().copied().zip(steps.iter().copied()));
        for (axis, &start) in starts.iter().enumerate() {
            let (max, stride) = (whole.dims()[axis] - sizes[axis], steps[axis]);
            let holder = match self.view(start).origin {
                _ if max == 0 => continue,
                Origin::Splat(index) => {
                    layout.offset += index.integer_at(0).clamp(0, max as i128) as isize * stride;
                    continue;
                }
                Origin::Value(origin) if self.function.shape(origin).element_count() == 1 => origin,
                _ => start,
            };
            self.values[holder].stored = true;
            let element = self.function.shape(start).element();
            layout.shifts.push(Shift { index: BufferId::of(holder).into(), element, max, stride });
        }
        layout
    }

    /// A value as it lies in its own buffer.
    pub(super) fn whole(&self, value: ValueId) -> View<'f> {
        let layout = Layout::dense(self.function.shape(value).element_count());
        View { origin: Origin::Value(value), layout }
    }

    /// The best way to read a value. A view that has been copied is read from the copy.
    pub(super) fn view(&self, value: ValueId) -> View<'f> {
        match &self.values[value] {
            Value { view: Some(view @ View { origin: Origin::Splat(_), .. }), .. }
            | Value { view: Some(view), stored: false, .. } => view.clone(),
            _ => self.whole(value),
        }
    }

    /// Sees to it that a value will be in memory, in a layout that `suits`, and says where.
    fn place(&mut self, value: ValueId, suits: impl Fn(&Layout) -> bool) -> (Pointer, Layout) {
        let (holder, layout) = match self.view(value) {
            View { origin: Origin::Value(origin), layout } if suits(&layout) => (origin, layout),
            _ => (value, self.whole(value).layout),
        };
        self.values[holder].stored = true;
        let bytes = layout.scaled(self.function.shape(value).element().size());
        let address = Address { buffer: BufferId::of(holder), offset: bytes.offset as usize };
        (Pointer { address, shifts: bytes.shifts }, layout)
    }

    /// Places a value, dense, at an address that is known before the run.
    pub(super) fn address(&mut self, value: ValueId) -> Address {
        self.place(value, |layout| layout.is_contiguous() && layout.shifts.is_empty()).0.address
    }

    /// Places a value, dense.
    pub(super) fn pointer(&mut self, value: ValueId) -> Pointer {
        self.place(value, Layout::is_contiguous).0
    }

    /// Places a value with one stride for each axis.
    pub(super) fn strided(&mut self, value: ValueId) -> Strided {
        let shape = self.function.shape(value);
        let (pointer, layout) = self.place(value, |layout| layout.strides(shape.dims()).is_some());
        let strides = layout.strides(shape.dims()).expect("a dense layout has strides");
        Strided { pointer, shape: shape.clone(), strides }
    }
}
