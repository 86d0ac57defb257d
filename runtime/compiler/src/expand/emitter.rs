//! Writing ops as formulas.

use std::cell::{Cell, RefCell};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, Direction, SliceRange, UnaryOp};
use ferrule_ir::{
    Dims, ElementType, IdMap, Literal, Location, Op, OpKind, Region, Shape, Type, ValueId, Values,
};

/// The function being written. Ops go to the innermost open region.
#[derive(Default)]
pub struct Emitter {
    types: RefCell<IdMap<ValueId, Type>>,
    ops: RefCell<Vec<Op>>,
    location: Cell<Location>,
}

impl Emitter {
    pub fn into_types(self) -> IdMap<ValueId, Type> {
        self.types.into_inner()
    }

    pub fn value_count(&self) -> usize {
        self.types.borrow().len()
    }

    /// Where the ops from now on come from.
    pub fn set_location(&self, location: Location) {
        self.location.set(location);
    }

    pub fn shape(&self, value: ValueId) -> Shape {
        self.types.borrow()[value].as_tensor().expect("only tensors are emitted").clone()
    }

    pub fn expr(&self, id: ValueId) -> Expr<'_> {
        Expr { emitter: self, id }
    }

    pub fn op(
        &self,
        kind: OpKind,
        operands: &[ValueId],
        shapes: &[Shape],
        regions: Vec<Region>,
    ) -> Values {
        let results = self.values(shapes);
        self.push(kind, operands, results.clone(), regions);
        results
    }

    /// An op with one result and no regions.
    pub fn simple(&self, kind: OpKind, operands: &[ValueId], shape: Shape) -> Expr<'_> {
        self.expr(self.op(kind, operands, &[shape], Vec::new())[0])
    }

    pub fn constant(&self, literal: Literal) -> Expr<'_> {
        let shape = literal.shape().clone();
        self.simple(OpKind::Constant(literal), &[], shape)
    }

    /// A region of what `body` emits and returns, given the parameters.
    pub fn region(&self, parameters: &[Shape], body: impl FnOnce(&[ValueId]) -> Values) -> Region {
        let (outer, parameters) = (self.ops.take(), self.values(parameters));
        let results = body(&parameters);
        Region { parameters, ops: self.ops.replace(outer), results }
    }

    pub fn try_region(
        &self,
        parameters: &[Shape],
        body: impl FnOnce(&[ValueId]) -> Result<Values>,
    ) -> Result<Region> {
        let mut outcome = Ok(());
        let region = self.region(parameters, |arguments| {
            body(arguments).map_err(|error| outcome = Err(error)).unwrap_or_default()
        });
        outcome.map(|()| region)
    }

    /// Moves a finished region's ops here, with each parameter reshaped from its argument.
    pub fn splice(&self, region: Region, arguments: &[ValueId]) -> Values {
        for (&parameter, &argument) in region.parameters.iter().zip(arguments) {
            self.push(OpKind::Reshape, &[argument], Values::from_slice(&[parameter]), Vec::new());
        }
        self.ops.borrow_mut().extend(region.ops);
        region.results
    }

    fn values(&self, shapes: &[Shape]) -> Values {
        shapes.iter().map(|shape| self.types.borrow_mut().push(shape.clone().into())).collect()
    }

    fn push(&self, kind: OpKind, operands: &[ValueId], results: Values, regions: Vec<Region>) {
        let (operands, location) = (Values::from_slice(operands), self.location.get());
        self.ops.borrow_mut().push(Op { kind, operands, results, regions, location });
    }
}

/// A value whose operators and methods emit ops.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub emitter: &'a Emitter,
    pub id: ValueId,
}

