//! Machine floats.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::float::Float;

/// An f32 or an f64 in code that is compiled for a machine with a fused multiply-add, or without.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Native<T, const FUSED: bool>(pub T);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: $trait<Output = T>, const FUSED: bool> $trait for Native<T, FUSED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Neg<Output = T>, const FUSED: bool> Neg for Native<T, FUSED> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

macro_rules! inlined {
    ($($item:item)*) => { $(#[inline(always)] $item)* };
}

macro_rules! float {
    ($float:ident $bits:ident) => {
        impl<const FUSED: bool> Float for Native<$float, FUSED> {
            type Mask = bool;

            inlined! {
                fn is_double(self) -> bool { size_of::<$float>() == 8 }
                fn splat(self, number: f64) -> Self { Self(number as $float) }
                fn pattern(self, bits: i64) -> Self { Self($float::from_bits(bits as $bits)) }

                fn mul_add(self, factor: Self, addend: Self) -> Self {
                    if FUSED {
                        Self(self.0.mul_add(factor.0, addend.0))
                    } else {
                        self * factor + addend
                    }
                }
                fn wide_mul_add(self, factor: Self, addend: Self) -> Self {
                    if FUSED {
                        self.mul_add(factor, addend)
                    } else {
                        self.splat(f64::from(self.0) * f64::from(factor.0) + f64::from(addend.0))
                    }
                }
                fn sqrt(self) -> Self { Self(self.0.sqrt()) }
                fn abs(self) -> Self { Self(self.0.abs()) }
                fn at_most(self, limit: f64) -> Self {
                    Self::select(self.splat(limit).lt(self), self.splat(limit), self)
                }
                fn at_least(self, limit: f64) -> Self {
                    Self::select(self.lt(self.splat(limit)), self.splat(limit), self)
                }

                fn lt(self, other: Self) -> bool { self.0 < other.0 }
                fn eq(self, other: Self) -> bool { self.0 == other.0 }
                fn select(mask: bool, yes: Self, no: Self) -> Self {
                    Self(std::hint::select_unpredictable(mask, yes.0, no.0))
                }

                fn and(self, other: Self) -> Self {
                    Self($float::from_bits(self.0.to_bits() & other.0.to_bits()))
                }
                fn or(self, other: Self) -> Self {
                    Self($float::from_bits(self.0.to_bits() | other.0.to_bits()))
                }
                fn xor(self, other: Self) -> Self {
                    Self($float::from_bits(self.0.to_bits() ^ other.0.to_bits()))
                }
                fn add_bits(self, other: Self) -> Self {
                    Self($float::from_bits(self.0.to_bits().wrapping_add(other.0.to_bits())))
                }
                fn sub_bits(self, other: Self) -> Self {
                    Self($float::from_bits(self.0.to_bits().wrapping_sub(other.0.to_bits())))
                }
                fn shift_left(self, count: u32) -> Self {
                    Self($float::from_bits(self.0.to_bits() << count))
                }
                fn shift_right(self, count: u32) -> Self {
                    Self($float::from_bits(self.0.to_bits() >> count))
                }
            }
        }
    };
}

float!(f32 u32);
float!(f64 u64);
