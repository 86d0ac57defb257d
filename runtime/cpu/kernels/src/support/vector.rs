//! One source for each instruction set.

use ferrule_cpu_base::Isa;
pub use ferrule_cpu_base::prefetch_line;

/// Evaluates an expression with the instructions of an [`Isa`]. Whatever it calls must be
/// `#[inline(always)]` to get them too.
macro_rules! vectorized {
    ($isa:expr, $work:expr) => {
        $crate::support::vector::with_isa(
            $isa,
            #[inline(always)]
            move || $work,
        )
    };
}
pub(crate) use vectorized;

#[inline(always)]
pub fn with_isa<R>(isa: Isa, work: impl FnOnce() -> R) -> R {
    if isa == Isa::Portable { work() } else { with_isa_beyond_portable(isa, work) }
}

/// AVX-512 processors run the AVX2 code: these kernels wait for memory more than for arithmetic.
#[inline(always)]
pub fn with_isa_beyond_portable<R>(isa: Isa, work: impl FnOnce() -> R) -> R {
    assert_ne!(isa, Isa::Portable);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: kernels are planned only for the sets that this processor has, and all others
    // include AVX2.
    return unsafe { with_avx2(work) };
    #[cfg(not(target_arch = "x86_64"))]
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub const CACHE_LINE: usize = 64;

/// Asks for the cache lines of a run of bytes, or for the first few: the processor follows on from
/// those by itself.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    let bytes = bytes.min(8 * CACHE_LINE);
    let mut offset = 0;
    while offset < bytes {
        prefetch_line(start.wrapping_add(offset));
        offset += CACHE_LINE;
    }
    prefetch_line(start.wrapping_add(bytes).wrapping_sub(1));
}

/// Tensors up to this size are likely to be cached already, and not worth prefetching from.
pub const NEAR_BYTES: usize = 128 << 10;

/// How many runs of this size to prefetch ahead, to keep the memory system busy.
pub fn prefetch_distance(bytes: usize) -> usize {
    (2048 / bytes.max(CACHE_LINE)).max(2)
}
