//! 256-bit vectors.

use std::arch::x86_64::*;

use super::{Bf16, F16, MOST_LANES, Rearrange, Routine, Source, Vector, widen_bf16};

/// Implements [`Vector`] for a wrapper of one x86 register.
macro_rules! vector {
    ($name:ident($register:ty) = [$scalar:ty; $lanes:literal] with $features:literal:
     $splat:ident, $add:ident, $mul_add:ident) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        impl Vector for $name {
            type Scalar = $scalar;
            const LANES: usize = $lanes;

            #[target_feature(enable = $features)]
            unsafe fn enter<R: Routine<Self>>(arguments: &R::Arguments<'_>) {
                // SAFETY: the needs are the same.
                unsafe { R::run(arguments) }
            }

            #[inline(always)]
            unsafe fn zero() -> Self {
                // SAFETY: any bits make a register.
                Self(unsafe { std::mem::zeroed() })
            }

            #[inline(always)]
            unsafe fn splat(from: *const u8) -> Self {
                // SAFETY: the caller vouches for the processor and the scalar.
                Self(unsafe { $splat(from.cast::<$scalar>().read()) })
            }

            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller vouches for the lanes.
                Self(unsafe { from.cast::<$register>().read_unaligned() })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller vouches for the lanes.
                unsafe { to.cast::<$register>().write_unaligned(self.0) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller vouches for the processor.
                Self(unsafe { $add(self.0, other.0) })
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                // SAFETY: the caller vouches for the processor.
                Self(unsafe { $mul_add(self.0, factor.0, addend.0) })
            }
        }
    };
}
pub(super) use vector;

vector!(F32x8(__m256) = [f32; 8] with "avx2,fma,f16c":
    _mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps);
vector!(F64x4(__m256d) = [f64; 4] with "avx2,fma,f16c":
    _mm256_set1_pd, _mm256_add_pd, _mm256_fmadd_pd);
vector!(I32x8(__m256i) = [i32; 8] with "avx2,fma,f16c":
    _mm256_set1_epi32, _mm256_add_epi32, mul_add_i32);

#[inline]
#[target_feature(enable = "avx2")]
fn mul_add_i32(value: __m256i, factor: __m256i, addend: __m256i) -> __m256i {
    _mm256_add_epi32(_mm256_mullo_epi32(value, factor), addend)
}

impl Rearrange for F32x8 {
    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: the mask keeps the load to the lanes that the caller vouches for.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
            Self(_mm256_maskload_ps(from.cast(), mask))
        }
    }

    /// In pieces, since AMD's masked stores are microcoded.
    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut u8, count: usize) {
        // SAFETY: the pieces add up to the lanes that the caller vouches for.
        unsafe {
            if count == Self::LANES {
                return self.store(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to.cast(), rest);
                (to, rest) = (to.add(16), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(8), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to.cast(), rest);
            }
        }
    }

    #[inline(always)]
    unsafe fn sum(self) -> f32 {
        // SAFETY: the caller vouches for the processor.
        unsafe {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MOST_LANES]) {
        // SAFETY: the caller vouches for the processor.
        unsafe {
            let mut quads = [_mm256_setzero_ps(); 8];
            for first in [0, 4] {
                let (a, b) = (rows[first].0, rows[first + 1].0);
                let (c, d) = (rows[first + 2].0, rows[first + 3].0);
                let (low_ab, low_cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                let (high_ab, high_cd) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                quads[first] = _mm256_shuffle_ps::<0x44>(low_ab, low_cd);
                quads[first + 1] = _mm256_shuffle_ps::<0xee>(low_ab, low_cd);
                quads[first + 2] = _mm256_shuffle_ps::<0x44>(high_ab, high_cd);
                quads[first + 3] = _mm256_shuffle_ps::<0xee>(high_ab, high_cd);
            }
            for row in 0..4 {
                rows[row].0 = _mm256_permute2f128_ps::<0x20>(quads[row], quads[row + 4]);
                rows[row + 4].0 = _mm256_permute2f128_ps::<0x31>(quads[row], quads[row + 4]);
            }
        }
    }
}

impl Rearrange for F64x4 {
    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: each lane is two of f32's.
        Self(unsafe { _mm256_castps_pd(F32x8::load_first(from, 2 * count).0) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: each lane is two of f32's.
        unsafe { F32x8(_mm256_castpd_ps(self.0)).store_first(to, 2 * count) }
    }

    #[inline(always)]
    unsafe fn sum(self) -> f64 {
        // SAFETY: the caller vouches for the processor.
        unsafe {
            let two =
                _mm_add_pd(_mm256_castpd256_pd128(self.0), _mm256_extractf128_pd::<1>(self.0));
            _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
        }
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MOST_LANES]) {
        let [a, b, c, d] = [rows[0].0, rows[1].0, rows[2].0, rows[3].0];
        // SAFETY: the caller vouches for the processor.
        unsafe {
            let (low_ab, low_cd) = (_mm256_unpacklo_pd(a, b), _mm256_unpacklo_pd(c, d));
            let (high_ab, high_cd) = (_mm256_unpackhi_pd(a, b), _mm256_unpackhi_pd(c, d));
            rows[0].0 = _mm256_permute2f128_pd::<0x20>(low_ab, low_cd);
            rows[1].0 = _mm256_permute2f128_pd::<0x20>(high_ab, high_cd);
            rows[2].0 = _mm256_permute2f128_pd::<0x31>(low_ab, low_cd);
            rows[3].0 = _mm256_permute2f128_pd::<0x31>(high_ab, high_cd);
        }
    }
}

impl Rearrange for I32x8 {
    #[inline(always)]
    unsafe fn load_first(from: *const u8, count: usize) -> Self {
        // SAFETY: the lanes are as wide as f32's.
        Self(unsafe { _mm256_castps_si256(F32x8::load_first(from, count).0) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, count: usize) {
        // SAFETY: the lanes are as wide as f32's.
        unsafe { F32x8(_mm256_castsi256_ps(self.0)).store_first(to, count) }
    }

    #[inline(always)]
    unsafe fn sum(self) -> i32 {
        // SAFETY: the register is eight integers.
        let lanes = unsafe { std::mem::transmute::<__m256i, [i32; 8]>(self.0) };
        lanes.into_iter().fold(0, i32::wrapping_add)
    }

    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MOST_LANES]) {
        // SAFETY: both types wrap 256 bits, any of which are valid, and shuffles keep them all.
        unsafe { F32x8::transpose(&mut *std::ptr::from_mut(rows).cast()) }
    }
}

impl Source<F32x8> for Bf16 {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn scalar(from: *const u8) -> f32 {
        // SAFETY: the caller vouches for the element.
        widen_bf16(unsafe { from.cast::<u16>().read() })
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> F32x8 {
        // SAFETY: the caller vouches for the processor and for eight elements.
        unsafe {
            let widened = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            F32x8(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(widened)))
        }
    }
}

impl Source<F32x8> for F16 {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn scalar(from: *const u8) -> f32 {
        // SAFETY: the caller vouches for the processor and the element.
        unsafe { _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(from.cast::<u16>().read().into()))) }
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> F32x8 {
        // SAFETY: the caller vouches for the processor and for eight elements.
        F32x8(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }
}
