//! Real and complex arithmetic under one name.

use num_complex::Complex;

pub trait Number: Copy + Send + Sync + 'static {
    const ZERO: Self;
    const ONE: Self;
    const NAN: Self;
    fn conj(self) -> Self;
    fn plus(self, other: Self) -> Self;
    /// `self - a * b`, in one instruction if `FUSED`.
    fn less<const FUSED: bool>(self, a: Self, b: Self) -> Self;
    fn over(self, divisor: Self) -> Self;
    /// The square root of the real part, or NaN unless that is positive.
    fn root(self) -> Self;
    fn is_nan(self) -> bool;

    #[inline(always)]
    fn conj_if(self, conjugate: bool) -> Self {
        if conjugate { self.conj() } else { self }
    }
}

macro_rules! numbers {
    ($($real:ty),*) => {$(
        impl Number for $real {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const NAN: Self = <$real>::NAN;

            #[inline(always)]
            fn conj(self) -> Self {
                self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn less<const FUSED: bool>(self, a: Self, b: Self) -> Self {
                if FUSED { (-a).mul_add(b, self) } else { self - a * b }
            }

            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }

            #[inline(always)]
            fn root(self) -> Self {
                if self > 0.0 { self } else { <$real>::NAN }.sqrt()
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$real>::is_nan(self)
            }
        }

        impl Number for Complex<$real> {
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const NAN: Self = Self::new(<$real>::NAN, <$real>::NAN);

            #[inline(always)]
            fn conj(self) -> Self {
                Self::new(self.re, -self.im)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn less<const FUSED: bool>(self, a: Self, b: Self) -> Self {
                Self::new(
                    self.re.less::<FUSED>(a.re, b.re).less::<FUSED>(a.im, -b.im),
                    self.im.less::<FUSED>(a.re, b.im).less::<FUSED>(a.im, b.re),
                )
            }

            /// Scales the divisor first, so that its square cannot overflow.
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                let unit = divisor.unscale(scale);
                (self * Number::conj(unit).unscale(unit.norm_sqr())).unscale(scale)
            }

            #[inline(always)]
            fn root(self) -> Self {
                Self::new(self.re.root(), 0.0)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.re.is_nan()
            }
        }
    )*};
}
numbers!(f32, f64);

/// As `vectorized`, with the constant `$fused` saying whether there is a fused multiply-add.
macro_rules! with_fma {
    ($isa:expr, $fused:ident => $work:expr) => {
        match $isa {
            ferrule_cpu_base::Isa::Portable => {
                const $fused: bool = cfg!(target_arch = "aarch64");
                $work
            }
            isa => {
                const $fused: bool = true;
                $crate::support::vector::with_isa_beyond_portable(
                    isa,
                    #[inline(always)]
                    move || $work,
                )
            }
        }
    };
}
pub(super) use with_fma;
