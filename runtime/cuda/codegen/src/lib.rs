//! The CUDA back end's compiler. It needs no device and no NVIDIA library: [`compile`] turns a
//! module into one source of CUDA C and a [`Schedule`] for the host.
//!
//! # The subset of CUDA C
//!
//! The source is C++17 with no header. It defines the types and helpers that it uses, and takes
//! only these from CUDA:
//!
//! | Kind | Names |
//! |---|---|
//! | Qualifiers | `__global__`, `__device__`, `__forceinline__`, `__launch_bounds__(n)`, `__restrict__`, `__shared__` on arrays of fixed size within a kernel, `#pragma unroll` |
//! | Position | `threadIdx.x`, `blockIdx.x` |
//! | Waiting | `__syncthreads()`, which all of a block's threads reach; `__shfl_sync`, `__shfl_xor_sync` and `__shfl_up_sync` of `unsigned`, `unsigned long long`, `float` and `double`, which all of a warp's threads reach, with a full mask and no width |
//! | Atomics | `atomicAdd`, `atomicAnd`, `atomicOr` and `atomicXor` of `unsigned` and `unsigned long long`; `atomicMin` and `atomicMax` of those, `int` and `long long` |
//! | Bits | `__float_as_uint`, `__uint_as_float`, `__double_as_longlong`, `__longlong_as_double`, `__clz`, `__clzll`, `__popc`, `__popcll` |
//! | Mathematics, each also with `f` | `fabs`, `sqrt`, `floor`, `ceil`, `trunc`, `rint`, `cbrt`, `sin`, `cos`, `tan`, `tanh`, `erf`, `exp`, `expm1`, `log`, `log1p`, `pow`, `atan2`, `fmod`, `fma`, `sinpi`, `cospi` |
//!
//! A few helpers are one PTX instruction each. They stand within `#ifdef __CUDA_ARCH__`, and any
//! other compiler must supply them:
//!
//! | Helper | Instruction |
//! |---|---|
//! | `float from_f16(unsigned)` | `cvt.f32.f16` of the low half |
//! | `unsigned to_f16(float)`, `unsigned to_bf16(float)` | `cvt.rn.f16.f32`, `cvt.rn.bf16.f32`: zero-extended, and `0x7fff` for NaN |
//! | `float min_nan(float, float)`, `float max_nan(float, float)` | `min.NaN.f32`, `max.NaN.f32`: `0x7fffffff` if either is NaN, and -0 is below +0 |
//!
//! Memory is read through pointers of any type, so a host's compiler needs
//! `-fno-strict-aliasing`, and `-ffp-contract=off` for the sake of [`NVRTC_OPTIONS`].

#![forbid(unsafe_code)]

mod c;
mod compile;
mod memory;
mod nests;
mod ops;
mod schedule;
mod stitch;
mod work;

pub use compile::compile;
pub use schedule::{
    ALIGNMENT, Base, External, Kernel, Matrix, NVRTC_OPTIONS, Place, Product, Schedule, Step,
};
