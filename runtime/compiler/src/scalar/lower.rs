//! From StableHLO's elementwise ops, and regions of them, to steps.

use ferrule_ir::op::{BinaryOp, SpecialOp, UnaryOp};
use ferrule_ir::{ElementType, Function, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::complex::Complex;
use super::storage::narrow;
use super::{Body, Element, Terms, Unary, convert, real};

/// Whether [`Body::apply`] takes this op. A `bitcast_convert` must also keep the width.
pub fn is_elementwise(kind: &OpKind) -> bool {
    matches!(
        kind,
        OpKind::Unary(_)
            | OpKind::Binary(_)
            | OpKind::Compare { .. }
            | OpKind::Select
            | OpKind::Clamp
            | OpKind::Fma
            | OpKind::Convert
            | OpKind::BitcastConvert
            | OpKind::ReducePrecision { .. }
            | OpKind::Special(SpecialOp::Erf)
    )
}

type Operands = [(Element, ElementType)];

impl Body {
    /// One element of an elementwise op's result, from the same element of each operand.
    ///
    /// # Panics
    /// If the op is not [`is_elementwise`], or if the verifier would refuse these types.
    pub fn apply(&mut self, kind: &OpKind, operands: &Operands, result: ElementType) -> Element {
        if let (OpKind::Clamp, &[least, x, greatest]) = (kind, operands) {
            let raised = self.apply(&OpKind::Binary(BinaryOp::Max), &[x, least], result);
            return self.apply(
                &OpKind::Binary(BinaryOp::Min),
                &[(raised, result), greatest],
                result,
            );
        }
        self.with_terms(|terms| {
            if result.is_complex() || operands[0].1.is_complex() {
                apply_complex(terms, kind, operands, result)
            } else {
                apply_real(terms, kind, operands, result)
            }
        })
    }

    /// The results of a region whose tensors have one element each, given its arguments.
    ///
    /// Gives `None` if the region reads an outer value, or holds anything but elementwise ops,
    /// constants and changes of shape. The steps that it added by then are merely unused.
    pub fn inline(
        &mut self,
        function: &Function,
        region: &Region,
        arguments: &[Element],
    ) -> Option<Vec<Element>> {
        let element_type = |value: ValueId| {
            let shape = function.types[value].as_tensor()?;
            (shape.element_count() == 1).then(|| shape.element())
        };
        let mut values: FxHashMap<ValueId, Element> =
            region.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        for op in &region.ops {
            let &[result] = op.results.as_slice() else { return None };
            let result_type = element_type(result)?;
            let operands = op.operands.iter().map(|&x| Some((*values.get(&x)?, element_type(x)?)));
            let operands: SmallVec<[_; 3]> = operands.collect::<Option<_>>()?;
            let value = match &op.kind {
                OpKind::Constant(literal) => self.constant(result_type, literal.bytes()),
                OpKind::BroadcastInDim { .. }
                | OpKind::Reshape
                | OpKind::Transpose { .. }
                | OpKind::Reverse { .. }
                | OpKind::Slice(_)
                | OpKind::DynamicSlice
                | OpKind::Concatenate { .. }
                | OpKind::OptimizationBarrier => operands[0].0,
                kind if is_elementwise(kind) => self.apply(kind, &operands, result_type),
                _ => return None,
            };
            values.insert(result, value);
        }
        region.results.iter().map(|result| values.get(result).copied()).collect()
    }
}

fn apply_real(terms: Terms<'_>, kind: &OpKind, operands: &Operands, to: ElementType) -> Element {
    let x = |position: usize| terms.get(operands[position].0.real());
    let from = operands[0].1;
    let value = match *kind {
        OpKind::Unary(op) => real::unary(op, from, x(0)),
        OpKind::Binary(op) => real::binary(op, from, x(0), x(1)),
        OpKind::Compare { direction, total_order } => {
            real::compare(direction, total_order, from, x(0), x(1))
        }
        OpKind::Select => real::select(to, x(0), x(1), x(2)),
        OpKind::Fma if to.is_float() => narrow(to, x(0).fma(x(1), x(2))),
        OpKind::Fma => {
            let product = real::binary(BinaryOp::Multiply, to, x(0), x(1));
            real::binary(BinaryOp::Add, to, product, x(2))
        }
        OpKind::Convert => convert::convert(x(0), from, to),
        OpKind::BitcastConvert => convert::bitcast(x(0), from, to),
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => {
            convert::reduce_precision(x(0), from, exponent_bits, mantissa_bits)
        }
        OpKind::Special(SpecialOp::Erf) => narrow(to, x(0).unary(Unary::Erf)),
        _ => unreachable!("{kind:?} is not elementwise"),
    };
    Element::Real(value.id())
}

fn apply_complex(terms: Terms<'_>, kind: &OpKind, operands: &Operands, to: ElementType) -> Element {
    let x = |position: usize| terms.get(operands[position].0.real());
    let z = |position: usize| match operands[position].0 {
        Element::Complex(re, im) => Complex::new(terms.get(re), terms.get(im)),
        Element::Real(_) => unreachable!("the verifier refuses {kind:?} of these types"),
    };
    let from = operands[0].1;
    let convert_part = |part| convert::convert(part, from.real_part(), to.real_part());
    let value = match *kind {
        OpKind::Unary(UnaryOp::Real) => return Element::Real(z(0).re.id()),
        OpKind::Unary(UnaryOp::Imag) => return Element::Real(z(0).im.id()),
        OpKind::Unary(UnaryOp::Abs) => return Element::Real(z(0).abs().id()),
        OpKind::Compare { direction, .. } => {
            return Element::Real(z(0).compare(direction, z(1)).id());
        }
        OpKind::Convert if !to.is_complex() => return Element::Real(convert_part(x(0)).id()),
        OpKind::Convert if from.is_complex() => z(0).map(convert_part),
        OpKind::Convert => Complex::real(convert_part(x(0))),
        OpKind::Unary(op) => z(0).unary(op),
        OpKind::Binary(BinaryOp::Complex) => Complex::new(x(0), x(1)),
        OpKind::Binary(op) => z(0).binary(op, z(1)),
        OpKind::Select => z(2).unless(x(0), z(1)),
        OpKind::Fma => z(0) * z(1) + z(2),
        OpKind::BitcastConvert => z(0),
        _ => unreachable!("the verifier refuses {kind:?} of {from}"),
    };
    Element::Complex(value.re.id(), value.im.id())
}

#[cfg(test)]
mod tests {
    use ferrule_ir::IdMap;

    use super::*;
    use crate::scalar::{Binary, Lane, Scalar, evaluate, storage_lane};

    fn input(body: &mut Body, element: ElementType) -> Element {
        Element::from_parts(element, |part| {
            body.push(Scalar::Input(part as u32), storage_lane(element))
        })
    }

    #[test]
    fn moving_an_element_takes_no_steps() {
        for &element in ElementType::ALL.iter().filter(|element| element.bits() >= 8) {
            let mut body = Body::default();
            let raw = input(&mut body, element);
            let value = body.decode(element, raw);
            assert_eq!(body.encode(element, value), raw, "{element}");
        }
    }

    #[test]
    fn a_maximum_that_is_a_nan_of_all_ones_stays_one_in_bf16() {
        let (mut body, bf16) = (Body::default(), ElementType::BF16);
        let raw = input(&mut body, bf16);
        let x = (body.decode(bf16, raw), bf16);
        let max = (body.apply(&OpKind::Binary(BinaryOp::Max), &[x, x], bf16), bf16);
        let sum = body.apply(&OpKind::Binary(BinaryOp::Add), &[max, x], bf16);

        let mut values = IdMap::default();
        for &(step, lane) in body.steps().values() {
            let mut operands = step.operands().map(|operand| values[operand]);
            let operands = [(); 3].map(|()| operands.next().unwrap_or(0));
            values.push(match step {
                Scalar::Binary(Binary::Max, ..) => Lane::F32.mask(),
                _ => evaluate(
                    step,
                    lane,
                    step.operands().next().map_or(lane, |x| body.lane(x)),
                    operands,
                ),
            });
        }
        assert!(Lane::F32.number(values[sum.real()]).is_nan());
    }
}
