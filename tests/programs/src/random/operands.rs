//! Finding or making a value with the shape and the range that an op needs.

use ferrule_ir::op::{BinaryOp, UnaryOp};
use ferrule_ir::{Dims, ElementClass, ElementType, Literal, OpKind, Shape, numeric};

use super::generator::{Generator, Value};
use super::range::Range;

/// What an op asks of an operand's range. Each implies those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// The same on every back end.
    Exact,
    /// Within [`Range::SMALL`].
    Small,
}

impl Generator {
    pub fn size(&mut self) -> usize {
        self.choose(&self.scale.sizes.clone())
    }

    /// Sizes for `rank` axes, the largest of a few tries that stay within the scale.
    pub fn dims(&mut self, rank: usize) -> Dims {
        let (limit, count) =
            (self.scale.max_elements, |dims: &Dims| dims.iter().product::<usize>());
        let tries = (0..if limit > 10_000 { 12 } else { 2 })
            .map(|_| (0..rank).map(|_| self.size()).collect());
        let best = tries.filter(|dims| count(dims) <= limit).max_by_key(count);
        best.unwrap_or_else(|| Dims::from_elem(self.scale.sizes[0], rank))
    }

    pub fn element(&mut self) -> ElementType {
        self.choose(&self.elements.clone())
    }

    /// A value from the pool, most often a recent one.
    pub fn pick(&mut self, accept: impl Fn(&Value) -> bool) -> Option<Value> {
        let found: Vec<_> = self.pool.iter().rev().filter(|value| accept(value)).collect();
        let reach = [1, 1, 3, 6, usize::MAX][self.rng.usize(..5)].min(found.len());
        (reach > 0).then(|| found[self.rng.usize(..reach)].clone())
    }

