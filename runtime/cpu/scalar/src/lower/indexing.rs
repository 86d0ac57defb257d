//! Ops whose indices are operands.

use ferrule_compiler::scalar::{Binary, Cast, Lane, Scalar, ScalarId};
use ferrule_ir::op::IndexingAxes;
use ferrule_ir::{Dims, ElementClass, Op, Shape};

use super::index::{self, offset, other_axes, pick};
use super::memory::Position;
use super::{Lowered, Lowering, Tensor, Typed};

/// Where a window lies in an operand.
struct Window {
    /// The position of its first element, once it has been moved inside.
    start: ScalarId,
    /// Whether it was inside as given.
    inside: ScalarId,
}

/// The three shapes of a gather or a scatter.
struct Windows<'a> {
    axes: &'a IndexingAxes,
    operand: &'a Shape,
    indices: &'a Shape,
    /// A gather's result, or a scatter's updates.
    slices: &'a Shape,
}

impl Windows<'_> {
    /// The operand's axes along which a window extends.
    fn extended(&self) -> Dims {
        other_axes(self.operand.rank(), &[&self.axes.collapsed, &self.axes.operand_batching])
    }

    /// The axes of `slices` that tell one window from another.
    fn batch_axes(&self) -> Dims {
        other_axes(self.slices.rank(), &[&self.axes.window])
    }
}

