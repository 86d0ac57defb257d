//! Elements of any type within a kernel, for the ops that are not nests.

use std::fmt::Display;

use ferrule_compiler::scalar::{Body, Element, Scalar, storage_lane};
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementClass, ElementType, OpKind};

use super::{Code, constant, emit, lane_type};
use crate::memory::{Tensor, View};

/// An element with the bits that memory would hold: an expression for each of its parts.
#[derive(Clone)]
pub struct Value {
    pub element: ElementType,
    pub parts: Vec<String>,
}

impl Value {
    /// An element that is not complex.
    pub fn new(element: ElementType, expression: impl Display) -> Self {
        Self { element, parts: vec![expression.to_string()] }
    }

    /// The element that these bytes store.
    pub fn constant(element: ElementType, bytes: &[u8]) -> Self {
        let part = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            constant(storage_lane(element), bits)
        };
        let parts = bytes[..element.size()].chunks(element.real_part().size());
        Self { element, parts: parts.map(part).collect() }
    }

    /// The element whose bits are all clear.
    pub fn zero(element: ElementType) -> Self {
        Self::constant(element, &[0; 16])
    }

    /// The only part, or the real one.
    pub fn real(&self) -> &str {
        &self.parts[0]
    }

    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        Self { element: self.element, parts: self.parts.iter().map(|part| change(part)).collect() }
    }

    /// This value where `condition` holds, and otherwise `other`.
    pub fn or_else(&self, condition: &str, other: &Self) -> Self {
        let pairs = self.parts.iter().zip(&other.parts);
        let parts = pairs.map(|(yes, no)| format!("({condition} ? {yes} : {no})"));
        Self { element: self.element, parts: parts.collect() }
    }
}

/// Elements side by side in global, shared or local memory.
#[derive(Clone)]
pub struct Array {
    pointer: String,
    element: ElementType,
}

impl Array {
    /// The elements at a `char *`.
    pub fn new(pointer: String, element: ElementType) -> Self {
        Self { pointer: format!("(({}*){pointer})", stored_type(element)), element }
    }

    /// An element, which can be read or assigned to.
    pub fn at(&self, index: impl Display) -> Value {
        let (element, item) = (self.element, format!("{}[{index}]", self.pointer));
        match element.is_complex() {
            true => Value { element, parts: vec![format!("{item}.e[0]"), format!("{item}.e[1]")] },
            false => Value::new(element, item),
        }
    }
}

fn stored_type(element: ElementType) -> &'static str {
    match (element, element.size()) {
        (ElementType::C64, _) => "Pack<float, 2>",
        (ElementType::C128, _) => "Pack<double, 2>",
        (_, 1) => "u8",
        (_, 2) => "u16",
        _ => lane_type(storage_lane(element)),
    }
}

/// The type on which C's operators work, for a machine float or a complex number.
pub fn number_type(element: ElementType) -> &'static str {
    match element {
        ElementType::C64 => "Complex<float>",
        ElementType::C128 => "Complex<double>",
        _ => stored_type(element),
    }
}

impl Code {
    /// A pointer to a tensor's elements, as their [`number_type`].
    pub fn numbers(&mut self, tensor: &Tensor) -> String {
        self.reach(tensor.count());
        format!("(({}*){})", number_type(tensor.element()), self.pointer(&tensor.pointer))
    }

    /// An array that holds all that a view reaches along some loops, and where in it they start.
    pub fn strided(&mut self, view: &View, extents: &[usize]) -> (Array, usize) {
        let (lowest, start) = view.lowest(extents);
        let sweeps = extents.iter().zip(&view.strides);
        self.reach(sweeps.map(|(extent, stride)| extent * stride.unsigned_abs().max(1)).sum());
        (Array::new(self.pointer(&lowest), view.element), start)
    }

    pub fn array(&mut self, tensor: &Tensor) -> Array {
        self.reach(tensor.shape.element_count());
        Array::new(self.pointer(&tensor.pointer), tensor.element())
    }

    /// The element of each tensor at one position.
    pub fn each_at(&mut self, tensors: &[Tensor], index: impl Display) -> Vec<Value> {
        tensors.iter().map(|tensor| self.array(tensor).at(&index)).collect()
    }

    pub fn shared(&mut self, element: ElementType, count: usize) -> Array {
        Array { pointer: self.shared_items(stored_type(element), element.size(), count), element }
    }

    /// An array of this thread's own, all zero. It is in registers if its indices are constants.
    pub fn local(&mut self, element: ElementType, count: usize) -> Array {
        let pointer = self.fresh('a');
        emit!(self, "{} {pointer}[{count}] = {{}};", stored_type(element));
        Array { pointer, element }
    }

    /// A variable that starts as `value`.
    pub fn variable(&mut self, value: &Value) -> Value {
        let kind = lane_type(storage_lane(value.element));
        let parts = value.parts.iter().map(|part| self.define(kind, part));
        Value { element: value.element, parts: parts.collect() }
    }

    pub fn variables(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| self.variable(value)).collect()
    }

    pub fn assign(&mut self, to: &Value, from: &Value) {
        for (to, from) in to.parts.iter().zip(&from.parts) {
            emit!(self, "{to} = {from};");
        }
    }

    /// Assigns one after another.
    pub fn assign_each(&mut self, to: &[Value], from: &[Value]) {
        to.iter().zip(from).for_each(|(to, from)| self.assign(to, from));
    }

    /// The result of an elementwise op.
    pub fn apply(&mut self, kind: &OpKind, operands: &[&Value], element: ElementType) -> Value {
        let (mut body, mut inputs) = (Body::default(), Vec::new());
        let decode = |value: &&Value| {
            let raw = Element::from_parts(value.element, |part| {
                inputs.push(value.parts[part].clone());
                body.push(Scalar::Input(inputs.len() as u32 - 1), storage_lane(value.element))
            });
            (body.decode(value.element, raw), value.element)
        };
        let operands: Vec<_> = operands.iter().map(decode).collect();
        let result = body.apply(kind, &operands, element);
        let roots: Vec<_> = body.encode(element, result).parts().collect();
        Value { element, parts: self.body(&body, &inputs, &roots) }
    }

    pub fn binary(&mut self, op: BinaryOp, x: &Value, y: &Value) -> Value {
        self.apply(&OpKind::Binary(op), &[x, y], x.element)
    }

    pub fn convert(&mut self, value: &Value, element: ElementType) -> Value {
        if value.element == element {
            return value.clone();
        }
        self.apply(&OpKind::Convert, &[value], element)
    }

    /// An integer as a `u64`. A negative one is past every bound.
    pub fn widened(&mut self, integer: &Value) -> String {
        let wide = self.convert(integer, ElementType::U64);
        self.define("u64", wide.real())
    }

    /// The index from 0 to `max` that is nearest to an integer.
    pub fn clamped(&mut self, integer: &Value, max: usize) -> String {
        self.reach(max);
        let x = self.widened(integer);
        let below = match integer.element.class() {
            ElementClass::Signed => format!("(i64){x} < 0 ? 0 : "),
            _ => String::new(),
        };
        self.index(format_args!("{below}{x} < {max} ? {x} : {max}"))
    }
}
