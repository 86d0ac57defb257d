"""What JAX prints is read, and what we print is read by jaxlib."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ferrule

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

ROOT = Path(__file__).parents[2]
MESH = jax.sharding.Mesh(np.array(jax.devices("cpu")[:1]), ("x",))
ROWS = jax.sharding.PartitionSpec("x")


def collectives(x):
    exchanged = lax.ppermute(x, "x", [(0, 0)]) + lax.all_to_all(x, "x", 0, 1, tiled=True)
    summed = lax.psum(x, "x") + lax.psum_scatter(x, "x", tiled=True)
    return exchanged + summed + lax.all_gather(x, "x", tiled=True) + lax.axis_index("x")


def convolution_gradient(x):
    def pooled(x):
        y = lax.conv_general_dilated(x[None, None], x[None, None, :2, :2], (2, 1), "SAME")
        return lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 2), "VALID").sum()

    return jax.grad(pooled)(x)


def constants(x):
    floats = np.array([np.nan, -np.inf, -0.0, 1e-30] * 50, np.float32)
    flags = np.arange(200) % 3 == 0
    nibbles = (np.arange(200) % 16 - 8).astype(jnp.int4)
    return jnp.where(flags, floats, x[0, 0]), jnp.where(x[0, 0] < 9, nibbles, nibbles[::-1]).astype(
        int
    )


FUNCTIONS = {
    "constraint": lambda x: lax.with_sharding_constraint(x * 2, jax.NamedSharding(MESH, ROWS)),
    "shard_map": jax.shard_map(collectives, mesh=MESH, in_specs=ROWS, out_specs=ROWS),
    "accuracy": lambda x: (
        lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST) + jnp.exp2(x) + jnp.log2(x * x)
    ),
    "algorithm": lambda x: lax.dot(x, x, precision=lax.DotAlgorithmPreset.F32_F32_F32),
    "composite": lambda x: lax.composite(lambda x, k: x * k, "my.scale")(x, k=2.0),
    "top_k": lambda x: (lax.top_k(x, 2), lax.approx_max_k(x, 2), lax.approx_min_k(x, 1, 0)),
    "switch": lambda x: lax.switch(x.argmax() % 2, [jnp.sin, jnp.cos], lax.optimization_barrier(x)),
    "scan": lambda x: lax.scan(lambda a, row: (a + row, jnp.sort(a * row)), x[0], x),
    "indexing": lambda x: x.at[jnp.array([1, 1])].add(x[:2])[::-1, x.argmin(0)],
    "spectrum": lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 1j),
    "convolution_gradient": convolution_gradient,
    "constants": constants,
}

OLDER_OPS = {
    'stablehlo.einsum %x, %x, config = "ab,cb->ca" : (!m, !m) -> !m': lambda x: x @ x.T,
    'stablehlo.einsum %x, %x, config = "ab,cd->da" : (!m, !m) -> !m': lambda x: np.outer(
        x.sum(0), x.sum(1)
    ),
    'stablehlo.unary_einsum %x, config = "ab->ba" : (!m) -> !m': lambda x: x.T,
    "stablehlo.dot %x, %x : (!m, !m) -> !m": lambda x: x @ x,
    "stablehlo.broadcast %row, sizes = [4] : (!v) -> !m": lambda x: np.tile([0, 1, 2, 3], (4, 1)),
    "chlo.broadcast_add %x, %row : (!m, !v) -> !m": lambda x: x + np.arange(4),
    '"stablehlo.torch_index_select"(%x, %picks) {dim = 1} : (!m, tensor<4xi32>) -> !m': lambda x: x[
        :, [3, 0, 0, 2]
    ],
}


def run(text, x):
    client = ferrule.get_cpu_client()
    executable = client.compile(text)
    results = executable.execute([client.buffer_from_pyval(x)])
    return [result.to_py() for result in results], executable.hlo_modules()[0].to_string()


def run_on_xla(text, x):
    from jax.extend.backend import get_backend, get_compile_options
    from jaxlib.xla_client import DeviceList

    backend = get_backend("cpu")
    devices = DeviceList(tuple(backend.devices()[:1]))
    executable = backend.compile_and_load(text, devices, get_compile_options(1, 1))
    return executable.execute([jax.device_put(x, devices[0])])


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((4, 4), np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_printed_form_is_one_program_that_xla_can_read_back(name, x):
    lowered = jax.jit(FUNCTIONS[name]).lower(x)
    expected = jax.tree.leaves(lowered.compile()(x))
    results, printed = run(lowered.as_text(), x)
    assert_close(results, expected)
    assert_close(run_on_xla(printed, x), expected)

    module = lowered.compiler_ir().operation
    for generic in (False, True):
        text = module.get_asm(print_generic_op_form=generic, enable_debug_info=True)
        assert run(text, x)[1] == printed


@pytest.mark.parametrize("op", OLDER_OPS)
def test_older_ops_mean_what_numpy_says(op, x):
    text = f"""!m = tensor<4x4xf32> !v = tensor<4xf32>
        func.func @main(%x: !m) -> !m {{
          %row = stablehlo.iota dim = 0 : !v
          %picks = stablehlo.constant dense<[3, 0, 0, 2]> : tensor<4xi32>
          %y = {op}
          return %y : !m
        }}"""
    assert_close(run(text, x)[0], [OLDER_OPS[op](x)])


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda lowered: lowered.as_text("hlo"), "HLO text"),
        (lambda lowered: lowered.compile().as_text(), "HLO text"),
        (
            lambda lowered: lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
            "binary data",
        ),
        (lambda lowered: lowered.compiler_ir().operation.get_asm(large_elements_limit=4), "elided"),
    ],
)
def test_other_exports_are_named(export, message, x):
    with pytest.raises(ferrule.XlaRuntimeError, match=f"{message}.*as_text"):
        ferrule.get_cpu_client().compile(export(jax.jit(constants).lower(x)))


def test_bytecode_is_named(x):
    exported = jax.export.export(jax.jit(jnp.sin))(x)
    with pytest.raises(ferrule.XlaRuntimeError, match=r"MLIR bytecode.*mlir_module"):
        ferrule.get_cpu_client().compile(exported.mlir_module_serialized)


def test_the_demo_step_is_the_one_that_its_script_exports():
    script = runpy.run_path(str(ROOT / "examples" / "demo" / "export_step.py"))
    random = np.random.default_rng(0)
    state = random.uniform(0, 1, (4, script["NUM_PARAMETERS"])).astype(np.float32)
    points = random.standard_normal((script["BATCH"], 2), np.float32)
    arguments = [*state, points, random.integers(5, size=script["BATCH"], dtype=np.int32)]

    client = ferrule.get_cpu_client()
    executable = client.compile(Path(ferrule.__file__).parent / "demo" / "step.mlir")
    results = executable.execute([client.buffer_from_pyval(array) for array in arguments])
    for result, expected in zip(results, jax.jit(script["step"])(*arguments), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)
