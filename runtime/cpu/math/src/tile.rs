//! The functions as precompiled loops over a run of elements.

use ferrule_compiler::scalar::{Binary, Lane, Unary};
use ferrule_cpu_base::Isa;

use crate::float::Float;
use crate::native::Native;
use crate::{exponential, logarithm, trigonometric};

/// Writes a function of each of `count` floats. A result depends only on its own operand.
///
/// # Safety
/// The pointers must be aligned and valid for `count` floats. `out` is either `x` or apart from it.
pub type TileFunction = unsafe fn(out: *mut u8, x: *const u8, count: usize);

/// As [`TileFunction`], with two operands.
pub type BinaryTileFunction = unsafe fn(out: *mut u8, a: *const u8, b: *const u8, count: usize);

/// Whether the build's target has a fused multiply-add.
const ALWAYS_FUSED: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

/// The elements that are checked, and copied aside, at a time.
const CHUNK: usize = 64;

/// A function of two floats of type `T`. One that takes a single float ignores the second.
trait Function<T: Copy> {
    /// The result, without a branch, where `is_near` holds.
    fn near<const FUSED: bool>(a: T, b: T) -> T;
    fn is_near<const FUSED: bool>(a: T, b: T) -> bool;
    /// The result anywhere else.
    fn far(a: T, b: T) -> T;
}

/// # Safety
/// As for [`BinaryTileFunction`].
#[inline(always)]
unsafe fn run<T: Copy + Default, F: Function<T>, const FUSED: bool>(
    out: *mut T,
    a: *const T,
    b: *const T,
    count: usize,
) {
    // Results go through a buffer that aliases nothing, or working in place would not vectorize.
    let mut results = [T::default(); CHUNK];
    for start in (0..count).step_by(CHUNK) {
        let results = &mut results[..CHUNK.min(count - start)];
        // SAFETY: the caller vouches for `count` elements, and these are written only below.
        let (a, b) = unsafe {
            let chunk = |x: *const T| std::slice::from_raw_parts(x.add(start), results.len());
            (chunk(a), chunk(b))
        };
        let mut all_near = true;
        for i in 0..results.len() {
            results[i] = F::near::<FUSED>(a[i], b[i]);
            all_near &= F::is_near::<FUSED>(a[i], b[i]);
        }
        if !all_near {
            for i in (0..results.len()).filter(|&i| !F::is_near::<FUSED>(a[i], b[i])) {
                results[i] = F::far(a[i], b[i]);
            }
        }
        // SAFETY: the caller vouches for `count` elements, and the operands are no longer read.
        unsafe { out.add(start).copy_from_nonoverlapping(results.as_ptr(), results.len()) };
    }
}

/// # Safety
/// As for [`BinaryTileFunction`]. With `AVX2`, the processor must have AVX2 and FMA.
unsafe fn binary<T: Copy + Default, F: Function<T>, const AVX2: bool>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    count: usize,
) {
    #[cfg(target_arch = "x86_64")]
    if AVX2 {
        #[target_feature(enable = "avx2,fma")]
        unsafe fn wide<T: Copy + Default, F: Function<T>>(
            out: *mut T,
            a: *const T,
            b: *const T,
            count: usize,
        ) {
            // SAFETY: the caller's promise is the same.
            unsafe { run::<T, F, true>(out, a, b, count) }
        }
        // SAFETY: the caller vouches for the processor and for the pointers.
        return unsafe { wide::<T, F>(out.cast(), a.cast(), b.cast(), count) };
    }
    // SAFETY: the caller's promise is the same.
    unsafe { run::<T, F, ALWAYS_FUSED>(out.cast(), a.cast(), b.cast(), count) }
}

/// # Safety
/// As for [`binary`].
unsafe fn unary<T: Copy + Default, F: Function<T>, const AVX2: bool>(
    out: *mut u8,
    x: *const u8,
    count: usize,
) {
    // SAFETY: the caller's promise is the same.
    unsafe { binary::<T, F, AVX2>(out, x, x, count) }
}

macro_rules! function {
    ($name:ident: $($float:ident)*, |$a:ident, $b:tt| $near:expr $(, if $is_near:expr, else $far:expr)?) => {
        struct $name;
        function!(@each $name [$($float)*] [$a, $b] [$near] [$($is_near, $far,)? true, $a,]);
    };
    (@each $name:ident [$($float:ident)*] $operands:tt $near:tt $far:tt) => {
        $(function!(@one $name $float $operands $near $far);)*
    };
    (@one $name:ident $float:ident [$a:ident, $b:tt] [$near:expr] [$is_near:expr, $far:expr, $($default:tt)*]) => {
        #[allow(unused_variables, reason = "not every function reads every operand in each part")]
        impl Function<$float> for $name {
            #[inline(always)]
            fn near<const FUSED: bool>(a: $float, b: $float) -> $float {
                let ($a, $b) = (Native::<_, FUSED>(a), Native::<_, FUSED>(b));
                $near.0
            }

            #[inline(always)]
            fn is_near<const FUSED: bool>(a: $float, b: $float) -> bool {
                let ($a, $b) = (Native::<_, FUSED>(a), Native::<_, FUSED>(b));
                $is_near
            }

            fn far($a: $float, $b: $float) -> $float {
                $far
            }
        }
    };
}

