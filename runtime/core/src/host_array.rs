//! Arrays in the user's memory, on their way to a device.

use std::marker::PhantomData;
use std::ptr;

use ferrule_ir::Shape;
use smallvec::SmallVec;

use crate::{Error, Result};

/// How long an upload may use its source. A source that is only borrowed is always copied at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostBufferSemantics {
    /// The source is copied before the call returns.
    ImmutableOnlyDuringCall,
    /// The source is copied in the background, and is free once the buffer is ready.
    ImmutableUntilTransferCompletes,
    /// The source is shared for the buffer's life, where its layout and the device allow, and is
    /// otherwise copied at once. It is never written: donating the buffer makes a copy.
    #[default]
    ZeroCopy,
}

type Strides = SmallVec<[isize; 4]>;

/// A strided array in host memory, borrowed or with an owner that keeps it there.
pub struct HostArray<'a> {
    shape: Shape,
    data: *const u8,
    /// In bytes. `None` means dense and row-major.
    strides: Option<Strides>,
    owner: Option<Box<dyn Send + Sync>>,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the memory is only read, and the owner may go to any thread.
unsafe impl Send for HostArray<'_> {}
// SAFETY: as above.
unsafe impl Sync for HostArray<'_> {}

impl<'a> HostArray<'a> {
    /// Borrows the elements of a dense, row-major array.
    pub fn from_bytes(shape: Shape, bytes: &'a [u8]) -> Result<Self> {
        if bytes.len() != shape.byte_size() {
            return Err(Error::invalid_argument(format!(
                "{shape} takes {} bytes, but {} were given",
                shape.byte_size(),
                bytes.len()
            )));
        }
        // SAFETY: the slice holds every element, and is borrowed for `'a`.
        Ok(unsafe { Self::from_raw_parts(shape, bytes.as_ptr(), None, None) })
    }

    /// An array whose first element is at `data`. Strides are in bytes; none means row-major.
    ///
    /// # Safety
    /// Every element must be readable from any thread until the owner is dropped or, if there is
    /// none, for `'a`. Nothing may write to them while a buffer's [`HostBufferSemantics`] forbid it.
    ///
    /// # Panics
    /// If there are strides, but not one for each axis.
    pub unsafe fn from_raw_parts(
        shape: Shape,
        data: *const u8,
        byte_strides: Option<&[isize]>,
        owner: Option<Box<dyn Send + Sync>>,
    ) -> Self {
        assert!(byte_strides.is_none_or(|strides| strides.len() == shape.rank()));
        let is_dense = |strides: &[isize]| {
            let mut expected = shape.element().size();
            shape.dims().iter().zip(strides).rev().all(|(&size, &stride)| {
                let fits = size == 1 || usize::try_from(stride) == Ok(expected);
                expected = expected.saturating_mul(size);
                fits
            })
        };
        let strides =
            byte_strides.filter(|strides| shape.element_count() > 0 && !is_dense(strides));
        Self { strides: strides.map(Strides::from_slice), shape, data, owner, borrow: PhantomData }
    }

    /// The array's type.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The address of the elements, if they are dense, row-major and aligned, as kernels need.
    #[doc(hidden)]
    pub fn dense_address(&self) -> Option<*const u8> {
        let alignment = self.shape.element().real_part().size();
        let aligned = !self.data.is_null() && self.data.addr().is_multiple_of(alignment);
        (aligned && self.strides.is_none()).then_some(self.data)
    }

    /// The same array free of its borrow, or itself as the error if it has no owner.
    #[doc(hidden)]
    pub fn into_owned(self) -> Result<HostArray<'static>, Self> {
        if self.owner.is_none() {
            return Err(self);
        }
        let Self { shape, data, strides, owner, .. } = self;
        Ok(HostArray { shape, data, strides, owner, borrow: PhantomData })
    }

    /// Writes the elements in row-major order.
    ///
    /// # Safety
    /// `target` must have room for them all, and overlap none.
    #[doc(hidden)]
    pub unsafe fn copy_to(&self, target: *mut u8) {
        let Some(strides) = &self.strides else {
            if self.shape.byte_size() > 0 {
                // SAFETY: the source is dense, and the caller vouches for the target.
                unsafe { ptr::copy_nonoverlapping(self.data, target, self.shape.byte_size()) };
            }
            return;
        };
        // From the inside out: a contiguous run is one wide element, and axes that continue each
        // other are one axis.
        let mut width = self.shape.element().size();
        let mut axes = Vec::<Axis>::new();
        let mut to = width;
        for (&size, &from) in self.shape.dims().iter().zip(strides).rev() {
            match axes.last_mut() {
                _ if size == 1 => {}
                None if from == width as isize => width *= size,
                Some(inner) if from == inner.from.wrapping_mul(inner.size as isize) => {
                    inner.size *= size;
                }
                _ => axes.push(Axis { size, from, to }),
            }
            to *= size;
        }
        axes.resize(axes.len().max(2), Axis { size: 1, from: 0, to: 0 });
        // Tiles pair the target's fastest axis with the source's, so that both stay in cache.
        let moves = |axis: &Axis| (axis.from == 0, axis.from.unsigned_abs());
        let partner = (1..axes.len()).min_by_key(|&at| moves(&axes[at])).unwrap_or(1);
        axes.swap(1, partner);
        // SAFETY: the axes describe the same elements as the shape and strides.
        unsafe { copy_axes(&axes, width, self.data, target) };
    }
}

/// One axis of a copy, with its strides in bytes.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: usize,
}

/// Copies elements of `width` bytes along two or more axes, the fastest first.
///
/// # Safety
/// Every position that the axes reach must be valid in both arrays.
unsafe fn copy_axes(axes: &[Axis], width: usize, from: *const u8, to: *mut u8) {
    // SAFETY: each call covers a part of the positions that the caller vouches for.
    unsafe {
        match *axes {
            // Each constant width makes the copy of an element a single move.
            [columns, rows] => match width {
                1 => copy_plane(rows, columns, 1, from, to),
                2 => copy_plane(rows, columns, 2, from, to),
                4 => copy_plane(rows, columns, 4, from, to),
                8 => copy_plane(rows, columns, 8, from, to),
                _ => copy_plane(rows, columns, width, from, to),
            },
            [ref inner @ .., outer] => {
                for at in 0..outer.size {
                    let from = from.offset(at as isize * outer.from);
                    copy_axes(inner, width, from, to.add(at * outer.to));
                }
            }
            [] => {}
        }
    }
}

/// # Safety
/// As for [`copy_axes`].
#[inline(always)]
unsafe fn copy_plane(rows: Axis, columns: Axis, width: usize, from: *const u8, to: *mut u8) {
    const TILE: usize = 32;
    for top in (0..rows.size).step_by(TILE) {
        for left in (0..columns.size).step_by(TILE) {
            for row in top..rows.size.min(top + TILE) {
                for column in left..columns.size.min(left + TILE) {
                    let source = row as isize * rows.from + column as isize * columns.from;
                    let target = row * rows.to + column * columns.to;
                    // SAFETY: the position is within both axes.
                    unsafe { ptr::copy_nonoverlapping(from.offset(source), to.add(target), width) };
                }
            }
        }
    }
}
