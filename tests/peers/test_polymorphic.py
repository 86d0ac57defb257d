"""Shape-polymorphic programs from `jax.export`, against JAX on each shape."""

import numpy as np
import pytest

import ferrule

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


def scan_rows(x):
    return lax.scan(lambda total, row: (total + row, total * row), jnp.zeros(x.shape[1]), x)


def loop_with_sizes(x):
    def turn(i, y):
        return y + jnp.arange(x.shape[1]) * i + jnp.ones(x.shape).sum()

    return lax.fori_loop(0, x.shape[0], turn, x)


def slice_at_data(x):
    return lax.dynamic_slice(x, (jnp.argmax(x[:, 0]), jnp.argmin(x[0])), (1, x.shape[1] - 1))


def convolve(x):
    return lax.conv_general_dilated(x[None, None], jnp.ones((2, 1, 3, 3)), (2, 2), "SAME")


def attention_gradient(x):
    return jax.grad(lambda x: (jax.nn.softmax(x @ x.T) @ x).mean() * x.shape[0])(x)


FUNCTIONS = {
    "mean": lambda x: x - x.mean(0),
    "reshape": lambda x: x.reshape(-1)[::2],
    "concatenate": lambda x: jnp.concatenate([x, x[::-1], x[1:]]),
    "pad": lambda x: lax.pad(x, 1.0, [(x.shape[1], -1, 1), (0, 2, x.shape[0])]),
    "sizes": lambda x: jnp.zeros((x.shape[0] // 2, x.shape[1] % 3, x.shape[0] ** 2)) + x.shape[1],
    "gather": lambda x: x[jnp.argsort(x[:, 0])],
    "scatter": lambda x: x.at[jnp.arange(x.shape[0]) // 2].add(x),
    "cumsum": lambda x: jnp.cumsum(x, 1),
    "pool": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 1), "SAME"),
    "top_k": lambda x: lax.top_k(x, x.shape[1] - 1),
    "approx_top_k": lambda x: (lax.approx_max_k(x, x.shape[1] - 1), lax.approx_min_k(x, 1)),
    "cond": lambda x: lax.cond(x[0, 0] > 0, lambda: jnp.tile(x, 2), lambda: jnp.repeat(x, 2, 1)),
    "random": lambda x: jax.random.uniform(jax.random.key(1), x.shape),
    "rng_bit_generator": lambda x: jax.random.bits(jax.random.key(1, impl="rbg"), x.shape),
    "special": lambda x: jax.scipy.special.erf(x) + jnp.tril(x),
    "gamma": lambda x: lax.lgamma(x * x + 3) + lax.digamma(x * x + 3),
    **{
        f.__name__: f
        for f in (scan_rows, loop_with_sizes, slice_at_data, convolve, attention_gradient)
    },
}


def compile_exported(client, function, *shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), np.float32) for s in shapes
    ]
    return client.compile(jax.export.export(jax.jit(function))(*specs).mlir_module())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_shape_gives_what_jax_gives(name):
    client, function = ferrule.get_cpu_client(), FUNCTIONS[name]
    executable = compile_exported(client, function, "a, b", constraints=["a >= 2", "b >= 2"])
    for shape in [(2, 3), (7, 4), (2, 3)]:
        x = np.random.default_rng(shape).standard_normal(shape, np.float32)
        results = executable.execute([client.buffer_from_pyval(x)])
        for result, expected in zip(results, jax.tree.leaves(jax.jit(function)(x)), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            tolerance = 1e-5 if result.dtype == np.float32 else 0
            np.testing.assert_allclose(result.to_py(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5, 3), (2,)], "Division had remainder 1 when computing the value of 'b'"),
        ([(4, 3), (3,)], "Found inconsistency between dimension size .* \\(= 3\\)"),
        ([(0, 3), (0,)], "Expected value >= 1 for dimension variable 'b'"),
        ([(4, 4), (2,)], "tensor<\\?x3xf32>|f32\\[\\?, ?3\\]"),
    ],
)
def test_broken_constraints_are_explained_and_do_no_harm(shapes, message):
    client = ferrule.get_cpu_client()
    executable = compile_exported(client, lambda x, y: x[::2, 0] + y, "2 * b, 3", "b")

    def run(shapes):
        return executable.execute(
            [client.buffer_from_pyval(np.ones(s, np.float32)) for s in shapes]
        )

    with pytest.raises(ferrule.XlaRuntimeError, match=f"INVALID_ARGUMENT: .*({message})"):
        run(shapes)
    assert run([(4, 3), (2,)])[0].to_py().tolist() == [2, 2]


def test_donation_survives_specializing():
    client = ferrule.get_cpu_client()
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x + 1, donate_argnums=0))(spec)
    x = client.buffer_from_pyval(np.zeros(5, np.float32), force_copy=True)
    (y,) = client.compile(exported.mlir_module()).execute([x])
    assert x.is_deleted()
    assert y.to_py().tolist() == [1] * 5
