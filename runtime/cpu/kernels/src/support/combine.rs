//! Combiners of a known form, and their arithmetic.

use std::marker::PhantomData;

use ferrule_ir::op::BinaryOp;
use ferrule_ir::{OpKind, Region};
use num_complex::Complex;

use super::half::Half;

/// The op of a region that only applies one to its two parameters, if it is associative and
/// commutative.
pub fn recognise(region: &Region) -> Option<BinaryOp> {
    use BinaryOp::{Add, And, Max, Min, Multiply, Or, Xor};
    let ([op], &[a, b]) = (region.ops.as_slice(), region.parameters.as_slice()) else {
        return None;
    };
    let OpKind::Binary(kind @ (Add | Multiply | Min | Max | And | Or | Xor)) = op.kind else {
        return None;
    };
    let of_parameters = op.operands[..] == [a, b] || op.operands[..] == [b, a];
    (of_parameters && region.results == op.results).then_some(kind)
}

/// A way to combine two elements.
pub trait Combine: 'static {
    type Element: Copy;
    fn combine(total: Self::Element, value: Self::Element) -> Self::Element;
}

/// A way to combine that may be regrouped.
pub trait Monoid: Combine {
    /// The element that changes no other, not even a -0.
    const IDENTITY: Self::Element;
    /// Whether the grouping can change a result.
    const ROUNDS: bool;

    /// A quick test that is true only if combining would give `total` again.
    #[inline(always)]
    fn absorbs(_total: Self::Element, _value: Self::Element) -> bool {
        false
    }
}

pub struct Add<T>(PhantomData<T>);
pub struct Multiply<T>(PhantomData<T>);
pub struct Min<T>(PhantomData<T>);
pub struct Max<T>(PhantomData<T>);
pub struct And<T>(PhantomData<T>);
pub struct Or<T>(PhantomData<T>);
pub struct Xor<T>(PhantomData<T>);

macro_rules! monoid {
    ($op:ident<$type:ty>, $identity:expr, rounds: $rounds:literal, |$a:ident, $b:ident| $body:expr $(, absorbs: $absorbs:expr)?) => {
        impl Combine for $op<$type> {
            type Element = $type;

            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type {
                $body
            }
        }

        impl Monoid for $op<$type> {
            const IDENTITY: $type = $identity;
            const ROUNDS: bool = $rounds;
            $(
                #[inline(always)]
                fn absorbs($a: $type, $b: $type) -> bool {
                    $absorbs
                }
            )?
        }
    };
}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        monoid!(Add<$unsigned>, 0, rounds: false, |a, b| a.wrapping_add(b));
        monoid!(Multiply<$unsigned>, 1, rounds: false, |a, b| a.wrapping_mul(b));
        monoid!(And<$unsigned>, !0, rounds: false, |a, b| a & b);
        monoid!(Or<$unsigned>, 0, rounds: false, |a, b| a | b);
        monoid!(Xor<$unsigned>, 0, rounds: false, |a, b| a ^ b);
        monoid!(Min<$unsigned>, <$unsigned>::MAX, rounds: false, |a, b| a.min(b));
        monoid!(Max<$unsigned>, <$unsigned>::MIN, rounds: false, |a, b| a.max(b));
        monoid!(Min<$signed>, <$signed>::MAX, rounds: false, |a, b| a.min(b));
        monoid!(Max<$signed>, <$signed>::MIN, rounds: false, |a, b| a.max(b));
    )*};
}
integers!(u8, i8; u16, i16; u32, i32; u64, i64;);

// The two ways round of a comparison differ only for zeros of both signs and for NaN. The union of
// their bits is then -0, or a NaN.
macro_rules! floats {
    ($($type:ty),*) => {$(
        monoid!(Add<$type>, -0.0, rounds: true, |a, b| a + b);
        monoid!(Multiply<$type>, 1.0, rounds: true, |a, b| a * b);
        monoid!(Min<$type>, <$type>::INFINITY, rounds: false, |a, b| {
            let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
            let least = <$type>::from_bits(one.to_bits() | other.to_bits());
            if a.is_nan() | b.is_nan() { a + b } else { least }
        }, absorbs: a < b);
        monoid!(Max<$type>, <$type>::NEG_INFINITY, rounds: false, |a, b| {
            let (one, other) = (if a > b { a } else { b }, if b > a { b } else { a });
            let most = <$type>::from_bits(one.to_bits() & other.to_bits());
            if a.is_nan() | b.is_nan() { a + b } else { most }
        }, absorbs: a > b);
        monoid!(Add<Complex<$type>>, Complex::new(-0.0, -0.0), rounds: true, |a, b| a + b);
    )*};
}
floats!(f32, f64);

