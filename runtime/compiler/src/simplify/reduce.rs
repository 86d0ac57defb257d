//! Brings reductions into the one form that fused loops compute.

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{
    Dims, ElementClass, ElementType, Function, Literal, Op, OpKind, Region, Shape, ValueId, Values,
};

use super::Rewriter;
use crate::scalar::{Binary, Lane, storage_lane};
use crate::uses::producer_in;

/// An associative, commutative operator on a machine type, with its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Monoid {
    /// The operator.
    pub op: Binary,
    /// The type of its operands and result.
    pub lane: Lane,
    /// The bits of the value that changes nothing.
    pub identity: u64,
}

impl Monoid {
    /// The operator of a simplified `reduce`, if it has one. Its initial value is then a constant.
    pub fn of(function: &Function, reduce: &Op) -> Option<Self> {
        let [result] = reduce.results[..] else { return None };
        Self::new(operator(&reduce.regions[0], 0)?, function.shape(result).element())
    }

    fn new(op: BinaryOp, element: ElementType) -> Option<Self> {
        use ElementClass::{Float, Signed, Unsigned};
        if element.is_complex() || element.bits() < 32 {
            return None;
        }
        let ones = u64::MAX >> (64 - element.bits());
        let float = |value: f64| match element {
            ElementType::F32 => u64::from((value as f32).to_bits()),
            _ => value.to_bits(),
        };
        let (op, identity) = match (op, element.class()) {
            (BinaryOp::Add, Float) => (Binary::Add, float(-0.0)),
            (BinaryOp::Multiply, Float) => (Binary::Mul, float(1.0)),
            (BinaryOp::Min, Float) => (Binary::Min, float(f64::INFINITY)),
            (BinaryOp::Max, Float) => (Binary::Max, float(f64::NEG_INFINITY)),
            (BinaryOp::Add, _) => (Binary::Add, 0),
            (BinaryOp::Multiply, _) => (Binary::Mul, 1),
            (BinaryOp::Min, Signed) => (Binary::Min, ones >> 1),
            (BinaryOp::Max, Signed) => (Binary::Max, ones ^ (ones >> 1)),
            (BinaryOp::Min, Unsigned) => (Binary::MinUnsigned, ones),
            (BinaryOp::Max, Unsigned) => (Binary::MaxUnsigned, 0),
            (BinaryOp::And, _) => (Binary::And, ones),
            (BinaryOp::Or, _) => (Binary::Or, 0),
            (BinaryOp::Xor, _) => (Binary::Xor, 0),
            _ => return None,
        };
        Some(Self { op, lane: storage_lane(element), identity })
    }

    fn identity_literal(self, element: ElementType) -> Literal {
        Literal::new(Shape::scalar(element), &self.identity.to_le_bytes()[..element.size()])
    }
}

/// The op that gives a combiner's `i`th result from its two `i`th parameters, in either order.
pub(super) fn operator(combiner: &Region, i: usize) -> Option<BinaryOp> {
    let op = producer_in(combiner, combiner.results[i])?;
    let (a, b) = (combiner.parameters[i], combiner.parameters[combiner.results.len() + i]);
    match op.kind {
        OpKind::Binary(binary) if op.operands[..] == [a, b] || op.operands[..] == [b, a] => {
            Some(binary)
        }
        _ => None,
    }
}

/// The operator and machine type in which to reduce `element`s by `op`.
fn widened(op: BinaryOp, element: ElementType) -> Option<(BinaryOp, ElementType)> {
    let (op, wide) = match (element.class(), op) {
        (ElementClass::Pred, BinaryOp::Add) => (BinaryOp::Or, ElementType::U32),
        (ElementClass::Complex, BinaryOp::Add) => (op, element.real_part()),
        _ if element.bits() >= 32 => (op, element),
        (ElementClass::Float, _) => (op, ElementType::F32),
        (ElementClass::Signed, _) => (op, ElementType::S32),
        _ => (op, ElementType::U32),
    };
    Monoid::new(op, wide).map(|_| (op, wide))
}

