//! Products, factors and systems of small matrices.

use ferrule_compiler::scalar::{Element, Scalar, Unary};
use ferrule_ir::op::{BinaryOp, DotAxes, Transposition, TriangularSolve, UnaryOp};
use ferrule_ir::{ElementType, Op, OpKind};

use super::index::{self, offset, other_axes, pick};
use super::{Lowered, Lowering, Refusal, Tensor, accumulator};

/// The products that are summed one after another. Such sums are then added in pairs.
const CHAIN: usize = 4;

impl Lowering<'_> {
    pub(super) fn dot_general(
        &mut self,
        op: &Op,
        axes: &DotAxes,
        operands: &[Tensor],
    ) -> Lowered<Tensor> {
        let (lhs, rhs) = (self.shape(op.operands[0])?, self.shape(op.operands[1])?);
        let shape = self.shape(op.results[0])?;
        let wider = if lhs.element().bits() > shape.element().bits() { lhs } else { shape };
        let wide = accumulator(wider.element());
        let lhs_free = other_axes(lhs.rank(), &[&axes.lhs_batching, &axes.lhs_contracting]);
        let rhs_free = other_axes(rhs.rank(), &[&axes.rhs_batching, &axes.rhs_contracting]);
        let (lhs_strides, rhs_strides) = (lhs.strides(), rhs.strides());
        let steps: Vec<_> = index::all(&pick(lhs.dims(), &axes.lhs_contracting))?
            .map(|k| {
                let left = offset(&lhs_strides, &axes.lhs_contracting, &k);
                (left, offset(&rhs_strides, &axes.rhs_contracting, &k))
            })
            .collect();
        self.build(shape, |this, _, index| {
            this.spend(steps.len())?;
            let (batch, free) = index.split_at(axes.lhs_batching.len());
            let (row, column) = free.split_at(lhs_free.len());
            let left = offset(&lhs_strides, &axes.lhs_batching, batch)
                + offset(&lhs_strides, &lhs_free, row);
            let right = offset(&rhs_strides, &axes.rhs_batching, batch)
                + offset(&rhs_strides, &rhs_free, column);
            let zero = this.number(wide, 0.0);
            let mut sums = vec![zero; steps.len().div_ceil(CHAIN).max(1)];
            for (k, step) in steps.iter().enumerate() {
                let a = this.read_typed(&operands[0], left + step.0)?;
                let b = this.read_typed(&operands[1], right + step.1)?;
                let (a, b) = (this.convert(a, wide), this.convert(b, wide));
                let product = this.binary(BinaryOp::Multiply, wide, a, b);
                sums[k / CHAIN] = this.binary(BinaryOp::Add, wide, sums[k / CHAIN], product);
            }
            let total = this.in_pairs(&sums, &|this, a, b| this.binary(BinaryOp::Add, wide, a, b));
            Ok(this.convert((total, wide), shape.element()))
        })
    }

    /// The other triangle is zero. A matrix that is not positive definite gives a triangle of NaN.
    pub(super) fn cholesky(&mut self, op: &Op, lower: bool, a: &Tensor) -> Lowered<Tensor> {
        let shape = self.shape(op.results[0])?;
        let (n, wide) = (shape.dims()[shape.rank() - 1], accumulator(a.element));
        if wide.is_complex() || a.count == 0 {
            return Err(Refusal::UnsupportedOp);
        }
        let at =
            |row: usize, column: usize| if lower { row * n + column } else { column * n + row };
        let triangle = || (0..n).flat_map(|i| (0..=i).map(move |j| (i, j)));
        let mut factors = self.converted(a, wide)?;
        let (zero, nan) = (self.number(wide, 0.0), self.number(wide, f64::NAN));
        for factor in factors.chunks_mut(n * n) {
            for (i, j) in triangle() {
                let products = (0..j).map(|k| (factor[at(i, k)], factor[at(j, k)]));
                let rest = self.less_products(wide, factor[at(i, j)], products)?;
                factor[at(j, i)] = zero;
                factor[at(i, j)] = match i == j {
                    true => self.body.apply(&OpKind::Unary(UnaryOp::Sqrt), &[(rest, wide)], wide),
                    false => self.binary(BinaryOp::Divide, wide, rest, factor[at(j, j)]),
                };
            }
            // A pivot that is not positive spoils every later one.
            let last = factor[n * n - 1].real();
            let definite = self.body.with_terms(|terms| terms.get(last).gt(0.0).id());
            for (i, j) in triangle() {
                factor[at(i, j)] = self.select(wide, definite, [factor[at(i, j)], nan]);
            }
        }
        self.build(
            shape,
            |this, position, _| Ok(this.convert((factors[position], wide), a.element)),
        )
    }

    pub(super) fn triangular_solve(
        &mut self,
        op: &Op,
        solve: &TriangularSolve,
        operands: &[Tensor],
    ) -> Lowered<Tensor> {
        let shape = self.shape(op.results[0])?;
        let [.., rows, columns] = *shape.dims() else { return Err(Refusal::UnsupportedOp) };
        let wide = accumulator(shape.element());
        let (mut a, mut x) =
            (self.converted(&operands[0], wide)?, self.converted(&operands[1], wide)?);
        for entry in a.iter_mut().filter(|_| solve.transposition == Transposition::Adjoint) {
            if let Element::Complex(_, im) = entry {
                *im = self.body.fold(Scalar::Unary(Unary::Negate, *im), self.body.lane(*im));
            }
        }
        // `x a = b` is `aᵀ xᵀ = bᵀ`, so either side comes down to systems on vectors.
        let (n, systems) = if solve.left_side { (rows, columns) } else { (columns, rows) };
        let transposed = (solve.transposition != Transposition::None) == solve.left_side;
        let row_at = |step: usize| if solve.lower != transposed { step } else { n - 1 - step };
        for (batch, x) in x.chunks_mut((rows * columns).max(1)).enumerate() {
            let m = |i, j| a[batch * n * n + if transposed { j * n + i } else { i * n + j }];
            for (system, step) in
                (0..systems).flat_map(|system| (0..n).map(move |step| (system, step)))
            {
                let at =
                    |i| if solve.left_side { i * columns + system } else { system * columns + i };
                let i = row_at(step);
                let products = (0..step).map(row_at).map(|j| (m(i, j), x[at(j)]));
                let rest = self.less_products(wide, x[at(i)], products)?;
                x[at(i)] = match solve.unit_diagonal {
                    true => rest,
                    false => self.binary(BinaryOp::Divide, wide, rest, m(i, i)),
                };
            }
        }
        self.build(
            shape,
            |this, position, _| Ok(this.convert((x[position], wide), shape.element())),
        )
    }

    fn converted(&mut self, tensor: &Tensor, to: ElementType) -> Lowered<Vec<Element>> {
        Ok(self.elements(tensor)?.iter().map(|&x| self.convert((x, tensor.element), to)).collect())
    }

    fn less_products(
        &mut self,
        element: ElementType,
        mut rest: Element,
        factors: impl Iterator<Item = (Element, Element)>,
    ) -> Lowered<Element> {
        for (a, b) in factors {
            self.spend(1)?;
            let product = self.binary(BinaryOp::Multiply, element, a, b);
            rest = self.binary(BinaryOp::Subtract, element, rest, product);
        }
        Ok(rest)
    }
}
