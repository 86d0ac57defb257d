//! What is known of a tensor of floats before it is computed.

use ferrule_ir::ElementType;
use ferrule_ir::numeric::{FloatFormat, Specials};

/// Facts about every element, on every back end. The size of a complex number is the sum of its
/// parts' sizes. Nothing is known of the sign of a zero or of a NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// No finite element is larger.
    pub bound: f64,
    /// A power of two of which every finite element is a multiple, or 0.
    pub grid: f64,
    /// How far two right answers may be apart. Infinite if the value must not be looked at.
    pub error: f64,
    /// Whether there is no NaN or infinity.
    pub finite: bool,
}

impl Range {
    /// That of inputs and of loop state. It also stands for integers, which are always exact.
    pub const SMALL: Self = Self::exact(4.0, 0.25);

    pub const fn exact(bound: f64, grid: f64) -> Self {
        Self { bound, grid, error: 0.0, finite: true }
    }

    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    /// Whether a comparison within `error` would still catch a wrong answer.
    pub fn is_sharp(self) -> bool {
        self.error <= self.bound / 32.0 && self.bound < 1e30
    }

    /// Elements from either.
    pub fn or(self, other: Self) -> Self {
        Self {
            bound: self.bound.max(other.bound),
            grid: self.grid.min(other.grid),
            error: self.error.max(other.error),
            finite: self.finite && other.finite,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { bound: self.bound + other.bound, error: self.error + other.error, ..self.or(other) }
    }

    pub fn times(self, other: Self) -> Self {
        Self {
            bound: self.bound * other.bound,
            grid: self.grid * other.grid,
            error: self.error * other.bound + other.error * self.bound,
            finite: self.finite && other.finite,
        }
    }

    /// A sum of `count` elements, in any order, in the type that `element` accumulates in.
    pub fn summed(self, count: usize, element: ElementType) -> Self {
        let count = count.max(1) as f64;
        let wide = if element.real_part() == ElementType::F64 {
            ElementType::F64
        } else {
            ElementType::F32
        };
        Self { bound: self.bound * count, error: self.error * count, ..self }
            .maybe_rounded(count, wide)
    }

    /// After up to `steps` roundings that a back end may or may not make.
    pub fn maybe_rounded(self, steps: f64, element: ElementType) -> Self {
        if self.fits(element) { self } else { self.approximated(steps, element) }
    }

    /// After a computation that is good to `ulps` at the size of the bound.
    pub fn approximated(self, ulps: f64, element: ElementType) -> Self {
        let slack = ulps * self.bound * epsilon(element);
        Self { bound: self.bound + slack, grid: 0.0, error: self.error + slack, ..self }
    }

    /// After the one rounding with which every op ends.
    pub fn stored(mut self, element: ElementType) -> Self {
        let Some(format) = FloatFormat::of(element.real_part()) else { return Self::SMALL };
        let (tiny, max) = (format.decode(1), format.decode(format.max_finite()));
        if !self.fits(element) {
            let slack = self.bound * epsilon(element) + tiny;
            self.error += if self.is_exact() { 0.0 } else { slack };
            self.bound += slack;
            self.finite &= self.bound <= max;
        }
        if format.specials == Specials::None && !self.finite {
            (self.bound, self.grid) = (max, tiny);
        }
        if !self.finite && !self.is_exact() || self.error.is_nan() {
            self.error = f64::INFINITY;
        }
        self
    }

    /// Whether `element` holds every finite element exactly.
    fn fits(self, element: ElementType) -> bool {
        FloatFormat::of(element.real_part()).is_none_or(|format| {
            self.is_exact()
                && self.grid >= format.decode(1)
                && self.bound <= 2.0 * self.grid / epsilon(element)
                && self.bound <= format.decode(format.max_finite())
        })
    }
}

/// The spacing of a float type at 1.
pub fn epsilon(element: ElementType) -> f64 {
    FloatFormat::of(element.real_part())
        .map_or(0.0, |format| 0.5_f64.powi(format.mantissa_bits as i32))
}
