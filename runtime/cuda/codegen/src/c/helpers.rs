//! What stands before the kernels. A source gets only the helpers that it names.

const TYPES: &str = "\
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;
#define HELPER static __device__ __forceinline__
";

const PACK: &str = "\
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T e[N]; };
";

const FROM_F16: &str = r#"#ifdef __CUDA_ARCH__
HELPER float from_f16(u32 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"((u16)x)); return y; }
#endif
"#;

const TO_F16: &str = r#"#ifdef __CUDA_ARCH__
HELPER u32 to_f16(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#endif
"#;

const TO_BF16: &str = r#"#ifdef __CUDA_ARCH__
HELPER u32 to_bf16(float x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#endif
"#;

const MIN_NAN: &str = r#"#ifdef __CUDA_ARCH__
HELPER float min_nan(float x, float y) { float z; asm("min.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
#endif
"#;

const MAX_NAN: &str = r#"#ifdef __CUDA_ARCH__
HELPER float max_nan(float x, float y) { float z; asm("max.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
#endif
"#;

/// Of two equal numbers, only zeros can differ in their bits.
const MIN_F64: &str = "\
HELPER double min_f64(double x, double y) {
return x < y ? x : y < x ? y : x != y ? x + y : __longlong_as_double(__double_as_longlong(x) | __double_as_longlong(y));
}
";

const MAX_F64: &str = "\
HELPER double max_f64(double x, double y) {
return x > y ? x : y > x ? y : x != y ? x + y : __longlong_as_double(__double_as_longlong(x) & __double_as_longlong(y));
}
";

/// The exponential never overflows, and a small result keeps its precision.
const LOGISTIC: &str = "\
HELPER float logisticf(float x) { float e = expf(-fabsf(x)); return (x < 0 ? e : 1.0f) / (1.0f + e); }
HELPER double logistic(double x) { double e = exp(-fabs(x)); return (x < 0 ? e : 1.0) / (1.0 + e); }
";

/// Arithmetic for transforms and solvers. Division is Smith's, which does not overflow early.
const NUMBERS: &str = "\
template <class T> struct alignas(2 * sizeof(T)) Complex { T re, im; };
HELPER float mul_add(float x, float y, float z) { return fmaf(x, y, z); }
HELPER double mul_add(double x, double y, double z) { return fma(x, y, z); }
template <class T> HELPER T conjugate(T x) { return x; }
template <class T> HELPER Complex<T> conjugate(Complex<T> x) { return {x.re, -x.im}; }
template <class T> HELPER Complex<T> operator-(Complex<T> x) { return {-x.re, -x.im}; }
template <class T> HELPER Complex<T> operator+(Complex<T> x, Complex<T> y) { return {x.re + y.re, x.im + y.im}; }
template <class T> HELPER Complex<T> operator-(Complex<T> x, Complex<T> y) { return {x.re - y.re, x.im - y.im}; }
template <class T> HELPER Complex<T> operator*(Complex<T> x, Complex<T> y) {
return {mul_add(x.re, y.re, -x.im * y.im), mul_add(x.re, y.im, x.im * y.re)};
}
template <class T> HELPER Complex<T> mul_add(Complex<T> x, Complex<T> y, Complex<T> z) { return x * y + z; }
template <class T> HELPER Complex<T> operator/(Complex<T> x, T y) { return {x.re / y, x.im / y}; }
template <class T> HELPER Complex<T> operator/(Complex<T> x, Complex<T> y) {
if ((y.re < 0 ? -y.re : y.re) < (y.im < 0 ? -y.im : y.im)) { x = {x.im, -x.re}; y = {y.im, -y.re}; }
T ratio = y.im / y.re;
return Complex<T>{x.re + x.im * ratio, x.im - x.re * ratio} / (y.re + y.im * ratio);
}
";

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011).
const THREE_FRY: &str = "\
HELPER u64 three_fry(u64 key, u64 counter) {
const u32 keys[3] = {(u32)key, (u32)(key >> 32), (u32)key ^ (u32)(key >> 32) ^ 0x1bd11bdau};
const u32 turns[8] = {13, 15, 26, 6, 17, 29, 16, 24};
u32 x = (u32)counter + keys[0], y = (u32)(counter >> 32) + keys[1];
#pragma unroll
for (u32 n = 0; n < 20; ++n) {
x += y;
y = (y << turns[n % 8] | y >> (32 - turns[n % 8])) ^ x;
if (n % 4 == 3) { x += keys[(n / 4 + 1) % 3]; y += keys[(n / 4 + 2) % 3] + n / 4 + 1; }
}
return x | (u64)y << 32;
}
";

/// Philox-4x32 with 10 rounds, from the same paper.
const PHILOX: &str = "\
HELPER void philox(u64 key, u64 low, u64 high, u32* x) {
u32 k0 = (u32)key, k1 = (u32)(key >> 32);
x[0] = (u32)low; x[1] = (u32)(low >> 32); x[2] = (u32)high; x[3] = (u32)(high >> 32);
#pragma unroll
for (u32 n = 0; n < 10; ++n) {
u64 p = (u64)x[0] * 0xd2511f53u, q = (u64)x[2] * 0xcd9e8d57u;
x[0] = (u32)(q >> 32) ^ x[1] ^ k0; x[1] = (u32)q; x[2] = (u32)(p >> 32) ^ x[3] ^ k1; x[3] = (u32)p;
k0 += 0x9e3779b9u; k1 += 0xbb67ae85u;
}
}
";

/// Each helper, after the words that call for it.
const HELPERS: &[(&[&str], &str)] = &[
    (&["Pack<"], PACK),
    (&["from_f16("], FROM_F16),
    (&["to_f16("], TO_F16),
    (&["to_bf16("], TO_BF16),
    (&["min_nan("], MIN_NAN),
    (&["max_nan("], MAX_NAN),
    (&["min_f64("], MIN_F64),
    (&["max_f64("], MAX_F64),
    (&["logistic"], LOGISTIC),
    (&["Complex<", "mul_add(", "conjugate("], NUMBERS),
    (&["three_fry("], THREE_FRY),
    (&["philox("], PHILOX),
];

/// The types and helpers that `kernels` use.
pub fn preamble(kernels: &str) -> String {
    let used = HELPERS.iter().filter(|(words, _)| words.iter().any(|word| kernels.contains(word)));
    std::iter::once(TYPES).chain(used.map(|&(_, helper)| helper)).collect()
}