function!(Exp: f32 f64, |x, _| exponential::exp(x));
function!(Expm1: f32 f64, |x, _| exponential::expm1(x));
function!(Tanh: f32 f64, |x, _| exponential::tanh(x));
function!(Logistic: f32 f64, |x, _| exponential::logistic(x));
function!(Log: f32 f64, |x, _| logarithm::log(x));
function!(Log1p: f32 f64, |x, _| logarithm::log1p(x));
function!(Cbrt: f32 f64, |x, _| logarithm::cbrt(x));
function!(Atan2: f32 f64, |y, x| trigonometric::atan2(y, x));
function!(Sin: f32 f64, |x, _| trigonometric::sin(x), if trigonometric::is_near(x), else x.sin());
function!(Cos: f32 f64, |x, _| trigonometric::cos(x), if trigonometric::is_near(x), else x.cos());
function!(Tan: f32 f64, |x, _| trigonometric::tan(x), if trigonometric::is_near(x), else x.tan());
function!(Rem: f32 f64, |a, b| logarithm::remainder(a, b),
    if (FUSED || !a.is_double()) & logarithm::remainder_is_near(a, b), else a % b);
function!(Erf: f32 f64, |x, _| exponential::erf(x));
function!(SinglePow: f32, |x, y| single_pow(x, y));
function!(DoublePow: f64, |x, y| x.splat(1.0), if (x.0 == 1.0) | (y.0 == 0.0), else x.powf(y));

/// C's `powf`, through the logarithm in f64.
#[inline(always)]
fn single_pow<const FUSED: bool>(
    x: Native<f32, FUSED>,
    y: Native<f32, FUSED>,
) -> Native<f32, FUSED> {
    let (x, y) = (x.0, y.0);
    let log = logarithm::log(Native::<f64, FUSED>(x.abs().into()));
    let power = exponential::exp_for_single(log * Native(y.into())).0 as f32;
    let is_whole = |y: f32| (y >= 8388608.0) | (y + 8388608.0 - 8388608.0 == y);
    let (whole, even) = (is_whole(y.abs()), is_whole(y.abs() * 0.5));
    let signed = if whole & !even { power.copysign(x) } else { power };
    let real = if (x < 0.0) & x.is_finite() & !whole { f32::NAN } else { signed };
    Native(if (y == 0.0) | (x == 1.0) | ((x == -1.0) & y.is_infinite()) { 1.0 } else { real })
}

macro_rules! instance {
    ($loop:ident, $lane:ident, $isa:ident, $single:ident, $double:ident) => {
        match ($lane, has_avx2($isa)) {
            (Lane::F32, false) => Some($loop::<f32, $single, false>),
            (Lane::F32, true) => Some($loop::<f32, $single, true>),
            (Lane::F64, false) => Some($loop::<f64, $double, false>),
            (Lane::F64, true) => Some($loop::<f64, $double, true>),
            _ => None,
        }
    };
}

fn has_avx2(isa: Isa) -> bool {
    isa != Isa::Portable && Isa::available().contains(&isa)
}

/// The loop for an elementary function of floats: any op from `Cbrt` to `Tanh`.
pub fn tile_function(op: Unary, lane: Lane, isa: Isa) -> Option<TileFunction> {
    match op {
        Unary::Cbrt => instance!(unary, lane, isa, Cbrt, Cbrt),
        Unary::Cos => instance!(unary, lane, isa, Cos, Cos),
        Unary::Erf => instance!(unary, lane, isa, Erf, Erf),
        Unary::Exp => instance!(unary, lane, isa, Exp, Exp),
        Unary::Expm1 => instance!(unary, lane, isa, Expm1, Expm1),
        Unary::Log => instance!(unary, lane, isa, Log, Log),
        Unary::Log1p => instance!(unary, lane, isa, Log1p, Log1p),
        Unary::Logistic => instance!(unary, lane, isa, Logistic, Logistic),
        Unary::Sin => instance!(unary, lane, isa, Sin, Sin),
        Unary::Tan => instance!(unary, lane, isa, Tan, Tan),
        Unary::Tanh => instance!(unary, lane, isa, Tanh, Tanh),
        _ => None,
    }
}

/// The loop for `Pow`, `Atan2` or `Rem` of floats.
pub fn binary_tile_function(op: Binary, lane: Lane, isa: Isa) -> Option<BinaryTileFunction> {
    match op {
        Binary::Atan2 => instance!(binary, lane, isa, Atan2, Atan2),
        Binary::Pow => instance!(binary, lane, isa, SinglePow, DoublePow),
        Binary::Rem => instance!(binary, lane, isa, Rem, Rem),
        _ => None,
    }
}
