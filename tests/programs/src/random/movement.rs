//! Ops that move elements to places known from their attributes.

use ferrule_ir::op::{Padding, SliceRange};
use ferrule_ir::{Dims, ElementType, OpKind, Shape};

use super::generator::{Generator, Value};
use super::operands::Need;
use super::range::Range;

impl Generator {
    pub fn movement(&mut self) -> Option<Value> {
        let x = self.any();
        let room = self.scale.max_elements / x.shape.element_count().max(1);
        Some(match self.rng.usize(..10) {
            9 => self.simple(OpKind::OptimizationBarrier, &[&x], x.range),
            0 => {
                let (mut dims, at) = (Dims::from_slice(x.dims()), self.rng.usize(..=x.rank()));
                dims.iter_mut()
                    .for_each(|size| *size = if *size == 1 && self.rng.bool() { 2 } else { *size });
                dims.insert(at, self.size().min(room.max(1)));
                let mut order: Dims = (0..dims.len()).collect();
                if self.one_in(4) {
                    order = self.permutation(dims.len());
                }
                let mut placed = dims.clone();
                order.iter().zip(dims).for_each(|(&axis, size)| placed[axis] = size);
                order.remove(at);
                (placed.len() <= 5).then(|| self.broadcast(&x, &placed, order))?
            }
            1 | 2 => {
                let dims = self.factorization(x.dims());
                self.reshape(&x, &dims)
            }
            _ if x.rank() == 0 => return None,
            3 | 4 => {
                let permutation = self.permutation(x.rank());
                self.simple(OpKind::Transpose { permutation }, &[&x], x.range)
            }
            5 => {
                let axes = self.subset(x.rank());
                self.simple(OpKind::Reverse { axes }, &[&x], x.range)
            }
            6 => {
                let nudge = |&size: &usize| {
                    size.saturating_add_signed(self.choose(&[
                        0,
                        0,
                        0,
                        1,
                        2,
                        -1,
                        -2,
                        size as isize,
                        -(size as isize) / 2,
                    ]))
                };
                let dims: Dims = x.dims().iter().map(nudge).collect();
                (dims.iter().product::<usize>() <= 2 * self.scale.max_elements)
                    .then(|| self.resize(&x, &dims))?
            }
            7 => {
                let (axis, mut parts) = (self.rng.usize(..x.rank()), vec![x.clone()]);
                for _ in 0..self.rng.usize(1..=room.clamp(1, 4)) {
                    let mut dims = Dims::from_slice(x.dims());
                    dims[axis] = self.choose(&[dims[axis], dims[axis], 1, dims[axis] / 2]);
                    parts.push(self.operand(&x.shape.with_dims(&dims), Need::Nothing));
                }
                self.rng.shuffle(&mut parts);
                let range = parts.iter().fold(x.range, |range, part| range.or(part.range));
                self.simple(OpKind::Concatenate { axis }, &parts.iter().collect::<Vec<_>>(), range)
            }
            _ => {
                let element =
                    if x.element() == ElementType::Pred { ElementType::S32 } else { x.element() };
                let axis = self.rng.usize(..x.rank());
                self.iota(&x.shape.with_element(element), axis)
            }
        })
    }

    pub fn iota(&mut self, shape: &Shape, axis: usize) -> Value {
        let range = Range::exact(shape.dims()[axis] as f64, 1.0);
        self.shaped(OpKind::Iota { axis }, &[], shape.clone(), range)
    }

    pub fn broadcast(&mut self, x: &Value, dims: &[usize], axes: Dims) -> Value {
        self.shaped(OpKind::BroadcastInDim { axes }, &[x], x.shape.with_dims(dims), x.range)
    }

    pub fn reshape(&mut self, x: &Value, dims: &[usize]) -> Value {
        self.shaped(OpKind::Reshape, &[x], x.shape.with_dims(dims), x.range)
    }

