//! A tensor's element as one or two scalars.

use ferrule_ir::ElementType;

use super::{Body, Lane, Scalar, ScalarId, storage};

/// One element of a tensor.
///
/// A predicate is a `Bool`. An integer of up to 32 bits is an `I32`, extended with its sign if it
/// has one. A narrow float is an `F32` that holds one of its values.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Element {
    /// Any type that is not complex.
    Real(ScalarId),
    /// The real part, then the imaginary part.
    Complex(ScalarId, ScalarId),
}

impl Element {
    /// Takes as many scalars as an `element` has parts.
    pub fn from_parts(element: ElementType, mut part: impl FnMut(usize) -> ScalarId) -> Self {
        if element.is_complex() { Self::Complex(part(0), part(1)) } else { Self::Real(part(0)) }
    }

    /// The one or two scalars.
    pub fn parts(self) -> impl Iterator<Item = ScalarId> {
        match self {
            Self::Real(x) => [x, x].into_iter().take(1),
            Self::Complex(re, im) => [re, im].into_iter().take(2),
        }
    }

    /// The only scalar, or the real part.
    pub fn real(self) -> ScalarId {
        let (Self::Real(x) | Self::Complex(x, _)) = self;
        x
    }

    /// The same element with each part replaced.
    pub fn map(self, mut replace: impl FnMut(ScalarId) -> ScalarId) -> Self {
        match self {
            Self::Real(x) => Self::Real(replace(x)),
            Self::Complex(re, im) => Self::Complex(replace(re), replace(im)),
        }
    }
}

/// The type in which one part of an element is loaded and stored. Types of one or two bytes are
/// zero-extended in an `I32`, whose low bytes a store keeps.
pub fn storage_lane(element: ElementType) -> Lane {
    match element.real_part() {
        ElementType::F32 => Lane::F32,
        ElementType::F64 => Lane::F64,
        ElementType::S64 | ElementType::U64 => Lane::I64,
        _ => Lane::I32,
    }
}

/// The type in which one part of an element is computed.
pub fn value_lane(element: ElementType) -> Lane {
    match storage_lane(element) {
        _ if element == ElementType::Pred => Lane::Bool,
        Lane::I32 if element.is_float() => Lane::F32,
        lane => lane,
    }
}

impl Body {
    /// The value of an element that was loaded as [`storage_lane`] says.
    pub fn decode(&mut self, element: ElementType, raw: Element) -> Element {
        self.with_terms(|terms| raw.map(|part| storage::decode(element, terms.get(part)).id()))
    }

    /// What to store for a value, zero-extended. A value straight from [`decode`](Self::decode)
    /// costs nothing and keeps its bits, but for those that its type ignores.
    pub fn encode(&mut self, element: ElementType, value: Element) -> Element {
        self.with_terms(|terms| value.map(|part| storage::encode(element, terms.get(part)).id()))
    }

    /// The value of the element that these bytes store.
    pub fn constant(&mut self, element: ElementType, bytes: &[u8]) -> Element {
        let size = element.real_part().size();
        let raw = Element::from_parts(element, |part| {
            let mut word = [0; 8];
            word[..size].copy_from_slice(&bytes[part * size..][..size]);
            self.push(Scalar::Constant(u64::from_le_bytes(word)), storage_lane(element))
        });
        self.decode(element, raw)
    }
}