/// `Max` for the combiner of JAX's argmax, and `Min` for that of its argmin.
fn arg_extreme(combiner: &Region) -> Option<BinaryOp> {
    let ([a, i, b, j], [value, index]) = (
        <[_; 4]>::try_from(&combiner.parameters[..]).ok()?,
        <[_; 2]>::try_from(&combiner.results[..]).ok()?,
    );
    let operands = |value: ValueId, kind: OpKind| {
        producer_in(combiner, value).filter(|op| op.kind == kind).map(|op| &op.operands[..])
    };
    let compares = |value: ValueId, direction: Direction, pair: [ValueId; 2]| {
        operands(value, OpKind::Compare { direction, total_order: false }) == Some(&pair[..])
    };
    let (values, indices) = (operands(value, OpKind::Select)?, operands(index, OpKind::Select)?);
    let wins = operands(values[0], OpKind::Binary(BinaryOp::Or))?;
    let wins_or_ties = operands(indices[0], OpKind::Binary(BinaryOp::Or))?;
    let ties = operands(wins_or_ties[1], OpKind::Binary(BinaryOp::And))?;
    let matches = values[1..] == [a, b]
        && indices[1..] == [i, j]
        && wins_or_ties[0] == values[0]
        && compares(wins[1], Direction::Ne, [a, a])
        && compares(ties[0], Direction::Eq, [a, b])
        && compares(ties[1], Direction::Lt, [i, j]);
    [(Direction::Gt, BinaryOp::Max), (Direction::Lt, BinaryOp::Min)]
        .into_iter()
        .find(|&(direction, _)| matches && compares(wins[0], direction, [a, b]))
        .map(|(_, op)| op)
}

