"""Programs that are just large enough to take each of the GPU compiler's ways through an op.

Floats are small multiples of ¼, so that most sums are exact in any order.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

rng = np.random.default_rng(0)
bf16, f16, f32, f64, c64, c128 = jnp.bfloat16, np.float16, np.float32, float, np.complex64, complex
i8, i32, i64 = np.int8, np.int32, np.int64


def x(*shape, dtype=f32):
    whole = rng.integers(-8, 9, (2, *shape))
    if np.issubdtype(dtype, np.integer):
        return whole[0].astype(dtype)
    is_complex = np.issubdtype(dtype, np.complexfloating)
    return ((whole[0] + 1j * whole[1] if is_complex else whole[0]) / 4).astype(dtype)


def below(bound, *shape):
    return rng.integers(0, bound, shape, i32)


def distinct(*shape):
    return rng.standard_normal(shape).astype(f32)


def definite(*shape, dtype=f32):
    a = x(*shape, dtype=dtype)
    return (a @ a.conj().mT / shape[-1] + 4 * np.eye(shape[-1])).astype(dtype)


def layer_norm(a):
    centred = a - a.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1)


def convolve(layouts=("NHWC", "HWIO", "NHWC"), strides=(1, 1), padding="SAME", **more):
    return lambda a, w: lax.conv_general_dilated(
        a, w, strides, padding, dimension_numbers=layouts, **more
    )


def gradients(f):
    def pull_back(*arguments):
        result, pull = jax.vjp(f, *arguments)
        return result, pull(jnp.sign(result))

    return pull_back


def compose(first, second):
    """Affine maps of integers, which is associative but does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def compose_all(axis):
    def reduce(a, b):
        return lax.reduce((2 * a + 1, b), (i32(1), i32(0)), compose, (axis,))

    return reduce


def compose_running(padding):
    def scan(a, b):
        start, size = (i32(1), i32(0)), (len(a),)
        return lax.reduce_window((2 * a + 1, b), start, compose, size, (1,), [padding(len(a) - 1)])

    return scan


def max_pool(a):
    return lax.reduce_window(a, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def add_windows(a, starts, updates):
    axes = lax.ScatterDimensionNumbers((1, 2), (), (0,))
    return lax.scatter_add(a, starts[:, None], updates, axes, mode="drop")


def collatz(n):
    def step(state):
        return lax.cond(state[0] % 2, lambda n: 3 * n + 1, lambda n: n // 2, state[0]), state[1] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def layers(a, weights):
    return lax.scan(lambda a, w: (jnp.sign(a @ w),) * 2, a, weights)


def greatest_common_divisor(a):
    def gcd(a, b):
        return lax.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), (a, b))[0]

    return lax.reduce(12 * jnp.abs(a), i32(0), gcd, (1,))


def random_bits(algorithm, shape, dtype):
    state = np.uint32([1, 2, 0xFFFFFFF0, 0xFFFFFFFF])
    algorithm = getattr(lax.RandomAlgorithm, algorithm)
    return (lambda state: lax.rng_bit_generator(state, shape, dtype, algorithm)), state