/// A value, or a number that stands for a constant.
pub trait Operand<'a> {
    /// This as a value. A constant takes the type of `other`.
    fn like(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn like(self, other: Expr<'a>) -> Expr<'a> {
        other.emitter.constant(Literal::from_f64(other.shape(), self))
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident,)*) => {$(
        pub fn $method(self) -> Self {
            self.emitter.simple(OpKind::Unary(UnaryOp::$op), &[self.id], self.shape())
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $direction:ident,)*) => {$(
        pub fn $method(self, other: impl Operand<'a>) -> Self {
            let kind = OpKind::Compare { direction: Direction::$direction, total_order: false };
            let shape = self.shape().with_element(ElementType::Pred);
            self.emitter.simple(kind, &[self.id, other.like(self).id], shape)
        }
    )*};
}

impl<'a> Expr<'a> {
    unary_methods! {
        abs Abs, cos Cos, exp Exp, expm1 Expm1, floor Floor, log Log, log1p Log1p,
        round RoundEven, sign Sign, sin Sin, sqrt Sqrt, tan Tan,
    }

    comparisons! { eq Eq, ne Ne, lt Lt, le Le, gt Gt, }

    pub fn shape(self) -> Shape {
        self.emitter.shape(self.id)
    }

    pub fn element(self) -> ElementType {
        self.shape().element()
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.emitter.simple(OpKind::Binary(op), &[self.id, other.like(self).id], self.shape())
    }

    pub fn atan2(self, x: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Atan2, x)
    }

    pub fn pow(self, exponent: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Power, exponent)
    }

    /// `replacement` where `condition` holds, and this elsewhere.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        let operands = [condition.id, replacement.like(self).id, self.id];
        self.emitter.simple(OpKind::Select, &operands, self.shape())
    }

    /// This magnitude, which is not negative, with the sign bit of `other`.
    pub fn signed_like(self, other: Self) -> Self {
        let bits = if other.element().bits() == 64 { ElementType::S64 } else { ElementType::S32 };
        self.unless(other.bitcast(bits).lt(0.0), -self)
    }

    pub fn convert(self, element: ElementType) -> Self {
        self.retype(OpKind::Convert, element)
    }

    /// The same bits in a type of the same size.
    pub fn bitcast(self, element: ElementType) -> Self {
        self.retype(OpKind::BitcastConvert, element)
    }

    /// The real and imaginary parts.
    pub fn parts(self) -> [Self; 2] {
        let part = self.element().real_part();
        [UnaryOp::Real, UnaryOp::Imag].map(|op| self.retype(OpKind::Unary(op), part))
    }

    /// The complex number with this real part.
    pub fn with_imaginary(self, imaginary: Self) -> Self {
        let element =
            if self.element().bits() == 64 { ElementType::C128 } else { ElementType::C64 };
        let shape = self.shape().with_element(element);
        self.emitter.simple(OpKind::Binary(BinaryOp::Complex), &[self.id, imaginary.id], shape)
    }

    /// This in `f32`, if it is a narrower float.
    pub fn widened(self) -> Self {
        let narrow = self.element().is_float() && self.element().bits() < 32;
        if narrow { self.convert(ElementType::F32) } else { self }
    }

    /// This with sizes `dims`, in which its own axes are `axes`, unless it has them already.
    pub fn broadcast(self, dims: &[usize], axes: &[usize]) -> Self {
        let kind = OpKind::BroadcastInDim { axes: Dims::from_slice(axes) };
        self.resize(kind, dims)
    }

    pub fn reshape(self, dims: &[usize]) -> Self {
        self.resize(OpKind::Reshape, dims)
    }

    /// The entries at one index of the last axis, which is dropped.
    pub fn column(self, index: usize) -> Self {
        let shape = self.shape();
        let rows = &shape.dims()[..shape.rank() - 1];
        let ranges = rows.iter().map(|&size| (0, size)).chain([(index, index + 1)]);
        let ranges = ranges.map(|(start, limit)| SliceRange { start, limit, stride: 1 });
        self.resize(OpKind::Slice(ranges.collect()), &[rows, &[1]].concat()).reshape(rows)
    }

    fn retype(self, kind: OpKind, element: ElementType) -> Self {
        self.change(kind, self.shape().with_element(element))
    }

    fn resize(self, kind: OpKind, dims: &[usize]) -> Self {
        self.change(kind, self.shape().with_dims(dims))
    }

    fn change(self, kind: OpKind, shape: Shape) -> Self {
        if shape == self.shape() { self } else { self.emitter.simple(kind, &[self.id], shape) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'a, T: Operand<'a>> $trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a> $trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.like(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide,
    BitAnd bitand And, BitOr bitor Or,
}

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.emitter.simple(OpKind::Unary(UnaryOp::Negate), &[self.id], self.shape())
    }
}