    /// A value that `accept` takes, from the pool or else new.
    pub fn find(&mut self, accept: impl Fn(&Value) -> bool) -> Option<Value> {
        let old = self.pick(&accept).filter(|_| !self.one_in(10));
        old.or_else(|| {
            let rank = self.choose(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 4]);
            let shape = Shape::new(self.element(), &self.dims(rank));
            Some(self.input(&shape, Need::Nothing)).filter(accept)
        })
    }

    pub fn any(&mut self) -> Value {
        self.find(|_| true).expect("a new value is accepted")
    }

    /// A value of this shape, made from an earlier one if there is any.
    pub fn operand(&mut self, shape: &Shape, need: Need) -> Value {
        let usable = |value: &Value| need == Need::Nothing || value.range.is_exact();
        let source = match self.rng.usize(..10) {
            0 | 1 => None,
            2..=5 => self.pick(|value| usable(value) && value.shape == *shape),
            6 | 7 => self.pick(|value| usable(value) && value.element() == shape.element()),
            _ => self.pick(|value| value.range.is_exact()),
        };
        let value = match source {
            Some(source) => {
                let resized = self.resize(&source, shape.dims());
                self.convert(&resized, shape.element())
            }
            None if shape.rank() > 0 && self.one_in(3) => {
                let axes = self.subset(shape.rank());
                let dims: Dims = axes.iter().map(|&axis| shape.dims()[axis]).collect();
                let part = self.input(&shape.with_dims(&dims), need);
                self.broadcast(&part, shape.dims(), axes)
            }
            None => self.input(shape, need),
        };
        if need == Need::Small { self.settle(&value) } else { value }
    }

    /// A new parameter or, at times, a constant.
    pub fn input(&mut self, shape: &Shape, need: Need) -> Value {
        let element = shape.element();
        let unusual = need != Need::Small && self.one_in(6);
        let elements = (0..shape.element_count()).map(|_| self.element_bits(element, unusual));
        let literal = Literal::from_bits(shape.clone(), elements.collect::<Vec<_>>());
        let range = Range { finite: !(unusual && element.is_float()), ..Range::SMALL };
        if self.one_in(8) { self.constant(literal, range) } else { self.parameter(literal, range) }
    }

    /// An `unusual` float is at times not finite, and an `unusual` integer has any value.
    fn element_bits(&mut self, element: ElementType, unusual: bool) -> u128 {
        let quarters = |rng: &mut fastrand::Rng, most: i32| {
            u128::from(numeric::from_f64(element, f64::from(rng.i32(-most..=most)) / 4.0))
        };
        match element.class() {
            ElementClass::Pred => self.rng.bool().into(),
            ElementClass::Complex => {
                quarters(&mut self.rng, 8) | quarters(&mut self.rng, 8) << (element.bits() / 2)
            }
            ElementClass::Float if unusual && self.one_in(24) => {
                let special = self.choose(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]);
                numeric::from_f64(element, special).into()
            }
            ElementClass::Float => quarters(&mut self.rng, 16),
            _ if unusual => {
                let (min, max) = numeric::integer_range(element).into_inner();
                let any = self.rng.i128(min..=max);
                numeric::from_integer(element, self.choose(&[min, max, -1, 0, any, any, any]))
                    .into()
            }
            _ => numeric::from_integer(element, self.rng.i128(-3..=9)).into(),
        }
    }

    /// Indices that are mostly below `size`, but now and then out of bounds on either side.
    pub fn indices(&mut self, shape: &Shape, size: usize) -> Value {
        if let Some(computed) = self.pick(|value| value.shape == *shape).filter(|_| self.rng.bool())
        {
            return computed;
        }
        let (min, max) = numeric::integer_range(shape.element()).into_inner();
        let index = |_| {
            let near = self.rng.i128(-1..=size as i128);
            if self.one_in(16) { self.choose(&[min, max]) } else { near }
        };
        let literal = Literal::from_integers(
            shape.clone(),
            &(0..shape.element_count()).map(index).collect::<Vec<_>>(),
        );
        if self.one_in(6) {
            self.constant(literal, Range::SMALL)
        } else {
            self.parameter(literal, Range::SMALL)
        }
    }

    pub fn index_element(&mut self) -> ElementType {
        use ElementType::*;
        self.choose(&[S32, S32, S32, S32, S64, U32, U64, S8, U8, S16])
    }

    /// Brings an exact value within [`Range::SMALL`].
    pub fn settle(&mut self, x: &Value) -> Value {
        assert!(x.range.is_exact(), "only exact values can be settled");
        let mut x = x.clone();
        if x.range.or(Range::SMALL) == Range::SMALL {
            return x;
        } else if x.element().is_complex() {
            let real = self.unary(UnaryOp::Real, &x);
            let real = self.settle(&real);
            return self.convert(&real, x.element());
        }
        if !x.range.finite {
            let (finite, zero) = (self.unary(UnaryOp::IsFinite, &x), self.splat(&x.shape, 0.0));
            x = self.simple(
                OpKind::Select,
                &[&finite, &x, &zero],
                Range { finite: true, ..x.range },
            );
            x.range.finite = true;
        }
        if x.range.grid < Range::SMALL.grid {
            let range = Range::exact(x.range.bound.ceil(), 1.0);
            x = self.simple(OpKind::Unary(UnaryOp::Floor), &[&x], range);
        }
        if x.range.bound > Range::SMALL.bound {
            let bounds = if self.rng.bool() { x.shape.clone() } else { x.shape.with_dims(&[]) };
            let [low, high] = [-4.0, 4.0].map(|bound| self.splat(&bounds, bound));
            x = self.simple(OpKind::Clamp, &[&low, &x, &high], Range::SMALL);
        }
        // Rounding cannot take these values out of the range, which `Range::stored` does not see.
        Value { range: Range::SMALL, ..x }
    }

    /// Only an exact value may become an integer.
    pub fn convert(&mut self, x: &Value, element: ElementType) -> Value {
        let mut x = x.clone();
        if x.element() == element {
            return x;
        } else if x.element().is_complex() && !element.is_complex() {
            x = self.unary(UnaryOp::Real, &x);
        } else if x.element().is_float() && element.is_complex() && !x.range.finite {
            x = self.settle(&x);
        }
        let range = match x.element().class() {
            ElementClass::Float | ElementClass::Complex => x.range,
            _ if x.element().bits() <= 4
                || !element.real_part().is_float()
                || self.one_in(8) && element.is_float() =>
            {
                Range::exact(2_f64.powi(x.element().bits() as i32), 1.0)
            }
            _ => {
                x = self.with_number(BinaryOp::Remainder, &x, 5.0);
                Range::exact(4.0, 1.0)
            }
        };
        self.shaped(OpKind::Convert, &[&x], x.shape.with_element(element), range)
    }
}