# Each case is a function and its arguments.
CASES = {
    "vectors": (lambda a, b: a * b + 1, x(160, 128), x(128)),
    "vectors with a tail": (lambda a: -a, x(20_003, dtype=bf16)),
    "vectors of two widths": (lambda a: a > 0, x(20_000, dtype=f64)),
    "rows that are not aligned": (lambda a: a[:, 1:-1] + a[:, 2:], x(130, 130)),
    "a dynamic slice": (
        lambda a, i: lax.dynamic_slice(a, (i, i), (128, 128)) + 1,
        x(140, 128),
        i32(7),
    ),
    "positions past 32 bits": (lambda a: jnp.arange(1 << 33)[:: 1 << 30] + a, x(8, dtype=i64)),
    "a transpose": (lambda a, b: a.mT + b, x(3, 70, 45), x(45, 70)),
    "a transpose of complex numbers": (lambda a: a.T[::-1], x(40, 50, dtype=c64)),
    "sums of short rows": (lambda a: a.sum(1), x(700, 10)),
    "sums of long rows": (lambda a: (a.sum(1), a.max(1)), x(5, 6000)),
    "a sum of all": (lambda a: a.sum(), x(100_000)),
    "a sum of all, not aligned": (lambda a: a.sum(), x(30_001, dtype=i64)),
    "sums of columns": (lambda a: (a.sum(0), a + 1), x(600, 200)),
    "sums of few columns": (lambda a: a.min(0), x(9000, 3, dtype=f64)),
    "sums across a transpose": (lambda a: a.transpose(2, 0, 1).sum((0, 1)), x(30, 20, 44)),
    "argmax": (lambda a: a.argmax(1), x(40, 1000, dtype=f16)),
    "softmax": (jax.nn.softmax, x(37, 1000)),
    "softmax of short rows": (jax.nn.softmax, x(3001, 7)),
    "softmax of rows past shared memory": (jax.nn.softmax, x(8, 9000)),
    "softmax of few long rows": (jax.nn.softmax, x(8, 17_000)),
    "layer norm and its gradient": (gradients(layer_norm), x(50, 384)),
    "attention": (jax.nn.dot_product_attention, *[x(2, 48, 4, 16)] * 3),
    "a product in bf16": (lambda a, b: a.T @ b, x(24, 40, dtype=bf16), x(24, 16, dtype=bf16)),
    "a product in f8": (
        lambda a: jnp.dot(a, a.T, preferred_element_type=f32),
        x(20, 30, dtype=jnp.float8_e4m3fn),
    ),
    "a product of reversed axes": (
        lambda a, b: jnp.einsum("bijk,kjl->lbi", a[:, ::-1], b),
        x(3, 9, 4, 5, dtype=c64),
        x(5, 4, 11, dtype=c64),
    ),
    "a product of integers": (
        lambda a, b: jnp.matmul(a, b, preferred_element_type=i32),
        x(2, 70, 35, dtype=i8),
        x(2, 35, 66, dtype=i8),
    ),
    "a vector by a matrix": (jnp.dot, x(500), x(500, 96)),
    "a matrix by a vector": (jnp.dot, x(50, 512, dtype=f16), x(512, dtype=f16)),
    "a convolution and its gradients": (
        gradients(convolve(strides=(2, 1))),
        x(2, 9, 8, 5),
        x(3, 3, 5, 6),
    ),
    "a convolution in groups": (
        gradients(convolve(("NCHW", "OIHW", "NCHW"), feature_group_count=2, rhs_dilation=(2, 1))),
        x(2, 6, 9, 8),
        x(8, 3, 3, 2),
    ),
    "a depthwise convolution": (
        gradients(convolve(feature_group_count=16)),
        x(2, 12, 12, 16),
        x(3, 3, 1, 16),
    ),
    "a convolution with long strides": (
        convolve(strides=(9, 1), padding=[(7, 9), (-1, 2)]),
        x(1, 12, 6, 2),
        x(2, 2, 2, 3),
    ),
    "a gather of rows": (lambda a, i: a[i], x(50, 24), below(50, 300)),
    "a scatter of integers": (
        lambda a, i, u: a.at[i].max(u),
        x(9, dtype=i32),
        below(12, 500),
        x(500, dtype=i32),
    ),
    "a scatter of a gather": (
        lambda a, i, j: jnp.zeros_like(a).at[j].add(a[i]),
        x(300, 6),
        below(300, 9000),
        below(310, 9000),
    ),
    "a scatter in batches": (
        jax.vmap(lambda a, i, u: a.at[i].min(u)),
        x(5, 7),
        below(8, 5, 60),
        x(5, 60),
    ),
    "a scatter of windows that overlap": (add_windows, x(40, 3), below(40, 50), x(50, 4, 3)),
    "a sort of short lines": (lambda a: jnp.argsort(a, 0), x(21, 70)),
    "a sort of a long line": (
        lambda a, b: lax.sort((a, b), num_keys=2),
        x(17_000, dtype=c64),
        x(17_000, dtype=i64),
    ),
    "the top few": (lambda a: lax.top_k(a, 5), x(2, 9000)),
    "the top many": (lambda a: lax.top_k(a, 2000), x(5000, dtype=bf16)),
    "any combiner, along rows": (compose_all(1), *[x(3, 5000, dtype=i32)] * 2),
    "any combiner, along columns": (compose_all(0), *[x(100, 9, dtype=i32)] * 2),
    "a combiner with a loop": (greatest_common_divisor, x(3, 80, dtype=i32)),
    "a scan of rows": (lambda a: lax.cumsum(a, 1), x(2, 40_000)),
    "a scan of columns": (lambda a: lax.cummax(a, 1, reverse=True), distinct(2, 1100, 9)),
    "a scan by any combiner": (compose_running(lambda n: (n, 0)), *[x(1500, dtype=i32)] * 2),
    "a backward scan by any combiner": (
        compose_running(lambda n: (0, n)),
        *[x(1500, dtype=i32)] * 2,
    ),
    "pooling and its gradient": (gradients(max_pool), x(2, 13, 12, 3)),
    "threefry": random_bits("RNG_THREE_FRY", (3, 7, 5), np.uint16),
    "philox": random_bits("RNG_PHILOX", (1001,), np.uint32),
    "real transforms": (lambda a: jnp.fft.irfft2(2 * jnp.fft.rfft2(a), a.shape[1:]), x(3, 60, 77)),
    "a long transform": (jnp.fft.ifft, x(2, 6144, dtype=c64)),
    "transforms of prime length": (jnp.fft.fft2, x(101, 37, dtype=c128)),
    "cholesky": (jnp.linalg.cholesky, definite(2, 135, 135)),
    "cholesky of complex numbers": (jnp.linalg.cholesky, definite(70, 70, dtype=c128)),
    "cholesky that fails": (
        lambda a: jnp.linalg.cholesky(a.at[0, 40, 40].set(-1)),
        definite(2, 70, 70),
    ),
    "a triangular solve": (
        lambda a, b: solve_triangular(a, b, lower=True),
        definite(2, 135, 135),
        x(2, 135, 3),
    ),
    "an adjoint solve": (
        lambda a, b: lax.linalg.triangular_solve(a, b, transpose_a=True, conjugate_a=True),
        definite(65, 65, dtype=c64),
        x(1, 65, dtype=c64),
    ),
    "a loop within a kernel": (collatz, i32(27)),
    "a scan over weights": (layers, x(24, 24), x(3, 24, 24)),
    "branches of large steps": (lambda i, a: lax.switch(i, [jnp.sin, jnp.abs], a), i32(1), x(5000)),
}