/// Keeps the newer element.
pub struct Overwrite<T>(PhantomData<T>);

impl<T: Copy + 'static> Combine for Overwrite<T> {
    type Element = T;

    #[inline(always)]
    fn combine(_: T, value: T) -> T {
        value
    }
}

/// Combines 16-bit floats as `f32`, and rounds each time.
pub struct Rounded<H, C>(PhantomData<(H, C)>);

impl<H: Half, C: Combine<Element = f32>> Combine for Rounded<H, C> {
    type Element = H;

    #[inline(always)]
    fn combine(total: H, value: H) -> H {
        H::round(C::combine(total.widen(), value.widen()))
    }
}

/// Combines predicates, for which any byte but 0 is true.
pub struct Logical<C>(PhantomData<C>);

impl<C: Combine<Element = u8>> Combine for Logical<C> {
    type Element = u8;

    #[inline(always)]
    fn combine(total: u8, value: u8) -> u8 {
        C::combine(total.min(1), value.min(1))
    }
}

/// The bitwise op that `op` amounts to on predicates.
pub fn on_predicates(op: BinaryOp) -> BinaryOp {
    match op {
        BinaryOp::Add | BinaryOp::Max => BinaryOp::Or,
        BinaryOp::Multiply | BinaryOp::Min => BinaryOp::And,
        other => other,
    }
}

/// Calls `$make::<M>()` with the monoid `M` of an op on a type of 32 bits or more, if there is one.
macro_rules! wide_monoid {
    ($op:expr, $element:expr, $make:ident) => {{
        use ferrule_ir::ElementType::{C64, C128, F32, F64, S32, S64, U32, U64};
        use ferrule_ir::op::BinaryOp as B;
        use num_complex::Complex;
        use $crate::support::combine::{Add, Max, Min, Multiply, integer_monoid};
        match ($op, $element) {
            (B::Add, F32) => Some($make::<Add<f32>>()),
            (B::Add, F64) => Some($make::<Add<f64>>()),
            (B::Add, C64) => Some($make::<Add<Complex<f32>>>()),
            (B::Add, C128) => Some($make::<Add<Complex<f64>>>()),
            (B::Multiply, F32) => Some($make::<Multiply<f32>>()),
            (B::Multiply, F64) => Some($make::<Multiply<f64>>()),
            (B::Min, F32) => Some($make::<Min<f32>>()),
            (B::Min, F64) => Some($make::<Min<f64>>()),
            (B::Max, F32) => Some($make::<Max<f32>>()),
            (B::Max, F64) => Some($make::<Max<f64>>()),
            (op, element @ (S32 | U32)) => integer_monoid!(op, element == S32, i32, u32, $make),
            (op, element @ (S64 | U64)) => integer_monoid!(op, element == S64, i64, u64, $make),
            _ => None,
        }
    }};
}
pub(crate) use wide_monoid;

/// As [`wide_monoid`], for the integers of one width.
macro_rules! integer_monoid {
    ($op:expr, $is_signed:expr, $signed:ty, $unsigned:ty, $make:ident) => {{
        use ferrule_ir::op::BinaryOp as B;
        use $crate::support::combine::{Add, And, Max, Min, Multiply, Or, Xor};
        match $op {
            B::Add => Some($make::<Add<$unsigned>>()),
            B::Multiply => Some($make::<Multiply<$unsigned>>()),
            B::And => Some($make::<And<$unsigned>>()),
            B::Or => Some($make::<Or<$unsigned>>()),
            B::Xor => Some($make::<Xor<$unsigned>>()),
            B::Min if $is_signed => Some($make::<Min<$signed>>()),
            B::Max if $is_signed => Some($make::<Max<$signed>>()),
            B::Min => Some($make::<Min<$unsigned>>()),
            B::Max => Some($make::<Max<$unsigned>>()),
            _ => None,
        }
    }};
}
pub(crate) use integer_monoid;
