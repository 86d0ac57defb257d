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
    "gamma": lambda x: (lax.lgamma(x * x + 1), lax.digamma(x * x + 1)),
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


def run(text, *arguments):
    client = ferrule.get_cpu_client()
    executable = client.compile(text)
    results = executable.execute([*map(client.buffer_from_pyval, arguments)])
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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bytecode_of_an_export_gives_the_results_of_jax(name, x):
    function = jax.jit(FUNCTIONS[name])
    artifact = jax.export.export(function)(x).mlir_module_serialized
    assert_close(run(artifact, x)[0], jax.tree.leaves(function(x)))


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


def lower_for(platform, function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))


def both_forms(lowered):
    return lowered.as_text(), lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)


@pytest.mark.parametrize(
    ("preset", "rounded"),
    [
        ("BF16_BF16_F32", lambda x: x.astype(jnp.bfloat16)),
        ("TF32_TF32_F32", lambda x: lax.reduce_precision(x, 8, 10)),
        ("BF16_BF16_F32_X6", lambda x: x),
    ],
)
def test_an_algorithm_rounds_the_factors(preset, rounded, x):
    precision = lax.DotAlgorithmPreset[preset]
    factor = np.asarray(rounded(x), np.float64)
    for text in both_forms(lower_for("tpu", lambda x: lax.dot(x, x, precision=precision), x)):
        assert_close(run(text, x)[0], [factor @ factor])


@pytest.mark.parametrize(
    ("lhs", "rhs", "sizes", "numbers"),
    [
        ((7, 4), (3, 4, 2), [2, 0, 4], ((([1], [1]), ([], [])), [0], [0])),
        ((2, 7, 4), (3, 2, 4, 5), [[2, 0, 4], [1, 5, 1]], ((([2], [2]), ([0], [1])), [1], [0])),
        ((4, 7), (7, 2), [2, 0, 4], ((([1], [0]), ([], [])), [1], [])),
        ((2, 4, 7), (2, 7, 5), [[2, 0, 4], [1, 5, 1]], ((([2], [1]), ([0], [0])), [2], [])),
        ((6, 3, 4), (6, 4, 2), [2, 4], ((([2], [1]), ([0], [0])), [0], [])),
    ],
)
def test_ragged_products_are_those_of_jax(lhs, rhs, sizes, numbers):
    def product(*operands):
        return lax.ragged_dot_general(*operands, lax.RaggedDotDimensionNumbers(*numbers))

    random = np.random.default_rng(0)
    operands = [random.standard_normal(shape, np.float32) for shape in (lhs, rhs)]
    operands.append(np.int32(sizes))
    text = lower_for("tpu", product, *operands).as_text()
    assert "chlo.ragged_dot" in text
    assert_close(run(text, *operands)[0], [jax.jit(product)(*operands)])


def test_cumulative_ops_printed_for_a_gpu(x):
    def cumulative(x):
        return lax.cumsum(x, 1), lax.cummax(x, 0), lax.cumprod(x[0])

    for text in both_forms(lower_for("cuda", cumulative, x)):
        assert_close(run(text, x)[0], cumulative(x))


@pytest.mark.parametrize("rows", [0, 3])
def test_a_reversed_scan_gives_its_outputs_and_its_carry(rows, x):
    text = f"""!m = tensor<{rows}x4xf32> !v = tensor<4xf32>
        func.func @main(%x: !m, %start: !v) -> (!m, !v) {{
          %y:2 = chlo.scan(%x) inits (%start) dimension=0 attributes {{is_reverse = true}} {{
          ^bb0(%row: !v, %carry: !v):
            %next = stablehlo.subtract %row, %carry : !v
            stablehlo.return %carry, %next : !v, !v
          }} : (!m, !v) -> (!m, !v)
          return %y#0, %y#1 : !m, !v
        }}"""
    carry, outputs = lax.scan(lambda carry, row: (row - carry, carry), x[3], x[:rows], reverse=True)
    assert_close(run(text, x[:rows], x[3])[0], [outputs, carry])