impl Rewriter<'_> {
    pub(super) fn reduce(&mut self, op: &Op, axes: &Dims, operands: Values) -> Result<()> {
        let (inputs, initial) = operands.split_at(op.results.len());
        let dims = self.old.shape(op.results[0]).dims();
        // Simplifying the combiner first means that no operator comes to light afterwards.
        let combiner = self.region(&op.regions[0], &|_| true)?;
        let index = arg_extreme(&combiner)
            .and_then(|extreme| self.first_extreme(extreme, inputs, initial, axes, dims));
        let known: Vec<_> = (0..inputs.len())
            .map(|i| {
                if self.is_empty(inputs[i]) {
                    return Some(self.broadcast(initial[i], Dims::new(), dims));
                }
                self.reduce_by(operator(&combiner, i)?, inputs[i], initial[i], axes, dims)
            })
            .collect();
        // The general op is dead unless a result that is needed has no other form.
        self.append(op, operands.clone(), vec![combiner], &|_| true);
        for (&result, value) in op.results.iter().zip(known) {
            self.renamed[result] = value.or(self.renamed[result]);
        }
        if index.is_some() {
            self.renamed[op.results[1]] = index;
        }
        Ok(())
    }

    fn reduce_by(
        &mut self,
        op: BinaryOp,
        input: ValueId,
        initial: ValueId,
        axes: &Dims,
        dims: &[usize],
    ) -> Option<ValueId> {
        let result = self.shape(input).with_dims(dims);
        let (op, wide) = widened(op, result.element())?;
        let mut reduce_part = |part: OpKind| {
            let [input, initial] = [input, initial].map(|value| {
                self.emit(part.clone(), &[value], self.shape(value).with_element(wide))
            });
            self.reduce_machine_type(op, input, initial, axes, dims)
        };
        if result.element().is_complex() {
            let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| reduce_part(OpKind::Unary(part)));
            return Some(self.emit(OpKind::Binary(BinaryOp::Complex), &parts, result));
        }
        let reduced = reduce_part(OpKind::Convert);
        Some(self.emit(OpKind::Convert, &[reduced], result))
    }

    fn reduce_machine_type(
        &mut self,
        op: BinaryOp,
        input: ValueId,
        initial: ValueId,
        axes: &Dims,
        dims: &[usize],
    ) -> ValueId {
        let result = self.shape(input).with_dims(dims);
        let reduced = if result.element_count() == self.shape(input).element_count() {
            self.reshape(input, dims)
        } else if self.splat(initial).is_some() {
            return self.push_reduce(op, input, initial, axes, result);
        } else {
            let monoid = Monoid::new(op, result.element()).expect("`widened` checked");
            let identity = self.constant(monoid.identity_literal(result.element()));
            self.push_reduce(op, input, identity, axes, result)
        };
        let initial = self.broadcast(initial, Dims::new(), dims);
        self.binary(op, initial, reduced)
    }

    fn push_reduce(
        &mut self,
        op: BinaryOp,
        input: ValueId,
        initial: ValueId,
        axes: &Dims,
        result: Shape,
    ) -> ValueId {
        let (kind, operands) = (OpKind::Reduce { axes: axes.clone() }, [input, initial]);
        // In the key, a third operand stands for the operator.
        let tag = self.constant(Literal::new(Shape::scalar(ElementType::U8), &[op as u8]));
        let key = (kind.clone(), Values::from_slice(&[input, initial, tag]), result.clone());
        if let Some(&twin) = self.scope().known.get(&key) {
            return twin;
        }
        let [a, b, c] = [(); 3].map(|()| self.define(Shape::scalar(result.element()), None));
        let (parameters, results) = (Values::from_slice(&[a, b]), Values::from_slice(&[c]));
        let combine = Op {
            kind: OpKind::Binary(op),
            operands: parameters.clone(),
            results: results.clone(),
            regions: Vec::new(),
            location: self.location,
        };
        let combiner = Region { parameters, ops: vec![combine], results };
        let value = self.push(kind, Values::from_slice(&operands), vec![combiner], result);
        self.scope().known.insert(key, value);
        value
    }

    /// Argmax as two plain reductions: the extreme, then the least index that holds it or a NaN.
    fn first_extreme(
        &mut self,
        extreme: BinaryOp,
        inputs: &[ValueId],
        initial: &[ValueId],
        axes: &Dims,
        dims: &[usize],
    ) -> Option<ValueId> {
        let (&[values, indices], &[axis]) = (inputs, &axes[..]) else { return None };
        let (shape, index_type) = (self.shape(values).clone(), self.shape(indices).element());
        let last_index =
            Monoid::new(BinaryOp::Min, index_type).filter(|_| index_type.is_integer())?;
        let counts_up = self.producer(indices)?.kind == OpKind::Iota { axis }
            && shape.dims()[axis] as u64 <= last_index.identity;
        let start = self.splat(initial[0])?;
        let starts_as_nan = shape.element().is_float() && start.f64_at(0).is_nan();
        if !counts_up || starts_as_nan || self.integer(initial[1])? != 0 {
            return None;
        }
        let best = self.reduce_by(extreme, values, initial[0], axes, dims)?;
        let equal = OpKind::Compare { direction: Direction::Eq, total_order: false };
        let differs = OpKind::Compare { direction: Direction::Ne, total_order: false };
        let flags = shape.with_element(ElementType::Pred);

        let kept = (0..shape.rank()).filter(|&other| other != axis).collect();
        let spread = self.broadcast(best, kept, shape.dims());
        let is_best = self.emit(equal.clone(), &[values, spread], flags.clone());
        let is_nan = self.emit(differs, &[values, values], flags.clone());
        let counts = self.binary(BinaryOp::Or, is_best, is_nan);
        let none = self.constant(last_index.identity_literal(index_type));
        let nowhere = self.broadcast(none, Dims::new(), shape.dims());
        let indices =
            self.emit(OpKind::Select, &[counts, indices, nowhere], shape.with_element(index_type));
        let first = self.reduce_by(BinaryOp::Min, indices, none, axes, dims)?;

        // The initial pair, whose index is 0, wins every tie.
        let [start, zero] = [0, 1].map(|i| self.broadcast(initial[i], Dims::new(), dims));
        let unbeaten = self.emit(equal, &[best, start], flags.with_dims(dims));
        Some(self.emit(OpKind::Select, &[unbeaten, zero, first], Shape::new(index_type, dims)))
    }
}
