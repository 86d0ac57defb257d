//! Rust's types for elements, and tensors as slices of them.

use ferrule_ir::{ElementType, Shape};
use half::{bf16, f16};
use num_complex::Complex;

use crate::{Buffer, Client, Error, HostArray, HostBuffer, HostBufferSemantics, Result};

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is laid out as one of the element types. See also [`narrow`](crate::narrow).
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty: $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}

elements!(
    bool: Pred, i8: S8, i16: S16, i32: S32, i64: S64, u8: U8, u16: U16, u32: U32, u64: U64,
    f16: F16, bf16: BF16, f32: F32, f64: F64, Complex<f32>: C64, Complex<f64>: C128
);

fn shape_of<T: Element>(elements: &[T], dims: &[usize]) -> Result<Shape> {
    let shape = Shape::new(T::TYPE, dims);
    if shape.element_count() != elements.len() || !shape.is_static() {
        return Err(Error::invalid_argument(format!(
            "{shape} has {} elements, but {} were given",
            shape.element_count(),
            elements.len()
        )));
    }
    Ok(shape)
}

impl<'a> HostArray<'a> {
    /// Borrows elements in row-major order.
    pub fn from_slice<T: Element>(elements: &'a [T], dims: &[usize]) -> Result<Self> {
        let shape = shape_of(elements, dims)?;
        // SAFETY: the slice holds every element, and is borrowed for `'a`.
        Ok(unsafe { Self::from_raw_parts(shape, elements.as_ptr().cast(), None, None) })
    }

    /// Takes elements in row-major order, so that a buffer can share them.
    pub fn from_vec<T: Element>(elements: Vec<T>, dims: &[usize]) -> Result<Self> {
        let (shape, data) = (shape_of(&elements, dims)?, elements.as_ptr().cast());
        // SAFETY: moving a vector leaves its elements in place, and nothing else can reach them.
        Ok(unsafe { Self::from_raw_parts(shape, data, None, Some(Box::new(elements))) })
    }
}

impl Client {
    /// Copies elements in row-major order to the first device.
    pub fn buffer_from_slice<T: Element>(&self, elements: &[T], dims: &[usize]) -> Result<Buffer> {
        let array = HostArray::from_slice(elements, dims)?;
        self.buffer_from_host(array, None, HostBufferSemantics::ImmutableOnlyDuringCall)
    }
}

impl Buffer {
    /// Waits for the elements and copies them, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.to_host()?.as_slice()?.to_vec())
    }
}

impl HostBuffer {
    /// The elements in row-major order, if they are of this type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let (shape, bytes) = (self.shape(), self.bytes());
        if shape.element() != T::TYPE {
            return Err(Error::invalid_argument(format!("{shape} cannot be read as {}", T::TYPE)));
        }
        if T::TYPE == ElementType::Pred && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::invalid_argument(format!(
                "{shape} has bytes other than 0 and 1, which a bool cannot hold; read its bytes"
            )));
        }
        // SAFETY: the bytes are aligned elements of this type, and all are valid values of it.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), shape.element_count()) })
    }
}
