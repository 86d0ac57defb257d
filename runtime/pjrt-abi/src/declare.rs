//! The macros that declare C structs, and what they record about each.

/// A struct that begins with `struct_size` and `extension_start`.
///
/// # Safety
/// It must do so, and be valid when all zero.
pub unsafe trait Versioned: Copy {
    /// The end of its last field, which is what `struct_size` counts.
    const SIZE: usize;

    /// One with its size set, and all else zero.
    fn new() -> Self {
        // SAFETY: the implementer's promise.
        unsafe {
            let mut value = std::mem::zeroed::<Self>();
            (&raw mut value).cast::<usize>().write(Self::SIZE);
            value
        }
    }
}

/// Where a struct's fields are.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The struct's name here.
    pub name: &'static str,
    /// The name, offset and size of each field.
    pub fields: &'static [(&'static str, usize, usize)],
}

impl Declaration {
    pub(crate) const fn end(&self) -> usize {
        let (_, offset, size) = self.fields[self.fields.len() - 1];
        offset + size
    }
}

/// Declares C structs, and lists them in `DECLARATIONS`. Those under `versioned` get the two leading
/// fields.
macro_rules! structs {
    (
        $(versioned { $($versioned:ident { $($own:tt)* })* })?
        $(plain { $($plain:ident { $($all:tt)* })* })?
    ) => {
        $($(
            structs!(@one $versioned {
                struct_size: usize, extension_start: *mut $crate::ExtensionBase, $($own)*
            });

            // SAFETY: the two fields come first, and the rest are numbers, flags, raw pointers and
            // optional functions.
            unsafe impl $crate::Versioned for $versioned {
                const SIZE: usize = Self::DECLARATION.end();
            }
        )*)?
        $($(structs!(@one $plain { $($all)* });)*)?

        pub(crate) const DECLARATIONS: &[$crate::Declaration] =
            &[$($($versioned::DECLARATION,)*)? $($($plain::DECLARATION,)*)?];
    };
    (@one $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[allow(missing_docs)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub(crate) const DECLARATION: $crate::Declaration = $crate::Declaration {
                name: stringify!($name),
                fields: &[$(
                    (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
                )*],
            };
        }
    };
}

/// Declares types that only their maker can look into.
macro_rules! opaque {
    ($($name:ident),* $(,)?) => {$(
        #[repr(C)]
        #[allow(missing_docs)]
        pub struct $name([u8; 0]);
    )*};
}

/// Declares a C enum as a number, since the other side may know more values.
macro_rules! enumeration {
    ($(#[$doc:meta])* $name:ident { $($value:ident = $number:literal),* $(,)? }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub u32);

        #[allow(missing_docs)]
        impl $name {
            $(pub const $value: Self = Self($number);)*
        }
    };
}
