//! Scratch memory, handed out from its front. No routine allocates.

use std::mem::MaybeUninit;
use std::ops::Add;

use bytemuck::Pod;
use faer::MatMut;
use faer::dyn_stack::{MemStack, StackReq};

/// Everything starts on a cache line, so that faer's vector loops cut it alike in every run.
const LINE: usize = 64;

pub struct Room<'a>(&'a mut [MaybeUninit<u8>]);

/// The distance between columns. Long ones are kept from falling into the same cache sets.
fn stride<T>(rows: usize) -> usize {
    let line = LINE / size_of::<T>();
    if rows < 64 { rows } else { (rows.div_ceil(line) | 1).saturating_mul(line) }
}

impl<'a> Room<'a> {
    pub fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self(bytes)
    }

    /// What is left, for temporary values: it is free again when the result is dropped.
    pub fn rest(&mut self) -> Room<'_> {
        Room(self.0)
    }

    /// What is left, for faer.
    pub fn stack(&mut self) -> &mut MemStack {
        MemStack::new(self.0)
    }

    /// A vector of zeros.
    #[inline]
    pub fn vector<T: Pod>(&mut self, length: usize) -> &'a mut [T] {
        let all = std::mem::take(&mut self.0);
        let gap = all.as_ptr().addr().wrapping_neg() % LINE;
        let taken;
        (taken, self.0) = all[gap..].split_at_mut(length * size_of::<T>());
        taken.fill(MaybeUninit::new(0));
        // SAFETY: the bytes are ours alone, aligned and zeroed, and zero is a value of a `Pod`.
        unsafe { std::slice::from_raw_parts_mut(taken.as_mut_ptr().cast(), length) }
    }

    /// A column-major matrix of zeros.
    #[inline]
    pub fn matrix<T: Pod>(&mut self, rows: usize, columns: usize) -> MatMut<'a, T> {
        let stride = stride::<T>(rows);
        let elements = self.vector::<T>(stride * columns);
        // SAFETY: the slice is ours alone and holds every column, none of which overlap.
        unsafe {
            MatMut::from_raw_parts_mut(elements.as_mut_ptr(), rows, columns, 1, stride as isize)
        }
    }
}

/// An amount of room. One that overflows stays too large to allocate.
#[derive(Clone, Copy, Default)]
pub struct Need(usize);

impl Need {
    pub fn vectors<T>(count: usize, length: usize) -> Self {
        Self(length.saturating_mul(size_of::<T>()).saturating_add(LINE).saturating_mul(count))
    }

    pub fn matrices<T>(count: usize, rows: usize, columns: usize) -> Self {
        Self::vectors::<T>(count, stride::<T>(rows).saturating_mul(columns))
    }

    pub fn stack(request: StackReq) -> Self {
        Self(if request.layout().is_ok() { request.unaligned_bytes_required() } else { usize::MAX })
    }

    pub fn bytes(self) -> usize {
        self.0
    }
}

impl Add for Need {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}
