//! Elements as numbers wide enough for every type.

use std::cmp::Ordering;

use ferrule_ir::{ElementClass, ElementType, numeric};

/// An element's bytes, read as a little-endian number.
pub type Bits = u128;

pub type Complex = num_complex::Complex<f64>;

/// The exact value of an element, or a result that is still to be rounded or wrapped.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// An integer, or a predicate as 0 or 1.
    Integer(i128),
    Real(f64),
    Complex(Complex),
}

impl Number {
    pub fn decode(element: ElementType, bits: Bits) -> Self {
        let real = |bits: Bits| numeric::to_f64(element, bits as u64);
        match element.class() {
            ElementClass::Float => Self::Real(real(bits)),
            ElementClass::Complex => {
                Self::Complex(Complex::new(real(bits), real(bits >> (element.bits() / 2))))
            }
            _ => Self::Integer(numeric::to_integer(element, bits as u64)),
        }
    }

    /// Converts to any type. Only a complex type keeps an imaginary part.
    pub fn encode(self, element: ElementType) -> Bits {
        let real = |value| Bits::from(numeric::from_f64(element, value));
        match self {
            Self::Integer(value) => numeric::from_integer(element, value).into(),
            Self::Complex(z) if element.is_complex() => {
                real(z.re) | real(z.im) << (element.bits() / 2)
            }
            _ => real(self.real()),
        }
    }

    pub fn integer(self) -> i128 {
        match self {
            Self::Integer(value) => value,
            _ => self.real() as i128,
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
            Self::Complex(z) => z.re,
        }
    }

    pub fn complex(self) -> Complex {
        match self {
            Self::Complex(z) => z,
            _ => self.real().into(),
        }
    }

    pub fn conj(self) -> Self {
        match self {
            Self::Complex(z) => Self::Complex(z.conj()),
            _ => self,
        }
    }

    /// The same value in the wider of its own kind and the other's.
    pub fn promoted_like(self, other: Self) -> Self {
        match (self, other) {
            (_, Self::Complex(_)) => Self::Complex(self.complex()),
            (Self::Integer(_), Self::Real(_)) => Self::Real(self.real()),
            _ => self,
        }
    }

    /// Complex numbers are ordered by real part, then by imaginary part.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        if let (Self::Integer(a), Self::Integer(b)) = (self, other) {
            return Some(a.cmp(&b));
        }
        let (a, b) = (self.complex(), other.complex());
        (a.re, a.im).partial_cmp(&(b.re, b.im))
    }

    pub fn max(self, other: Self) -> Self {
        self.extreme(other, Ordering::Greater)
    }

    pub fn min(self, other: Self) -> Self {
        self.extreme(other, Ordering::Less)
    }

    /// NaN wins, and -0 is below +0.
    fn extreme(self, other: Self, wanted: Ordering) -> Self {
        let wins = match (self, other, self.compare(other)) {
            (_, _, None) => self.complex().is_nan(),
            (Self::Real(a), Self::Real(b), _) => a.total_cmp(&b) == wanted,
            (_, _, Some(order)) => order != wanted.reverse(),
        };
        if wins { self } else { other }
    }
}
