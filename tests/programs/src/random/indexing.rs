//! Ops whose indices are operands.

use ferrule_ir::op::{BinaryOp, IndexingAxes};
use ferrule_ir::{Dims, ElementType, Literal, OpKind, Shape};

use super::generator::{Generator, Value};
use super::operands::Need;
use super::range::{Range, epsilon};

/// The attributes and operands that a gather and a scatter have in common.
struct Access {
    axes: Box<IndexingAxes>,
    slice_sizes: Dims,
    indices: Value,
    /// The sizes of the gather's result, or of the scatter's updates.
    slices_dims: Dims,
    windows: usize,
}

impl Generator {
    /// The sizes of a window in `dims`, and the scalars at which it starts.
    fn dynamic_window(&mut self, dims: &[usize]) -> (Dims, Vec<Value>) {
        let scalar = Shape::scalar(self.index_element());
        let axes = dims.iter().map(|&size| {
            let any = self.rng.usize(size.min(1)..=size);
            let part = self.choose(&[size, size, size.min(1), any]);
            let fixed = part == size && !self.one_in(4);
            (
                part,
                if fixed {
                    self.splat(&scalar, 0.0)
                } else {
                    self.indices(&scalar, size - part + 1)
                },
            )
        });
        axes.unzip()
    }

    pub fn dynamic_slice(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0)?;
        let (sizes, starts) = self.dynamic_window(x.dims());
        let operands: Vec<_> = [&x].into_iter().chain(&starts).collect();
        Some(self.shaped(OpKind::DynamicSlice, &operands, x.shape.with_dims(&sizes), x.range))
    }

    pub fn dynamic_update(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0)?;
        let x = if self.one_in(4) { self.splat(&x.shape, 1.0) } else { x };
        Some(self.update_part(&x, Need::Nothing))
    }

    /// Changes one window of `x`, in one of the ways that can be done in place.
    pub fn update_part(&mut self, x: &Value, need: Need) -> Value {
        let (sizes, starts) = self.dynamic_window(x.dims());
        let shape = x.shape.with_dims(&sizes);
        let mut update = self.operand(&shape, need);
        let op = if x.element() == ElementType::Pred { BinaryOp::Xor } else { BinaryOp::Subtract };
        match self.rng.usize(..4) {
            0 => return self.scatter_one(x, &update, op),
            1 => {
                // The window that is read is the one that is written, or else it overlaps it.
                let mut from = starts.clone();
                if self.one_in(3) {
                    from[0] = self.with_number(BinaryOp::Add, &from[0], 1.0);
                }
                let operands: Vec<_> = [x].into_iter().chain(&from).collect();
                let old = self.shaped(OpKind::DynamicSlice, &operands, shape, x.range);
                update = self.binary(op, &update, &old);
            }
            _ => {}
        }
        let operands: Vec<_> = [x, &update].into_iter().chain(&starts).collect();
        self.simple(OpKind::DynamicUpdateSlice, &operands, x.range.or(update.range))
    }

    /// Scatters one window to a constant index, as JAX does for `x.at[2:5].set(update)`.
    fn scatter_one(&mut self, x: &Value, update: &Value, op: BinaryOp) -> Value {
        let room = x.dims().iter().zip(update.dims()).map(|(whole, part)| (whole - part) as i128);
        let beyond = i128::from(self.one_in(8));
        let start: Vec<_> = room.map(|room| self.rng.i128(0..=room + beyond)).collect();
        let start = Literal::from_integers(Shape::new(ElementType::S32, &[x.rank()]), &start);
        let start = self.constant(start, Range::SMALL);
        let region = if self.rng.bool() {
            self.combiner(op, x.element())
        } else {
            self.scalar_region(&[x.element(); 2], |_, v| vec![v[1].clone()])
        };
        let all: Dims = (0..x.rank()).collect();
        let axes =
            Box::new(IndexingAxes { window: all.clone(), indexed: all, ..Default::default() });
        let range = x.range.plus(update.range);
        self.op(OpKind::Scatter { axes }, &[x, &start, update], vec![region], &[], &[range])
            .remove(0)
    }

    fn access(&mut self, dims: &[usize]) -> Option<Access> {
        let (mut axes, mut slice_sizes) = (Box::<IndexingAxes>::default(), Dims::new());
        let rank = self.choose(&[0, 1, 1, 1, 2]);
        // The batch axes of the indices, each with the operand's axis that it runs along, if any.
        let mut batch: Vec<_> = (0..rank).map(|_| (self.size(), None)).collect();
        let mut window_sizes = Dims::new();
        for (axis, &size) in dims.iter().enumerate() {
            let role = if size == 0 { 0 } else { self.rng.usize(..8) };
            slice_sizes.push(match role {
                0..=2 => size,
                3 => self.rng.usize(1..=size),
                _ => 1,
            });
            match role {
                0..=3 => window_sizes.push(slice_sizes[axis]),
                4 => batch.insert(self.rng.usize(..=batch.len()), (size, Some(axis))),
                _ => axes.collapsed.push(axis),
            }
            if role > 4 || role == 3 || role == 2 && self.one_in(4) {
                axes.indexed.push(axis);
            }
        }
        self.rng.shuffle(&mut axes.indexed);
        let mut indices_dims: Dims = batch.iter().map(|&(size, _)| size).collect();
        let windows: usize = indices_dims.iter().product();
        let work = windows * window_sizes.iter().product::<usize>().max(1);
        if axes.indexed.is_empty() || work > self.scale.max_elements {
            return None;
        }

        let mut slices_dims = indices_dims.clone();
        let rank = slices_dims.len() + window_sizes.len();
        let order =
            if self.rng.bool() { (0..rank).rev().collect() } else { self.permutation(rank) };
        axes.window = order[..window_sizes.len()].into();
        axes.window.sort_unstable();
        axes.window
            .iter()
            .zip(window_sizes)
            .for_each(|(&axis, size)| slices_dims.insert(axis, size));

        axes.index_vector =
            if self.one_in(4) { self.rng.usize(..=batch.len()) } else { batch.len() };
        if axes.indexed.len() > 1 || axes.index_vector < batch.len() || self.rng.bool() {
            indices_dims.insert(axes.index_vector, axes.indexed.len());
        }
        for axis in 0..dims.len() {
            if let Some(n) = batch.iter().position(|&(_, along)| along == Some(axis)) {
                axes.operand_batching.push(axis);
                axes.indices_batching.push(n + usize::from(n >= axes.index_vector));
            }
        }
        let reach = axes.indexed.iter().map(|&axis| dims[axis] - slice_sizes[axis] + 1).min()?;
        let shape = Shape::new(self.index_element(), &indices_dims);
        Some(Access {
            axes,
            slice_sizes,
            indices: self.indices(&shape, reach),
            slices_dims,
            windows,
        })
    }

    pub fn gather(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0)?;
        let Access { axes, slice_sizes, indices, .. } = self.access(x.dims())?;
        Some(self.simple(OpKind::Gather { axes, slice_sizes }, &[&x, &indices], x.range))
    }

    /// Updates are applied in a fixed order, so a combiner need not commute.
    pub fn scatter(&mut self) -> Option<Value> {
        use BinaryOp::*;
        let x = self.find(|x| x.rank() > 0 && x.range.is_exact())?;
        let Access { axes, slice_sizes, indices, slices_dims, windows } = self.access(x.dims())?;
        let updates = if self.one_in(3) {
            // As when messages pass along a graph's edges.
            let senders = self.operand(&x.shape, Need::Small);
            let sources = self.indices(&indices.shape, x.dims()[axes.indexed[0]]);
            let gather = OpKind::Gather { axes: axes.clone(), slice_sizes };
            self.simple(gather, &[&senders, &sources], senders.range)
        } else {
            self.operand(&x.shape.with_dims(&slices_dims), Need::Small)
        };
        let (element, kind) = (x.element(), OpKind::Scatter { axes });
        let mut range = x.range.or(updates.range);
        if self.one_in(6) {
            let [y, more] = [&x, &updates]
                .map(|like| self.operand(&like.shape.with_element(ElementType::S32), Need::Exact));
            let elements = [element, y.element(), element, y.element()];
            let region = self.scalar_region(&elements, |g, v| {
                vec![v[2].clone(), g.binary(Subtract, &v[3], &v[1])]
            });
            return self
                .op(kind, &[&x, &y, &indices, &updates, &more], vec![region], &[], &[range; 2])
                .pop();
        }
        let region = if self.one_in(3) {
            self.scalar_region(&[element; 2], |_, v| vec![v[1].clone()])
        } else {
            let op = self.choose(match element {
                ElementType::Pred => &[And, Or, Xor],
                _ if element.is_complex() => &[Add, Subtract],
                _ if element.is_float() => &[Add, Add, Add, Subtract, Min, Max],
                _ => &[Add, Add, Subtract, Multiply, Min, Max, Xor],
            });
            // Each update may round up, but never by more than its own size.
            let each = updates.range.bound * if epsilon(element) > 1e-6 { 2.0 } else { 1.0 };
            range.bound = x.range.bound + each * windows as f64;
            self.combiner(op, element)
        };
        self.op(kind, &[&x, &indices, &updates], vec![region], &[], &[range]).pop()
    }
}
