//! The four element types under one name, and the loops over vectors of them.
//!
//! Magnitudes and other single real numbers are always `f64`.

use bytemuck::Pod;
use faer::traits::ComplexField;
use faer::{c32, c64};

pub trait Scalar: ComplexField + Pod + Send + Sync {
    /// The type of a real or an imaginary part.
    type Part: Scalar;
    /// The complex type of the same precision.
    type Complex: Scalar;
    /// The same kind of number in double precision.
    type Wide: Scalar;
    const ZERO: Self;
    const ONE: Self;
    const EPSILON: f64;
    /// The smallest normal number.
    const TINY: f64;

    /// A real type ignores `im`.
    fn from_parts(re: f64, im: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conjugate(self) -> Self;

    #[inline(always)]
    fn from_real(re: f64) -> Self {
        Self::from_parts(re, 0.0)
    }

    #[inline(always)]
    fn cast<U: Scalar>(self) -> U {
        U::from_parts(self.re(), self.im())
    }

    #[inline(always)]
    fn times(self, factor: f64) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// `|re| + |im|`, by which LAPACK chooses pivots.
    #[inline(always)]
    fn size(self) -> f64 {
        if Self::IS_REAL { self.re().abs() } else { self.re().abs() + self.im().abs() }
    }

    #[inline(always)]
    fn squared(self) -> f64 {
        let re = self.re() * self.re();
        if Self::IS_REAL { re } else { re + self.im() * self.im() }
    }

    /// A quotient whose divisor's square may overflow.
    #[inline(always)]
    fn over(self, divisor: Self) -> Self {
        if Self::IS_REAL {
            return Self::from_real(self.re() / divisor.re());
        }
        let scale = divisor.re().abs().max(divisor.im().abs());
        let unit = divisor.cast::<c64>().unscale(scale);
        (self.cast::<c64>() * unit.conj().unscale(unit.norm_sqr())).unscale(scale).cast()
    }
}

macro_rules! scalars {
    ($($real:ident $complex:ident),*) => {$(
        impl Scalar for $real {
            type Part = $real;
            type Complex = $complex;
            type Wide = f64;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const EPSILON: f64 = $real::EPSILON as f64;
            const TINY: f64 = $real::MIN_POSITIVE as f64;

            #[inline(always)]
            fn from_parts(re: f64, _: f64) -> Self {
                re as $real
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                0.0
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }
        }

        impl Scalar for $complex {
            type Part = $real;
            type Complex = $complex;
            type Wide = c64;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const EPSILON: f64 = $real::EPSILON as f64;
            const TINY: f64 = $real::MIN_POSITIVE as f64;

            #[inline(always)]
            fn from_parts(re: f64, im: f64) -> Self {
                Self::new(re as $real, im as $real)
            }

            #[inline(always)]
            fn re(self) -> f64 {
                self.re.into()
            }

            #[inline(always)]
            fn im(self) -> f64 {
                self.im.into()
            }

            #[inline(always)]
            fn conjugate(self) -> Self {
                Self::new(self.re, -self.im)
            }
        }
    )*};
}
scalars!(f32 c32, f64 c64);

/// The Euclidean norm, even where the squares overflow or vanish.
#[inline]
pub fn norm<T: Scalar>(x: &[T]) -> f64 {
    let (blocks, rest) = x.as_chunks::<4>();
    let mut lanes = [0.0; 4];
    for block in blocks {
        (0..4).for_each(|lane| lanes[lane] += block[lane].squared());
    }
    let sum = rest.iter().fold(lanes.iter().sum(), |sum: f64, each| sum + each.squared());
    if (1e-280..1e280).contains(&sum) {
        return sum.sqrt();
    }
    let factor = if sum < 1.0 { 2f64.powi(600) } else { 2f64.powi(-600) };
    x.iter().map(|each| each.cast::<T::Wide>().times(factor).squared()).sum::<f64>().sqrt() / factor
}

/// `y -= factor * x`.
#[inline(always)]
pub fn subtract<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y -= factor * x);
}

/// `x /= divisor`, by its reciprocal unless that would overflow.
#[inline]
pub fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    if divisor.size() >= 2.0 * T::TINY {
        let reciprocal = T::ONE.over(divisor);
        x.iter_mut().for_each(|each| *each *= reciprocal);
    } else {
        x.iter_mut().for_each(|each| *each = each.over(divisor));
    }
}

/// The first position of the largest value. A NaN is never larger.
#[inline]
pub fn position_of_largest(values: impl Iterator<Item = f64>) -> usize {
    let mut best = (0, f64::NEG_INFINITY);
    for (position, value) in values.enumerate() {
        if value > best.1 {
            best = (position, value);
        }
    }
    best.0
}
