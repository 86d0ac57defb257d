//! Groups of ops that back ends treat as one, and the ops that need operands of a special form.

use ferrule_ir::op::{
    BinaryOp, Direction, FftKind, RngAlgorithm, Transposition, TriangularSolve, UnaryOp,
};
use ferrule_ir::{Dims, ElementType, OpKind, Shape};

use super::elementwise::{FUNCTION_ULPS, computed_in};
use super::generator::{Generator, Value};
use super::operands::Need;
use super::range::{Range, epsilon};

impl Generator {
    /// Small floats with at least one axis, and the axis that their rows run along.
    fn rows(&mut self) -> Option<(Value, usize)> {
        let wanted = |x: &Value| x.rank() > 0 && x.element().is_float() && x.element().bits() >= 16;
        let x = self.find(|x| wanted(x) && x.range.is_exact() && x.shape.element_count() > 0)?;
        let axis = if self.one_in(4) { self.rng.usize(..x.rank()) } else { x.rank() - 1 };
        Some((self.settle(&x), axis))
    }

    /// Repeats each row's one value along `axis`, directly or by way of an axis of size 1.
    fn spread(&mut self, summary: &Value, dims: &[usize], axis: usize) -> Value {
        let others: Dims = (0..dims.len()).filter(|&other| other != axis).collect();
        if self.rng.bool() {
            return self.broadcast(summary, dims, others);
        }
        let mut kept = Dims::from_slice(dims);
        kept[axis] = 1;
        let kept = self.broadcast(summary, &kept, others);
        self.broadcast(&kept, dims, (0..dims.len()).collect())
    }

    fn reduce_and_spread(&mut self, op: BinaryOp, x: &Value, axis: usize) -> Value {
        let summary = self.reduce(op, x, [axis][..].into());
        self.spread(&summary, x.dims(), axis)
    }

    /// `x` is exact and finite.
    fn softmax_of(&mut self, x: &Value, axis: usize) -> Value {
        let (element, wide) = (x.element(), computed_in(x.element()));
        let largest = self.reduce_and_spread(BinaryOp::Max, x, axis);
        let shifted = self.binary(BinaryOp::Subtract, x, &largest);
        let unit = Range::exact(1.0, 0.0);
        let weights = self.simple(
            OpKind::Unary(UnaryOp::Exp),
            &[&shifted],
            unit.approximated(FUNCTION_ULPS, wide),
        );
        let total = self.reduce_and_spread(BinaryOp::Add, &weights, axis);
        // All terms are positive, so relative errors add, and no quotient is over 1.
        let error =
            2.0 * weights.range.error + x.dims()[axis] as f64 * epsilon(wide) + epsilon(element);
        self.simple(OpKind::Binary(BinaryOp::Divide), &[&weights, &total], Range { error, ..unit })
    }

    pub fn softmax(&mut self) -> Option<Value> {
        let (x, axis) = self.rows()?;
        Some(self.softmax_of(&x, axis))
    }

    /// Like layer normalization, with means scaled by a power of two so that they stay exact.
    pub fn normalization(&mut self) -> Option<Value> {
        use BinaryOp::*;
        let (x, axis) = self.rows()?;
        let x = self.convert(&x, computed_in(x.element()));
        let share = 1.0 / x.dims()[axis].next_power_of_two() as f64;
        let sum = self.reduce_and_spread(Add, &x, axis);
        let mean = self.with_number(Multiply, &sum, share);
        let centered = self.binary(Subtract, &x, &mean);
        let squared = if self.rng.bool() { &x } else { &centered };
        let squares = self.binary(Multiply, squared, squared);
        let squares = self.reduce(Add, &squares, [axis][..].into());
        let variance = self.with_number(Multiply, &squares, share);
        let variance = self.with_number(Add, &variance, 1.0);
        let range = Range { bound: 1.0, ..variance.range }.approximated(FUNCTION_ULPS, x.element());
        let factor = self.simple(OpKind::Unary(UnaryOp::Rsqrt), &[&variance], range);
        let factor = self.spread(&factor, x.dims(), axis);
        let gain = self.input(&x.shape.with_dims(&[x.dims()[axis]]), Need::Small);
        let gain = self.broadcast(&gain, x.dims(), [axis][..].into());
        let normal = self.binary(Multiply, &centered, &factor);
        Some(self.binary(Multiply, &normal, &gain))
    }

