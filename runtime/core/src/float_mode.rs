//! Keeping the caller's floating-point settings out of our arithmetic.

use std::arch::asm;
use std::marker::PhantomData;

/// While it lives, this thread and those that it starts round to nearest and keep subnormals.
///
/// `torch.set_flush_denormal`, or loading a library built with `-ffast-math`, changes that for one
/// thread, and a result would then depend on which thread computed it.
pub struct StandardFloats {
    callers: u64,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl StandardFloats {
    /// Sets the standard mode. Dropping the guard puts the caller's back.
    #[inline]
    pub fn enter() -> Self {
        let callers = register::read();
        if callers & register::DEVIATIONS != 0 {
            register::write(callers & !register::DEVIATIONS);
        }
        Self { callers, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for StandardFloats {
    #[inline]
    fn drop(&mut self) {
        if self.callers & register::DEVIATIONS != 0 {
            register::write(self.callers);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use super::asm;

    /// MXCSR's flush to zero, rounding direction, and subnormals as zero.
    pub const DEVIATIONS: u64 = 1 << 15 | 0b11 << 13 | 1 << 6;

    #[inline]
    pub fn read() -> u64 {
        let mut bits = 0_u32;
        // SAFETY: this writes four bytes, to a local of that size.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits.into()
    }

    pub fn write(bits: u64) {
        // SAFETY: the mode is either the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(bits as u32), options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use super::asm;

    /// FPCR's flush to zero, rounding direction, and flush to zero in half precision.
    pub const DEVIATIONS: u64 = 1 << 24 | 0b11 << 22 | 1 << 19;

    #[inline]
    pub fn read() -> u64 {
        let bits;
        // SAFETY: this only reads a register that any program may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    pub fn write(bits: u64) {
        // SAFETY: the mode is either the one that Rust assumes, or the one that the caller had.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}
