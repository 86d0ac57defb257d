//! The vector instructions that kernels may use.

use ferrule_core::{Error, Result};

/// Starts to bring a line into the nearest cache. Any address will do.
#[allow(clippy::not_unsafe_ptr_arg_deref, reason = "a prefetch reads nothing")]
#[inline(always)]
pub fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no register.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)
        );
    }
}

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Whatever the build's target always has: SSE2 on x86-64, NEON on aarch64.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL, beside all of `Avx2`.
    Avx512,
}

impl Isa {
    /// Every set that this processor has, the widest last.
    pub fn available() -> Vec<Self> {
        [Self::Portable, Self::Avx2, Self::Avx512].into_iter().filter(|isa| isa.works()).collect()
    }

    /// The set that `FERRULE_CPU_ISA` names, or else the widest.
    pub fn choose() -> Result<Self> {
        let available = Self::available();
        let Some(wanted) = std::env::var_os("FERRULE_CPU_ISA").filter(|name| !name.is_empty())
        else {
            return Ok(available[available.len() - 1]);
        };
        available.iter().copied().find(|isa| wanted.eq_ignore_ascii_case(isa.name())).ok_or_else(
            || {
                let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
                Error::invalid_argument(format!(
                    "FERRULE_CPU_ISA is {wanted:?}, but this processor has {}",
                    names.join(", ")
                ))
            },
        )
    }

    /// The name that users see and set.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn works(self) -> bool {
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            Self::Avx512 => {
                Self::Avx2.works()
                    && has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512dq")
                    && has!("avx512vl")
            }
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn works(self) -> bool {
        self == Self::Portable
    }
}
