//! Vectors of 32 bytes, with what a sorting network needs of them.

/// The memory of one vector.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Block([u32; 8]);

/// A vector of `u32`, or of `f64` if `WIDE`, as one instruction set handles it.
pub trait Lanes: Copy {
    /// The number of lanes.
    const COUNT: usize;
    /// Above every item.
    const PADDING: Block;
    fn load(block: &Block) -> Self;
    fn store(self) -> Block;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// Lane `i` gets lane `i ^ mask`.
    fn swizzle(self, mask: usize) -> Self;
    /// Takes from `other` the lanes whose number has `bit` set.
    fn blend(self, other: Self, bit: usize) -> Self;
}

const fn padding(wide: bool) -> Block {
    let words = [if wide { f64::MAX.to_bits() } else { u64::MAX }; 4];
    // SAFETY: both are 32 bytes of plain data.
    unsafe { std::mem::transmute::<[u64; 4], Block>(words) }
}

/// Plain arrays, which the compiler turns into SSE2 or NEON.
#[derive(Clone, Copy)]
pub struct Portable<T, const N: usize>([T; N]);

macro_rules! portable {
    ($type:ty, $count:literal) => {
        impl Lanes for Portable<$type, $count> {
            const COUNT: usize = $count;
            const PADDING: Block = padding($count == 4);

            #[inline(always)]
            fn load(block: &Block) -> Self {
                // SAFETY: both are 32 bytes of plain data.
                Self(unsafe { std::mem::transmute::<Block, [$type; $count]>(*block) })
            }

            #[inline(always)]
            fn store(self) -> Block {
                // SAFETY: both are 32 bytes of plain data.
                unsafe { std::mem::transmute::<[$type; $count], Block>(self.0) }
            }

            #[inline(always)]
            fn min(self, other: Self) -> Self {
                Self(std::array::from_fn(|i| {
                    if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] }
                }))
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                Self(std::array::from_fn(|i| {
                    if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] }
                }))
            }

            #[inline(always)]
            fn swizzle(self, mask: usize) -> Self {
                Self(std::array::from_fn(|i| self.0[(i ^ mask) % $count]))
            }

            #[inline(always)]
            fn blend(self, other: Self, bit: usize) -> Self {
                Self(std::array::from_fn(|i| if i & bit == 0 { self.0[i] } else { other.0[i] }))
            }
        }
    };
}
portable!(u32, 8);
portable!(f64, 4);

#[cfg(target_arch = "x86_64")]
pub use avx2::Avx2;

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Block, Lanes, padding};

    /// To be used only by code that runs with AVX2, which is what makes its methods sound.
    #[derive(Clone, Copy)]
    pub struct Avx2<const WIDE: bool>(__m256i);

    impl<const WIDE: bool> Avx2<WIDE> {
        /// The numbers of the 32-bit lanes, and a lane mask as it applies to them.
        #[inline(always)]
        fn numbers_and(mask: usize) -> (__m256i, __m256i) {
            let mask = (mask as i32) << u32::from(WIDE);
            // SAFETY: see the type.
            unsafe { (_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(mask)) }
        }
    }

    macro_rules! lanewise {
        ($name:ident, $wide:ident, $narrow:ident) => {
            #[inline(always)]
            fn $name(self, other: Self) -> Self {
                // SAFETY: see the type.
                Self(unsafe {
                    if WIDE {
                        let (a, b) = (_mm256_castsi256_pd(self.0), _mm256_castsi256_pd(other.0));
                        _mm256_castpd_si256($wide(a, b))
                    } else {
                        $narrow(self.0, other.0)
                    }
                })
            }
        };
    }

    impl<const WIDE: bool> Lanes for Avx2<WIDE> {
        const COUNT: usize = if WIDE { 4 } else { 8 };
        const PADDING: Block = padding(WIDE);

        #[inline(always)]
        fn load(block: &Block) -> Self {
            // SAFETY: a block has a vector's size and alignment.
            Self(unsafe { *std::ptr::from_ref(block).cast() })
        }

        #[inline(always)]
        fn store(self) -> Block {
            // SAFETY: both are 32 bytes of plain data.
            unsafe { std::mem::transmute::<__m256i, Block>(self.0) }
        }

        lanewise!(min, _mm256_min_pd, _mm256_min_epu32);
        lanewise!(max, _mm256_max_pd, _mm256_max_epu32);

        #[inline(always)]
        fn swizzle(self, mask: usize) -> Self {
            let (numbers, mask) = Self::numbers_and(mask);
            // SAFETY: see the type.
            Self(unsafe { _mm256_permutevar8x32_epi32(self.0, _mm256_xor_si256(numbers, mask)) })
        }

        #[inline(always)]
        fn blend(self, other: Self, bit: usize) -> Self {
            let (numbers, bit) = Self::numbers_and(bit);
            // SAFETY: see the type.
            Self(unsafe {
                let chosen = _mm256_cmpeq_epi32(_mm256_and_si256(numbers, bit), bit);
                _mm256_blendv_epi8(self.0, other.0, chosen)
            })
        }
    }
}
