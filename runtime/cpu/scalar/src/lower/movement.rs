//! Ops that only rearrange elements or their bits.

use ferrule_compiler::scalar::{Cast, Element, Lane, ScalarId, storage_lane};
use ferrule_ir::{ElementType, Literal, Op, OpKind, Shape};

use super::index::{position, unpad};
use super::{Lowered, Lowering, Refusal, Tensor};

impl Lowering<'_> {
    /// Lowers `iota` or a change of shape, and refuses any other op.
    pub(super) fn movement(&mut self, op: &Op, operands: &[Tensor]) -> Lowered<Tensor> {
        let &[result] = op.results.as_slice() else { return Err(Refusal::UnsupportedOp) };
        let shape = self.shape(result)?;
        let shapes = op.operands.iter().map(|&x| self.shape(x)).collect::<Lowered<Vec<_>>>()?;
        let dims = shapes.first().map_or(&[][..], |shape| shape.dims());
        let rearrange = |this: &mut Self, entry: &dyn Fn(&[usize], usize) -> usize| {
            this.build(shape, |this, _, index| {
                this.read(&operands[0], position(dims, |axis| entry(index, axis)))
            })
        };
        match &op.kind {
            OpKind::Iota { axis } => self.build(shape, |this, _, index| {
                let element = shape.element();
                let literal = Literal::from_integer(Shape::scalar(element), index[*axis] as i128);
                Ok(this.body.constant(element, literal.bytes()))
            }),
            OpKind::BroadcastInDim { axes } => {
                rearrange(self, &|index, axis| index[axes[axis]].min(dims[axis] - 1))
            }
            OpKind::Transpose { permutation } => rearrange(self, &|index, axis| {
                index[permutation.iter().take_while(|&&source| source != axis).count()]
            }),
            OpKind::Reverse { axes } => rearrange(self, &|index, axis| {
                if axes.contains(&axis) { dims[axis] - 1 - index[axis] } else { index[axis] }
            }),
            OpKind::Slice(ranges) => rearrange(self, &|index, axis| {
                ranges[axis].start + index[axis] * ranges[axis].stride
            }),
            OpKind::Pad(padding) => self.build(shape, |this, _, index| {
                let layout = |axis: usize| (padding[axis].low, padding[axis].interior as i128 + 1);
                match unpad(dims, |axis| index[axis] as i128, layout) {
                    Some(position) => this.read(&operands[0], position),
                    None => this.read(&operands[1], 0),
                }
            }),
            &OpKind::Concatenate { axis: joined } => self.build(shape, |this, _, index| {
                let (mut piece, mut rest) = (0, index[joined]);
                while rest >= shapes[piece].dims()[joined] {
                    rest -= shapes[piece].dims()[joined];
                    piece += 1;
                }
                let entry = |axis| if axis == joined { rest } else { index[axis] };
                this.read(&operands[piece], position(shapes[piece].dims(), entry))
            }),
            _ => Err(Refusal::UnsupportedOp),
        }
    }

    /// Where the widths differ, the first of the narrow elements has the low bits of a wide one.
    pub(super) fn bitcast(&mut self, op: &Op, operand: &Tensor) -> Lowered<Tensor> {
        let shape = self.shape(op.results[0])?;
        let (from, to) = (operand.element, shape.element());
        if from.bits() == to.bits() {
            return self.elementwise(op, std::slice::from_ref(operand));
        }
        if from.is_complex() || to.is_complex() {
            return Err(Refusal::UnsupportedOp);
        }
        let (from_bits, to_bits) = (from.bits() as usize, to.bits() as usize);
        self.build(shape, |this, position, _| {
            let (low, mut word) = (position * to_bits, this.integer(0));
            for source in low / from_bits..(low + to_bits).div_ceil(from_bits) {
                let value = this.read(operand, source)?;
                let raw = this.body.encode(from, value).real();
                word = this.body.with_terms(|terms| {
                    let bits = terms.get(raw).bits().cast(Cast::Unsigned, Lane::I64);
                    let shift = (source * from_bits) as i64 - low as i64;
                    (terms.get(word) | if shift < 0 { bits >> -shift } else { bits << shift }).id()
                });
            }
            Ok(this.decode_low_bits(to, word))
        })
    }

    fn decode_low_bits(&mut self, element: ElementType, word: ScalarId) -> Element {
        let lane = storage_lane(element);
        let raw = self.body.with_terms(|terms| {
            let bits = terms.get(word) & (u64::MAX >> (64 - element.bits())) as i64;
            bits.cast(Cast::Unsigned, lane.as_integer()).cast(Cast::Bits, lane).id()
        });
        self.body.decode(element, Element::Real(raw))
    }
}
