//! Conversions to and from [`ndarray`]'s arrays.
//!
//! ```
//! use ferrule::array::{self, ndarray::arr2};
//!
//! let client = ferrule::get_cpu_client(&Default::default())?;
//! let matrix = arr2(&[[1, 2, 3], [4, 5, 6]]);
//! let buffer = client.buffer_from_host(array::from_view(matrix.t()), None, Default::default())?;
//! assert_eq!(array::view::<i32>(&buffer.to_host()?)?, matrix.t().into_dyn());
//! # Ok::<(), ferrule::Error>(())
//! ```

pub use ndarray;
use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, Dimension};

use crate::{Buffer, Element, Error, HostArray, HostBuffer, Result, Shape};

/// The shape, address and byte strides of a view.
fn parts<T: Element, D: Dimension>(view: &ArrayView<'_, T, D>) -> (Shape, *const u8, Vec<isize>) {
    let strides = view.strides().iter().map(|stride| stride.wrapping_mul(size_of::<T>() as isize));
    (Shape::new(T::TYPE, view.shape()), view.as_ptr().cast(), strides.collect())
}

/// Borrows a view with any strides. A buffer made from it is a copy.
pub fn from_view<T: Element, D: Dimension>(view: ArrayView<'_, T, D>) -> HostArray<'_> {
    let (shape, data, strides) = parts(&view);
    // SAFETY: the result borrows the elements for as long as the view did.
    unsafe { HostArray::from_raw_parts(shape, data, Some(&strides), None) }
}

/// Takes an array. A buffer made from it can share its memory, if that is in standard layout.
pub fn from_array<T: Element, D: Dimension + 'static>(array: Array<T, D>) -> HostArray<'static> {
    let (shape, data, strides) = parts(&array.view());
    // SAFETY: moving an array leaves its elements in place, and nothing else can reach them.
    unsafe { HostArray::from_raw_parts(shape, data, Some(&strides), Some(Box::new(array))) }
}

/// Views the elements in place, if they are of this type.
pub fn view<T: Element>(buffer: &HostBuffer) -> Result<ArrayViewD<'_, T>> {
    let shape = buffer.shape();
    ArrayView::from_shape(shape.dims(), buffer.as_slice()?)
        .map_err(|why| Error::out_of_range(format!("ndarray cannot view {shape}: {why}")))
}

/// Waits for a buffer's elements and copies them, if they are of this type.
pub fn to_array<T: Element>(buffer: &Buffer) -> Result<ArrayD<T>> {
    Ok(view(&buffer.to_host()?)?.to_owned())
}
