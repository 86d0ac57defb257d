// The part of CUDA C that generated kernels use, for the host's compiler. It includes nothing, and
// leaves what it can to the simulator, because every program pays for compiling it.

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, and nothing else of a module is in its .bss.
#define __shared__ static

struct Position {
  unsigned x;
};

extern "C" {
extern Position threadIdx, blockIdx;
void simulated_barrier(unsigned line);
unsigned long long simulated_shuffle(unsigned mask, unsigned long long bits, unsigned lane);
void simulated_atomic(void* at, unsigned long bytes);
float from_f16(unsigned);
unsigned to_f16(float), to_bf16(float);
float min_nan(float, float), max_nan(float, float);
double simulated_sinpi(double), simulated_cospi(double);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(cbrt) UNARY(sin)
UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
BINARY(pow) BINARY(atan2) BINARY(fmod)
double fma(double, double, double);
float fmaf(float, float, float);
#undef UNARY
#undef BINARY
}

#define sinpi(x) simulated_sinpi(x)
#define cospi(x) simulated_cospi(x)
#define sinpif(x) float(simulated_sinpi(x))
#define cospif(x) float(simulated_cospi(x))

#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define __syncthreads() simulated_barrier(__LINE__)

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  union {
    unsigned long long bits;
    T value;
  } both = {0};
  both.value = value;
  both.bits = simulated_shuffle(mask, both.bits, lane & 31);
  return both.value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta) {
  unsigned lane = threadIdx.x & 31;
  return __shfl_sync(mask, value, lane < delta ? lane : lane - delta);
}

#define UNCHECKED __attribute__((no_sanitize("kernel-address")))

// One thread runs at a time. These accesses do not race, so they have a check of their own.
#define ATOMIC(name, update)                                     \
  template <class T, class U> UNCHECKED T name(T* at, U given) { \
    simulated_atomic(at, sizeof(T));                             \
    T old = *at, value = given;                                  \
    *at = update;                                                \
    return old;                                                  \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
#undef ATOMIC

#define SIMULATOR_ENTRY extern "C" __attribute__((visibility("default"))) UNCHECKED

// The start of the module's image, that of its shared memory, and the end of both.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
SIMULATOR_ENTRY void simulated_bounds(char** bounds) {
  bounds[0] = __ehdr_start, bounds[1] = __bss_start, bounds[2] = _end;
}
