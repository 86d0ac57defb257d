//! What compiled kernels call: the rest of the prelude, and the checks that the compiler adds.

#![allow(non_upper_case_globals, reason = "the names are CUDA's")]

use std::f64::consts::PI;
use std::sync::atomic::AtomicU32;

use cudarc::driver::sys::CUresult::{CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_INSTRUCTION};
use half::{bf16, f16};

use super::grid::{Running, Stop};

#[unsafe(no_mangle)]
pub static threadIdx: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
pub static blockIdx: AtomicU32 = AtomicU32::new(0);

#[unsafe(no_mangle)]
extern "C" fn simulated_barrier(line: u32) {
    Running::get().stop(Stop::Barrier { line });
}

#[unsafe(no_mangle)]
extern "C" fn simulated_shuffle(mask: u32, bits: u64, lane: u32) -> u64 {
    if mask != u32::MAX {
        Running::get().fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a shuffle's mask is not full".into());
    }
    Running::get().stop(Stop::Shuffle { bits, lane: lane as usize })
}

#[unsafe(no_mangle)]
extern "C" fn simulated_atomic(start: usize, size: usize) {
    Running::get().reach(start, size, size, true);
}

/// What the instructions give for any NaN.
const HALF_NAN: u32 = 0x7fff;
const NAN: f32 = f32::from_bits(0x7fff_ffff);

#[unsafe(no_mangle)]
extern "C" fn from_f16(bits: u32) -> f32 {
    let value = f16::from_bits(bits as u16);
    if value.is_nan() { NAN } else { value.to_f32() }
}

#[unsafe(no_mangle)]
extern "C" fn to_f16(value: f32) -> u32 {
    if value.is_nan() { HALF_NAN } else { f16::from_f32(value).to_bits().into() }
}

#[unsafe(no_mangle)]
extern "C" fn to_bf16(value: f32) -> u32 {
    if value.is_nan() { HALF_NAN } else { bf16::from_f32(value).to_bits().into() }
}

#[unsafe(no_mangle)]
extern "C" fn min_nan(a: f32, b: f32) -> f32 {
    if a.is_nan() || b.is_nan() { NAN } else { std::cmp::min_by(a, b, f32::total_cmp) }
}

#[unsafe(no_mangle)]
extern "C" fn max_nan(a: f32, b: f32) -> f32 {
    if a.is_nan() || b.is_nan() { NAN } else { std::cmp::max_by(a, b, f32::total_cmp) }
}

#[unsafe(no_mangle)]
extern "C" fn simulated_sinpi(x: f64) -> f64 {
    let (whole, part) = (x.round(), x - x.round());
    match (PI * part).sin() {
        0.0 => 0.0_f64.copysign(x),
        sine if whole % 2.0 == 0.0 => sine,
        sine => -sine,
    }
}

#[unsafe(no_mangle)]
extern "C" fn simulated_cospi(x: f64) -> f64 {
    simulated_sinpi(0.5 - (x % 2.0).abs()) + 0.0
}

/// The compiler calls these for an access whose type is aligned to its size.
macro_rules! aligned_accesses {
    ($($size:literal $load:ident $store:ident,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $load(start: usize) {
            Running::get().check(start, $size, $size, false);
        }

        #[unsafe(no_mangle)]
        extern "C" fn $store(start: usize) {
            Running::get().check(start, $size, $size, true);
        }
    )*};
}

aligned_accesses! {
    1 __asan_load1_noabort __asan_store1_noabort,
    2 __asan_load2_noabort __asan_store2_noabort,
    4 __asan_load4_noabort __asan_store4_noabort,
    8 __asan_load8_noabort __asan_store8_noabort,
    16 __asan_load16_noabort __asan_store16_noabort,
}

#[unsafe(no_mangle)]
extern "C" fn __asan_loadN_noabort(start: usize, size: usize) {
    Running::get().check(start, size, 1, false);
}

#[unsafe(no_mangle)]
extern "C" fn __asan_storeN_noabort(start: usize, size: usize) {
    Running::get().check(start, size, 1, true);
}

#[unsafe(no_mangle)]
extern "C" fn __asan_handle_no_return() {}

/// The start of what the compiler says about a check.
#[repr(C)]
struct Site {
    file: usize,
    line: u32,
}

#[unsafe(no_mangle)]
extern "C" fn __ubsan_handle_out_of_bounds(site: &Site, index: usize) {
    let why = format!("the array index {index} on line {} is out of bounds", site.line);
    Running::get().fail(CUDA_ERROR_ILLEGAL_ADDRESS, why);
}

#[unsafe(no_mangle)]
extern "C" fn __ubsan_handle_divrem_overflow(site: &Site, _: usize, _: usize) {
    let why = format!("line {} divides an integer by zero", site.line);
    Running::get().fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, why);
}