    pub fn attention(&mut self) -> Option<Value> {
        let element =
            Some(self.element()).filter(|element| element.is_float() && element.bits() >= 16)?;
        let (heads, queries, keys, width) = if self.scale.max_elements > 10_000 && self.rng.bool() {
            // Enough heads, and large enough, to go through the products one at a time.
            (
                self.rng.usize(8..11),
                self.rng.usize(44..62),
                self.rng.usize(48..65),
                self.rng.usize(6..17),
            )
        } else {
            (self.size().min(6), self.size(), self.size(), self.size().min(16))
        };
        if keys == 0 || heads * queries.max(width) * keys.max(width) > self.scale.max_elements {
            return None;
        }
        let [q, k, v] = [queries, keys, keys]
            .map(|rows| self.operand(&Shape::new(element, &[heads, rows, width]), Need::Small));
        let axes = |a, b| [a, b].map(|axis| Dims::from_slice(&[axis]));
        let scores = self.product(&q, &k, axes(0, 0), axes(2, 2));
        let mut scores = self.with_number(BinaryOp::Multiply, &scores, 0.125);
        if self.rng.bool() {
            let [row, column] =
                [1, 2].map(|axis| self.iota(&scores.shape.with_element(ElementType::S32), axis));
            let (visible, hidden) = (
                self.compare(Direction::Ge, &row, &column),
                self.splat(&scores.shape, f64::NEG_INFINITY),
            );
            scores = self.select(&visible, &scores, &hidden);
        }
        // Each row sees its first key, so no difference of infinities arises.
        let weights = self.softmax_of(&scores, 2);
        let weights = self.convert(&weights, element);
        // A row's weights add up to 1, and their errors are relative.
        let share = Range {
            bound: 2.0 / keys as f64,
            error: 2.0 * weights.range.error / keys as f64,
            ..weights.range
        };
        Some(self.product(&Value { range: share, ..weights }, &v, axes(0, 0), axes(2, 1)))
    }

    pub fn transform(&mut self) -> Option<Value> {
        let x = self.find(|x| x.rank() > 0 && x.range.is_exact() && x.shape.element_count() > 0)?;
        let start = x.rank() - self.rng.usize(1..=x.rank().min(3));
        let (mut lengths, kind) = (Dims::from_slice(&x.dims()[start..]), self.choose(FftKind::ALL));
        if x.shape.element_count() * lengths.iter().sum::<usize>() > 50 * self.scale.max_elements {
            return None;
        }
        let complex = self.choose(&[ElementType::C64, ElementType::C128]);
        let x = self.convert(&x, complex.real_part());
        let mut x = self.settle(&x);
        if kind != FftKind::Rfft {
            let imaginary = self.operand(&x.shape, Need::Small);
            x = self.binary(BinaryOp::Complex, &x, &imaginary);
        }
        if let (FftKind::Irfft, Some(last)) = (kind, lengths.last_mut()) {
            *last = (2 * *last - self.rng.usize(1..3)).max(1);
        }
        let terms =
            if matches!(kind, FftKind::Fft | FftKind::Rfft) { lengths.iter().product() } else { 1 };
        let range = Range::exact(16.0 * terms as f64, 0.0).approximated(16.0, complex);
        Some(self.simple(OpKind::Fft { kind, lengths }, &[&x], range))
    }

    /// Factors or solves with a matrix whose diagonal outweighs the rest of each row.
    pub fn linear_system(&mut self) -> Option<Value> {
        use ElementType::*;
        let (element, n, batch) = (
            self.choose(&[F32, F32, F64, C64]),
            self.size().max(self.size()).min(100),
            self.rng.usize(1..4),
        );
        let shape = Shape::new(element, &[batch, n, n]);
        let noise = self.operand(&shape, Need::Small);
        let noise =
            self.with_number(BinaryOp::Multiply, &noise, 0.125 / n.next_power_of_two() as f64);
        let [row, column] = [1, 2].map(|axis| self.iota(&shape.with_element(S32), axis));
        let (on_diagonal, diagonal) =
            (self.compare(Direction::Eq, &row, &column), self.splat(&shape, 3.0));
        let (a, lower) = (self.select(&on_diagonal, &diagonal, &noise), self.rng.bool());
        let range = Range::exact(8.0, 0.0).approximated(8.0 + n as f64, element);
        if self.rng.bool() {
            return Some(self.simple(OpKind::Cholesky { lower }, &[&a], range));
        }
        let (left_side, unit_diagonal, systems) =
            (self.rng.bool(), self.rng.bool(), self.size().min(70));
        let dims = if left_side { [batch, n, systems] } else { [batch, systems, n] };
        let (b, transposition) =
            (self.operand(&shape.with_dims(&dims), Need::Small), self.choose(Transposition::ALL));
        let solve = TriangularSolve { left_side, lower, unit_diagonal, transposition };
        Some(self.simple(OpKind::TriangularSolve(solve), &[&a, &b], range))
    }

    pub fn random_bits(&mut self) -> Option<Value> {
        use ElementType::*;
        let (algorithm, rank) = (self.choose(RngAlgorithm::ALL), self.rng.usize(..4));
        let words = if algorithm == RngAlgorithm::Philox { self.rng.usize(2..4) } else { 2 };
        let state = self.operand(&Shape::new(U64, &[words]), Need::Exact);
        let shapes = [
            state.shape.clone(),
            Shape::new(self.choose(&[U8, U16, U32, U32, U64]), &self.dims(rank)),
        ];
        self.op(
            OpKind::RngBitGenerator(algorithm),
            &[&state],
            Vec::new(),
            &shapes,
            &[Range::SMALL; 2],
        )
        .pop()
    }
}