impl Lowering<'_> {
    /// The window of `sizes` that starts at the given index on each of some axes.
    fn window(&mut self, operand: &Shape, sizes: &[usize], starts: &[(usize, Typed)]) -> Window {
        let strides = operand.strides();
        let (zero, yes) = (self.integer(0), self.body.push(Scalar::Constant(1), Lane::Bool));
        self.body.with_terms(|terms| {
            let (mut start, mut inside) = (terms.get(zero), terms.get(yes));
            for &(axis, (index, element)) in starts {
                let last = (operand.dims()[axis] - sizes[axis]) as i64;
                let index = terms.get(index.real());
                let (given, raised) = if element.class() == ElementClass::Signed {
                    let given = index.cast(Cast::Signed, Lane::I64);
                    (given, given.binary(Binary::Max, 0))
                } else {
                    let given = index.cast(Cast::Unsigned, Lane::I64);
                    (given, given)
                };
                let clamped = if last == 0 {
                    given.splat(0)
                } else {
                    raised.binary(Binary::MinUnsigned, last)
                };
                start = start + clamped * strides[axis] as i64;
                inside = inside & clamped.eq(given);
            }
            Window { start: start.id(), inside: inside.id() }
        })
    }

    fn window_at_scalars(
        &mut self,
        operand: &Shape,
        sizes: &[usize],
        scalars: &[Tensor],
    ) -> Lowered<Window> {
        let read = |(axis, scalar)| Ok((axis, self.read_typed(scalar, 0)?));
        let starts = scalars.iter().enumerate().map(read).collect::<Lowered<Vec<_>>>()?;
        Ok(self.window(operand, sizes, &starts))
    }

    pub(super) fn dynamic_slice(&mut self, op: &Op, operands: &[Tensor]) -> Lowered<Tensor> {
        let (whole, shape) = (self.shape(op.operands[0])?, self.shape(op.results[0])?);
        let start = self.window_at_scalars(whole, shape.dims(), &operands[1..])?.start;
        let mut source = operands[0].clone();
        self.build(shape, |this, _, index| {
            let offset = index::position(whole.dims(), |axis| index[axis]);
            this.read_at(&mut source, Position { start, offset })
        })
    }

    pub(super) fn dynamic_update_slice(&mut self, op: &Op, operands: &[Tensor]) -> Lowered<Tensor> {
        let (whole, sizes) = (self.shape(op.operands[0])?, self.shape(op.operands[1])?.dims());
        let start = self.window_at_scalars(whole, sizes, &operands[2..])?.start;
        let mut result = operands[0].clone();
        for (index, &value) in index::all(sizes)?.zip(&*self.elements(&operands[1])?) {
            let offset = index::position(whole.dims(), |axis| index[axis]);
            self.write_at(&mut result, Position { start, offset }, value)?;
        }
        Ok(result)
    }

    /// The window for an index of `slices`, and the place of that element in the operand.
    fn locate(
        &mut self,
        windows: &Windows<'_>,
        sizes: &[usize],
        indices: &Tensor,
        index: &[usize],
    ) -> Lowered<(Window, Position)> {
        let IndexingAxes { indexed, index_vector, .. } = windows.axes;
        let mut at = pick(index, &windows.batch_axes());
        at.insert(*index_vector, 0);
        let mut starts = Vec::new();
        for (entry, &axis) in indexed.iter().enumerate() {
            at[*index_vector] = entry;
            let position = index::position(windows.indices.dims(), |axis| at[axis]);
            starts.push((axis, self.read_typed(indices, position)?));
        }
        let window = self.window(windows.operand, sizes, &starts);
        let (axes, strides) = (windows.axes, windows.operand.strides());
        let offset = offset(&strides, &axes.operand_batching, &pick(&at, &axes.indices_batching))
            + offset(&strides, &windows.extended(), &pick(index, &axes.window));
        let start = window.start;
        Ok((window, Position { start, offset }))
    }

    pub(super) fn gather(
        &mut self,
        op: &Op,
        axes: &IndexingAxes,
        slice_sizes: &[usize],
        operands: &[Tensor],
    ) -> Lowered<Tensor> {
        let (operand, indices) = (self.shape(op.operands[0])?, self.shape(op.operands[1])?);
        let windows = Windows { axes, operand, indices, slices: self.shape(op.results[0])? };
        // A collapsed axis may have a slice size of 0, and is still read.
        let sizes: Dims = slice_sizes.iter().map(|&size| size.max(1)).collect();
        let (mut source, indices) = (operands[0].clone(), self.in_scalars(&operands[1])?);
        self.build(windows.slices, |this, _, index| {
            if source.count == 0 {
                return Ok(this.number(source.element, 0.0));
            }
            let (_, position) = this.locate(&windows, &sizes, &indices, index)?;
            this.read_at(&mut source, position)
        })
    }

    /// A window that is out of bounds is moved inside, where it rewrites what is there.
    pub(super) fn scatter(
        &mut self,
        op: &Op,
        axes: &IndexingAxes,
        mut operands: Vec<Tensor>,
    ) -> Lowered<Vec<Tensor>> {
        let count = op.results.len();
        let rest = operands.split_off(count);
        let (mut results, indices, updates) = (operands, self.in_scalars(&rest[0])?, &rest[1..]);
        if results[0].count == 0 {
            return Ok(results);
        }
        let shape = |operand: usize| self.shape(op.operands[operand]);
        let windows =
            Windows { axes, operand: shape(0)?, indices: shape(count)?, slices: shape(count + 1)? };
        let mut sizes = Dims::from_elem(1, windows.operand.rank());
        for (&axis, &window_axis) in windows.extended().iter().zip(&axes.window) {
            sizes[axis] = windows.slices.dims()[window_axis];
        }
        let mut order: Vec<_> = index::all(windows.slices.dims())?.enumerate().collect();
        order.sort_by_cached_key(|(_, index)| pick(index, &windows.batch_axes()));
        for (source, index) in order {
            let (window, position) = self.locate(&windows, &sizes, &indices, &index)?;
            let mut arguments = Vec::new();
            for result in &mut results {
                arguments.push((self.read_at(result, position)?, result.element));
            }
            for update in updates {
                arguments.push(self.read_typed(update, source)?);
            }
            let combined = self.call(&op.regions[0], &arguments)?;
            for ((result, new), (old, element)) in results.iter_mut().zip(combined).zip(arguments) {
                let value = self.select(element, window.inside, [new, old]);
                self.write_at(result, position, value)?;
            }
        }
        Ok(results)
    }

    pub(super) fn in_scalars(&mut self, tensor: &Tensor) -> Lowered<Tensor> {
        Ok(Tensor::new(tensor.element, self.elements(tensor)?))
    }
}
