//! Ops that apply a region to many elements.

use ferrule_compiler::scalar::Element;
use ferrule_ir::op::{BinaryOp, WindowAxis};
use ferrule_ir::{Op, OpKind, Region};

use super::index::{self, offset, other_axes, pick, unpad};
use super::{Lowered, Lowering, Tensor, Typed, accumulator};

/// The positions of the elements that make one result. Padding and holes take no part.
type Group = Vec<usize>;

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        op: &Op,
        axes: &[usize],
        operands: &[Tensor],
    ) -> Lowered<Vec<Tensor>> {
        let shape = self.shape(op.operands[0])?;
        let (kept, strides) = (other_axes(shape.rank(), &[axes]), shape.strides());
        let reduced = other_axes(shape.rank(), &[&kept]);
        self.reduce_groups(op, operands, &|index| {
            let start = offset(&strides, &kept, index);
            let members = index::all(&pick(shape.dims(), &reduced))?;
            Ok(members.map(|member| start + offset(&strides, &reduced, &member)).collect())
        })
    }

    pub(super) fn reduce_window(
        &mut self,
        op: &Op,
        window: &[WindowAxis],
        operands: &[Tensor],
    ) -> Lowered<Vec<Tensor>> {
        let dims = self.shape(op.operands[0])?.dims();
        let sizes: Vec<_> = window.iter().map(|axis| axis.size).collect();
        let layout = |axis: usize| (window[axis].pad_low, window[axis].base_dilation as i128);
        self.reduce_groups(op, operands, &|index| {
            let source = |member: &[usize]| {
                let spread = |axis: usize| {
                    index[axis] as i128 * window[axis].stride as i128
                        + member[axis] as i128 * window[axis].window_dilation as i128
                };
                unpad(dims, spread, layout)
            };
            Ok(index::all(&sizes)?.filter_map(|member| source(&member)).collect())
        })
    }

    fn reduce_groups(
        &mut self,
        op: &Op,
        operands: &[Tensor],
        group_at: &dyn Fn(&[usize]) -> Lowered<Group>,
    ) -> Lowered<Vec<Tensor>> {
        let (inputs, initial) = operands.split_at(op.results.len());
        let shapes = op.results.iter().map(|&x| self.shape(x)).collect::<Lowered<Vec<_>>>()?;
        let mut results = vec![Vec::new(); inputs.len()];
        for index in index::all(shapes[0].dims())? {
            let group = group_at(&index)?;
            self.spend(1 + group.len())?;
            let mut rows = Vec::new();
            let members = group.into_iter().map(|position| (inputs, position));
            for (tensors, position) in [(initial, 0)].into_iter().chain(members) {
                let row = tensors.iter().map(|tensor| self.read_typed(tensor, position));
                rows.push(row.collect::<Lowered<_>>()?);
            }
            let combined = self.combine(&op.regions[0], rows)?;
            results.iter_mut().zip(combined).for_each(|(result, (value, _))| result.push(value));
        }
        Ok(shapes
            .iter()
            .zip(results)
            .map(|(shape, all)| Tensor::new(shape.element(), all))
            .collect())
    }

    /// Folds rows of elements into one row.
    fn combine(&mut self, region: &Region, rows: Vec<Vec<Typed>>) -> Lowered<Vec<Typed>> {
        let element = rows[0][0].1;
        if let Some(op) = associative_op(region) {
            let wide = accumulator(element);
            let terms: Vec<_> = rows.iter().map(|row| self.convert(row[0], wide)).collect();
            let total = self.in_pairs(&terms, &|this, a, b| this.binary(op, wide, a, b));
            return Ok(vec![(self.convert((total, wide), element), element)]);
        }
        let mut total = rows[0].clone();
        for row in &rows[1..] {
            let combined = self.call(region, &[total.as_slice(), row].concat())?;
            total.iter_mut().zip(combined).for_each(|(old, new)| old.0 = new);
        }
        Ok(total)
    }

    /// Combines one term or more as a tree, whose branches can be computed side by side.
    pub(super) fn in_pairs(
        &mut self,
        terms: &[Element],
        combine: &dyn Fn(&mut Self, Element, Element) -> Element,
    ) -> Element {
        if let [only] = terms {
            return *only;
        }
        let (left, right) = terms.split_at(terms.len().div_ceil(2));
        let (left, right) = (self.in_pairs(left, combine), self.in_pairs(right, combine));
        combine(self, left, right)
    }

    /// An odd-even transposition sort, which is stable because it swaps only neighbours.
    pub(super) fn sort(
        &mut self,
        op: &Op,
        axis: usize,
        operands: &[Tensor],
    ) -> Lowered<Vec<Tensor>> {
        let shape = self.shape(op.operands[0])?;
        let (length, stride) = (shape.dims()[axis], shape.strides()[axis]);
        let mut columns = Vec::new();
        for operand in operands {
            columns.push((self.elements(operand)?.to_vec(), operand.element));
        }
        for round in 0..length.min(operands[0].count) {
            self.spend(operands[0].count)?;
            for (first, index) in index::all(shape.dims())?.enumerate() {
                if index[axis] % 2 != round % 2 || index[axis] + 1 == length {
                    continue;
                }
                let second = first + stride;
                let pairs = columns.iter().flat_map(|(x, of)| [(x[second], *of), (x[first], *of)]);
                let swap = self.call(&op.regions[0], &pairs.collect::<Vec<_>>())?[0].real();
                for (x, element) in &mut columns {
                    let (a, b) = (x[first], x[second]);
                    x[first] = self.select(*element, swap, [b, a]);
                    x[second] = self.select(*element, swap, [a, b]);
                }
            }
        }
        Ok(columns.into_iter().map(|(all, element)| Tensor::new(element, all)).collect())
    }
}

/// The op, if all that the region does is to add, multiply or compare its two parameters.
fn associative_op(region: &Region) -> Option<BinaryOp> {
    use BinaryOp::{Add, Max, Min, Multiply};
    let ([op], &[a, b]) = (region.ops.as_slice(), region.parameters.as_slice()) else {
        return None;
    };
    let direct =
        (op.operands[..] == [a, b] || op.operands[..] == [b, a]) && region.results == op.results;
    match op.kind {
        OpKind::Binary(op @ (Add | Multiply | Min | Max)) if direct => Some(op),
        _ => None,
    }
}