def test_select_and_scatter_may_sum_in_a_wider_type():
    text = """!narrow = tensor<i8> !wide = tensor<i32>
        func.func @main(%x: tensor<3xi8>, %source: tensor<2xi8>, %start: !narrow) -> tensor<3xi32> {
          %y = "stablehlo.select_and_scatter"(%x, %source, %start) ({
          ^bb0(%a: !narrow, %b: !narrow):
            %keep = stablehlo.compare GE, %a, %b : (!narrow, !narrow) -> tensor<i1>
            stablehlo.return %keep : tensor<i1>
          }, {
          ^bb0(%a: !wide, %b: !wide):
            %sum = stablehlo.add %a, %b : !wide
            stablehlo.return %sum : !wide
          }) {window_dimensions = array<i64: 2>}
            : (tensor<3xi8>, tensor<2xi8>, !narrow) -> tensor<3xi32>
          return %y : tensor<3xi32>
        }"""
    (result,), _ = run(text, np.int8([-1, 5, 2]), np.int8([100, 120]), np.int8(1))
    assert result.tolist() == [1, 221, 1]


def test_a_convolution_may_number_its_axes(x):
    text = """func.func @main(%x: tensor<1x4x4xf32>) -> tensor<1x1x1xf32> {
          %y = "stablehlo.convolution"(%x, %x) {dimension_numbers = #stablehlo.conv<raw
            input_batch_dimension = 0, input_feature_dimension = 1, input_spatial_dimensions = [2],
            kernel_input_feature_dimension = 2, kernel_output_feature_dimension = 0,
            kernel_spatial_dimensions = [1], output_batch_dimension = 0,
            output_feature_dimension = 1, output_spatial_dimensions = [2]>
          } : (tensor<1x4x4xf32>, tensor<1x4x4xf32>) -> tensor<1x1x1xf32>
          return %y : tensor<1x1x1xf32>
        }"""
    assert_close(run(text, x[None])[0], [np.trace(x @ x)])


def test_an_asynchronous_op_finishes_at_once(x):
    text = """!m = tensor<4x4xf32> !row = tensor<1x4xf32>
        func.func @main(%x: !m) -> !row {
          %future = "stablehlo.async_start"(%x) ({
          ^bb0(%whole: !m):
            %row = stablehlo.slice %whole [2:3, 0:4] : (!m) -> !row
            stablehlo.return %row : !row
          }) : (!m) -> !stablehlo.future<!row>
          %y = "stablehlo.async_done"(%future) : (!stablehlo.future<!row>) -> !row
          return %y : !row
        }"""
    assert_close(run(text, x)[0], [x[2:3]])


def test_custom_calls_that_only_order_work_change_nothing(x):
    text = """!m = tensor<4x4xf32>
        func.func @main(%x: !m) -> !m {
          %future = stablehlo.custom_call @"all-gather-start"(%x) {mhlo.frontend_attributes = {
            async_collective_config =
              "{\\22all_gather_dimension\\22: 0, \\22replica_groups\\22: []}"
          }} : (!m) -> !m
          stablehlo.custom_call @dce_sink(%x) {has_side_effect = true} : (!m) -> ()
          %y = stablehlo.custom_call @"all-gather-done"(%future) : (!m) -> !m
          return %y : !m
        }"""
    assert_close(run(text, x)[0], [x])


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


def test_the_demo_step_is_the_one_that_its_script_exports():
    script = runpy.run_path(str(ROOT / "examples" / "demo" / "export_step.py"))
    random = np.random.default_rng(0)
    state = random.uniform(0, 1, (3, script["NUM_PARAMETERS"])).astype(np.float32)
    batches = script["WORKERS"], script["BATCH"]
    points = random.standard_normal((*batches, 2), np.float32)
    labels = random.integers(5, size=batches, dtype=np.int32)

    client = ferrule.get_cpu_client(num_devices=script["WORKERS"])
    executable = client.compile(Path(ferrule.__file__).parent / "demo" / "step.mlir")
    arguments = [*np.stack([state] * script["WORKERS"], axis=1), points, labels]
    shards = [[*map(client.buffer_from_pyval, it, client.devices())] for it in arguments]
    results = executable.execute_sharded_on_local_devices(shards)
    expected = jax.vmap(script["step"], axis_name="workers")(*arguments)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose([it.to_py() for it in result], wanted, rtol=1e-3, atol=1e-3)
