//! Arrays, which the compiler turns into whatever vectors the build's target has.

use super::{Bf16, F16, MOST_LANES, Rearrange, Routine, Scalar, Source, Vector};
use super::{widen_bf16, widen_f16};

#[derive(Clone, Copy)]
pub struct Array<T, const N: usize>([T; N]);

impl<T: Scalar, const N: usize> Vector for Array<T, N> {
    type Scalar = T;
    const LANES: usize = N;

    unsafe fn enter<R: Routine<Self>>(arguments: &R::Arguments<'_>) {
        // SAFETY: the needs are the same.
        unsafe { R::run(arguments) }
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        Self([T::default(); N])
    }

    #[inline(always)]
    unsafe fn splat(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the scalar.
        Self([unsafe { from.cast::<T>().read() }; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the lanes, and an array is aligned as its elements are.
        Self(unsafe { from.cast::<[T; N]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<[T; N]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn add(mut self, other: Self) -> Self {
        for lane in 0..N {
            self.0[lane] = self.0[lane].add(other.0[lane]);
        }
        self
    }

    #[inline(always)]
    unsafe fn mul_add(mut self, factor: Self, addend: Self) -> Self {
        for lane in 0..N {
            self.0[lane] = self.0[lane].mul_add(factor.0[lane], addend.0[lane]);
        }
        self
    }
}

impl<T: Scalar, const N: usize> Rearrange for Array<T, N> {
    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: the caller vouches for `count` lanes.
        let read = |lane| unsafe { from.cast::<T>().add(lane).read() };
        Self(std::array::from_fn(|lane| if lane < count { read(lane) } else { T::default() }))
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        for (lane, value) in self.0.into_iter().enumerate() {
            if lane < count {
                // SAFETY: the caller vouches for `count` lanes.
                unsafe { to.cast::<T>().add(lane).write(value) }
            }
        }
    }

    #[inline(always)]
    unsafe fn sum(self) -> T {
        self.0.into_iter().fold(T::default(), T::add)
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MOST_LANES]) {
        let before = *rows;
        for (index, row) in rows[..N].iter_mut().enumerate() {
            row.0 = std::array::from_fn(|lane| before[lane].0[index]);
        }
    }
}

impl Source<Array<f32, 4>> for Bf16 {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn scalar(from: *const u8) -> f32 {
        // SAFETY: the caller vouches for the element.
        widen_bf16(unsafe { from.cast::<u16>().read() })
    }
}

impl Source<Array<f32, 4>> for F16 {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn scalar(from: *const u8) -> f32 {
        // SAFETY: the caller vouches for the element.
        widen_f16(unsafe { from.cast::<u16>().read() })
    }
}
