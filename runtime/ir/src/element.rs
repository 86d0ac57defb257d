//! The types of a tensor's elements.

use std::fmt;

/// The family of an [`ElementType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementClass {
    /// True or false.
    Pred,
    /// Two's-complement integers.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Floating-point numbers.
    Float,
    /// Pairs of floats, the real part first.
    Complex,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $class:ident $bits:literal,)*) => {
        /// The type of a tensor's elements.
        ///
        /// In memory, a type narrower than a byte takes the low bits of a whole byte, as in
        /// ml_dtypes: readers ignore the other bits and writers clear them. Any byte but 0 reads
        /// as true, and true is written as 1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("StableHLO's `", $name, "`.")] $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in StableHLO's text.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The family.
            #[doc(hidden)]
            pub const fn class(self) -> ElementClass {
                match self { $(Self::$variant => ElementClass::$class,)* }
            }

            /// The number of bits that carry the value.
            pub const fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

element_types! {
    Pred "i1" Pred 1,
    S2 "i2" Signed 2,
    S4 "i4" Signed 4,
    S8 "i8" Signed 8,
    S16 "i16" Signed 16,
    S32 "i32" Signed 32,
    S64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
}

impl ElementType {
    /// The bytes that one element takes in memory.
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), ElementClass::Signed | ElementClass::Unsigned)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.class(), ElementClass::Float)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self.class(), ElementClass::Complex)
    }

    /// The type of each part of a complex number; any other type is its own.
    pub const fn real_part(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
