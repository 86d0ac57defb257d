//! The integers and floats of a byte or less that Rust has no type for.

use ferrule_ir::ElementType;
use ferrule_ir::numeric::{from_f64, to_f64};

use crate::Element;
use crate::element::sealed::Sealed;

macro_rules! narrow {
    ($($name:ident)*) => {$(
        #[doc = concat!("The bits of an [`ElementType::", stringify!($name), "`].")]
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(transparent)]
        pub struct $name(pub u8);

        impl $name {
            /// Converts as StableHLO's `convert` does.
            pub fn from_f64(value: f64) -> Self {
                Self(from_f64(Self::TYPE, value) as u8)
            }

            /// The exact value.
            pub fn to_f64(self) -> f64 {
                to_f64(Self::TYPE, self.0.into())
            }
        }

        impl Sealed for $name {}
        impl Element for $name {
            const TYPE: ElementType = ElementType::$name;
        }
    )*};
}

narrow!(
    S2 S4 U2 U4 F4E2M1FN F6E2M3FN F6E3M2FN F8E3M4 F8E4M3 F8E4M3B11FNUZ F8E4M3FN F8E4M3FNUZ F8E5M2
    F8E5M2FNUZ F8E8M0FNU
);