    /// Other sizes with the same product: axes merged, split, swapped or added.
    fn factorization(&mut self, dims: &[usize]) -> Dims {
        let mut dims = Dims::from_slice(dims);
        for _ in 0..self.rng.usize(1..3) {
            let axis = self.rng.usize(..dims.len().max(1));
            match self.rng.usize(..5) {
                0 | 1 if axis + 1 < dims.len() => dims[axis] *= dims.remove(axis + 1),
                2 if axis + 1 < dims.len() => dims.swap(axis, axis + 1),
                _ if dims.len() >= 5 => {}
                0..=3 if !dims.is_empty() => {
                    let divisors: Vec<_> =
                        (1..=16).filter(|&n| dims[axis].is_multiple_of(n)).collect();
                    let divisor = self.choose(&divisors);
                    dims[axis] /= divisor;
                    dims.insert(axis + self.rng.usize(..2), divisor);
                }
                _ => dims.insert(axis, 1),
            }
        }
        dims
    }

    /// Gives `x` these sizes by whichever of broadcasting, reshaping, slicing and padding fits.
    pub fn resize(&mut self, x: &Value, dims: &[usize]) -> Value {
        let count: usize = dims.iter().product();
        if x.dims() == dims {
            return x.clone();
        }
        let mut free = self.permutation(dims.len());
        let axes = x.dims().iter().map(|&size| {
            let exact = free.iter().position(|&axis| dims[axis] == size);
            Some(free.remove(exact.or((size == 1 && !free.is_empty()).then_some(0))?))
        });
        match axes.collect::<Option<Dims>>() {
            Some(permutation)
                if x.shape.element_count() == count && x.rank() == dims.len() && count > 0 =>
            {
                let mut inverse = permutation.clone();
                permutation.iter().enumerate().for_each(|(from, &to)| inverse[to] = from);
                self.simple(OpKind::Transpose { permutation: inverse }, &[x], x.range)
            }
            Some(axes) if x.rank() < dims.len() || self.rng.bool() => self.broadcast(x, dims, axes),
            _ if x.shape.element_count() == count => self.reshape(x, dims),
            _ if x.rank() == dims.len() => self.cut_and_pad(x, dims),
            _ => {
                let flat = self.reshape(x, &[x.shape.element_count()]);
                let flat = self.cut_and_pad(&flat, &[count]);
                self.reshape(&flat, dims)
            }
        }
    }

    fn cut_and_pad(&mut self, x: &Value, dims: &[usize]) -> Value {
        let mut x = x.clone();
        // A pad with negative edges cuts too.
        if x.dims().iter().zip(dims).any(|(old, new)| old > new) && !self.one_in(8) {
            let ranges = x.dims().iter().zip(dims).map(|(&old, &new)| {
                let (new, most) = (new.min(old), old / new.max(1));
                let stride = if self.one_in(3) { most.clamp(1, 3) } else { 1 };
                let span = (new * stride).saturating_sub(self.rng.usize(..stride));
                let start = self.rng.usize(..=old - span);
                SliceRange { start, limit: start + span, stride }
            });
            let kind = OpKind::Slice(ranges.collect());
            x = self.simple(kind, &[&x], x.range);
        }
        if x.dims() == dims {
            return x;
        }
        let padding = x.dims().iter().zip(dims).map(|(&old, &new)| {
            let interior = if old < new && self.one_in(4) { self.rng.usize(1..3) } else { 0 };
            let edges = new as i64 - (old + old.saturating_sub(1) * interior) as i64;
            let low =
                self.rng.i64(edges.min(0)..=edges.max(0)) - i64::from(old > 1 && self.one_in(10));
            Padding { low, high: edges - low, interior }
        });
        let (kind, scalar) = (OpKind::Pad(padding.collect()), x.shape.with_dims(&[]));
        let filler = if self.rng.bool() {
            self.splat(&scalar, 0.0)
        } else {
            self.input(&scalar, Need::Small)
        };
        self.simple(kind, &[&x, &filler], x.range.or(filler.range))
    }
}
