//! Products for cuBLASLt. An operand that it cannot read where it lies is copied first.

use std::cmp::Reverse;

use ferrule_ir::ElementType;
use ferrule_ir::op::Transposition;

use super::product::{Contraction, Role};
use crate::compile::Compiler;
use crate::memory::View;
use crate::{Matrix, Product, Step};

/// The most entries in one call. Some of the library's kernels count them on the grid's third axis.
const LARGEST_BATCH: usize = 65_535;

/// Loops that are to be counted as one, the outermost first.
type Group = Vec<usize>;

/// A view as a batch of matrices: the size and the stride of the batch, the rows and the columns.
#[derive(Clone, Copy)]
struct Matrices([(usize, usize); 3]);

impl Matrices {
    fn of(view: &View, extents: &[usize], groups: [&Group; 3]) -> Option<Self> {
        let collapse = |group: &Group| {
            let follows = |pair: &[usize]| {
                view.strides[pair[0]] == view.strides[pair[1]] * extents[pair[1]] as isize
            };
            let stride =
                usize::try_from(group.last().map_or(0, |&axis| view.strides[axis])).ok()?;
            let size = group.iter().map(|&axis| extents[axis]).product();
            group.windows(2).all(follows).then_some((size, stride))
        };
        let matrices = Self([collapse(groups[0])?, collapse(groups[1])?, collapse(groups[2])?]);
        (view.pointer.shifts.is_empty() && matrices.leading().is_some()).then_some(matrices)
    }

    fn transposed(self) -> Self {
        let Self([batch, rows, columns]) = self;
        Self([batch, columns, rows])
    }

    fn leading(self) -> Option<(Transposition, usize)> {
        let column_major = |Self([_, (rows, step), (_, leading)]): Self| {
            (step == 1 && (rows..=i32::MAX as usize).contains(&leading)).then_some(leading)
        };
        let transposed = || Some((Transposition::Transpose, column_major(self.transposed())?));
        column_major(self).map(|leading| (Transposition::None, leading)).or_else(transposed)
    }

    fn matrix(self, view: &View) -> Matrix {
        let (transposition, leading) = self.leading().expect("`of` checked");
        Matrix { place: view.pointer.place, transposition, leading, batch_stride: self.0[0].1 }
    }
}

impl Compiler<'_> {
    /// The product has at least two rows, columns and terms.
    pub(super) fn library_product(&mut self, product: Contraction) {
        let (operands, result) = library_types(&product);
        let [batch, rows, columns, depth] = groups(&product);
        let mut stage = |view: &View, element, groups: [&Group; 3]| {
            let found = Matrices::of(view, &product.extents, groups);
            if let Some(matrices) = found.filter(|_| view.element == element) {
                return (view.clone(), matrices, false);
            }
            let staged = self.dense_like(view, element, &product.extents, groups);
            let matrices = Matrices::of(&staged, &product.extents, groups).expect("it is dense");
            (staged, matrices, true)
        };
        let (lhs, a, copies_lhs) = stage(&product.lhs, operands, [&batch, &rows, &depth]);
        let (rhs, b, copies_rhs) = stage(&product.rhs, operands, [&batch, &depth, &columns]);
        let (sums, d, copies_sums) = stage(&product.result, result, [&batch, &rows, &columns]);
        if copies_lhs {
            self.copy(&product.extents_without(Role::Column), &product.lhs, &lhs);
        }
        if copies_rhs {
            self.copy(&product.extents_without(Role::Row), &product.rhs, &rhs);
        }
        // A row-major result is the column-major product of the transposes, the other way round.
        let [(a, left), (b, right), (d, _)] = match d.matrix(&sums).transposition {
            Transposition::None => [(a, &lhs), (b, &rhs), (d, &sums)],
            _ => [(b, &rhs), (a, &lhs), (d, &sums)].map(|(side, view)| (side.transposed(), view)),
        };
        let Matrices([(batch, _), (m, _), (n, _)]) = d;
        let (k, a, b, d) = (a.0[2].0, a.matrix(left), b.matrix(right), d.matrix(&sums));
        self.product(Product { m, n, k, batch, a, b, d, operands, result, subtracts: false });
        if copies_sums {
            self.copy(&product.extents_without(Role::Depth), &sums, &product.result);
        }
    }

    /// Scratch for a view's matrices, with the same group innermost, so that copying streams.
    fn dense_like(
        &mut self,
        view: &View,
        element: ElementType,
        extents: &[usize],
        [batch, mut outer, mut inner]: [&Group; 3],
    ) -> View {
        let step = |group: &Group| {
            let strides = group.iter().map(|&axis| view.strides[axis].unsigned_abs());
            strides.filter(|&stride| stride > 0).min().unwrap_or(usize::MAX)
        };
        if step(outer) < step(inner) {
            (outer, inner) = (inner, outer);
        }
        let order = [&batch[..], outer, inner].concat();
        let dims: Vec<_> = order.iter().map(|&axis| extents[axis]).collect();
        let (scratch, mut strides) = (self.places.scratch(element, &dims), vec![0; extents.len()]);
        order.iter().zip(scratch.strides()).for_each(|(&axis, stride)| strides[axis] = stride);
        scratch.view(strides)
    }

    /// Calls the library, more than once if the batch is too large for it.
    pub(super) fn product(&mut self, whole: Product) {
        for first in (0..whole.batch).step_by(LARGEST_BATCH) {
            let skip = |matrix: Matrix, element: ElementType| Matrix {
                place: matrix.place.after(first * matrix.batch_stride * element.size()),
                ..matrix
            };
            self.push(Step::Product(Box::new(Product {
                batch: LARGEST_BATCH.min(whole.batch - first),
                a: skip(whole.a, whole.operands),
                b: skip(whole.b, whole.operands),
                d: skip(whole.d, whole.result),
                ..whole
            })));
        }
    }
}

/// The types of the operands and the result that the library is to see.
fn library_types(product: &Contraction) -> (ElementType, ElementType) {
    let (sums, result) = (product.accumulator(), product.result.element);
    let operands = match product.rhs.element {
        own if sums != ElementType::F32 || own == ElementType::F32 => sums,
        ElementType::F16 => ElementType::F16,
        // It holds every value of each smaller float.
        _ => ElementType::BF16,
    };
    (operands, if result == operands { result } else { sums })
}

/// The loops of each role, in the order that they have in the largest tensor, which is then the
/// least likely to be copied.
fn groups(product: &Contraction) -> [Group; 4] {
    let Contraction { lhs, rhs, result, .. } = product;
    let tensors = [(lhs, Role::Column), (rhs, Role::Row), (result, Role::Depth)];
    [Role::Batch, Role::Row, Role::Column, Role::Depth].map(|role| {
        let holders = tensors.iter().filter(|&&(_, lacks)| lacks != role);
        let largest = holders.min_by_key(|&&(_, lacks)| product.size(lacks));
        let (view, _) = largest.expect("two tensors at least have each role");
        let mut group = product.axes(role);
        group.sort_by_key(|&axis| Reverse(view.strides[axis].unsigned_abs()));
        group
    })
}
