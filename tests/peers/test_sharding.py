"""Programs that span devices give each device what JAX's own CPU back end gives it."""

import subprocess
import sys

import numpy as np
import pytest

import ferrule

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec

DEVICES = jax.devices("cpu")
MESH = jax.sharding.Mesh(np.array(DEVICES).reshape(4, 2), ("x", "y"))
EXPLICIT = jax.sharding.Mesh(
    MESH.devices, ("x", "y"), axis_types=(jax.sharding.AxisType.Explicit,) * 2
)
LINE = jax.sharding.Mesh(np.array(DEVICES), ("i",))
CLIENT = ferrule.get_cpu_client(num_devices=8)


def on(*spec, mesh=MESH, **more):
    return jax.NamedSharding(mesh, P(*spec, **more))


def mapped(in_specs, out_specs, mesh=MESH, **more):
    return jax.shard_map(mesh=mesh, in_specs=in_specs, out_specs=out_specs, **more)


@mapped((P("x", "y"), P("y", None)), P("x", None))
def product(a, b):
    return lax.psum(a @ b, "y")


@mapped(P("x", "y"), P("x", "y"))
def collectives(a):
    moved = lax.ppermute(a, "x", [(0, 1), (1, 2), (2, 3)]) + lax.all_to_all(
        a, "y", 0, 0, tiled=True
    )
    summed = lax.psum_scatter(lax.all_gather(a, ("y", "x"), tiled=True), ("x", "y"), tiled=True)
    return moved + summed + lax.axis_index("y") + lax.pmax(a, "x")


@mapped(P("x"), P("x"), axis_names={"x"})
def partly_manual(a):
    return lax.with_sharding_constraint(a * 2, P(None, "y")) + lax.psum(a, "x")


@mapped(P("x"), P("x"), axis_names={"x"})
def nested(a):
    def inner(b):
        return b + lax.psum(b, "y") + lax.axis_index("x")

    return jax.shard_map(inner, in_specs=P(None, "y"), out_specs=P(None, "y"), axis_names={"y"})(a)


def training_step(a, b):
    return jax.value_and_grad(lambda b: jnp.mean(jnp.tanh(a @ b) ** 2))(b)


def loop(a, b):
    return lax.scan(lambda a, scale: (product(a, b) / scale, a), a, jnp.arange(8.0, 11.0))


# Each case is a function, and the sharding of each of its arguments, if it has one.
CASES = {
    "product": (product, on("x", "y"), on("y")),
    "product_of_other_shardings": (product, on(("y", "x")), on(None, "x")),
    "product_of_host_arrays": (product, None, None),
    "gradient": (jax.grad(lambda a, b: jnp.sum(product(a, b) ** 2), (0, 1)), on("x", "y"), on("y")),
    "collectives": (collectives, on("x", "y")),
    "partly_manual": (partly_manual, on("x", "y")),
    "nested": (nested, on("x", "y")),
    "loop": (loop, on("x", "y"), on("y")),
    "branches": (lambda a: lax.cond(a.sum() > 0, jnp.sin, jnp.ones_like, a), on("x")),
    "elementwise": (lambda a, b: jnp.where(a > 0, a, b), on("x"), on(None, "y")),
    "layout": (lambda a: (a.T, a.reshape(16, 4, 4), a[:, :3], jnp.stack([a, a])), on("x")),
    "reductions": (lambda a: (a.sum(0), a.max(1), a.sum(), a.argmax(1)), on("x", "y")),
    "gathered": (lambda a: (jnp.sort(a, 0), jnp.cumsum(a, 0), a[::-1]), on("x", "y")),
    "training_step": (training_step, on(("x", "y")), on()),
    "constraint": (lambda a: lax.with_sharding_constraint(a + 1, on("y", "x")), on("x")),
    "other_mesh": (lambda a: lax.with_sharding_constraint(a + 1, on("i", mesh=LINE)), on("y")),
    "fixed_result": (jax.jit(lambda a: a * 2, out_shardings=on(None, ("y", "x"))), on("x")),
    "unreduced": (
        lambda a, b: jnp.dot(a, b, out_sharding=on("x", unreduced={"y"}, mesh=EXPLICIT)),
        on("x", "y", mesh=EXPLICIT),
        on("y", mesh=EXPLICIT),
    ),
}


def pieces(array):
    by_device = {shard.device: shard.data for shard in array.addressable_shards}
    return [np.asarray(by_device[device]) for device in DEVICES]


def check(program, arguments, expected):
    executable = CLIENT.compile(program)
    stored = CLIENT.deserialize_executable(CLIENT.serialize_executable(executable))
    buffers = [[*map(CLIENT.buffer_from_pyval, pieces(a), CLIENT.devices())] for a in arguments]
    for each in (executable, stored):
        results = each.execute_sharded_on_local_devices(buffers)
        for result, wanted in zip(results, jax.tree.leaves(expected), strict=True):
            got = [piece.to_py() for piece in result]
            np.testing.assert_allclose(got, pieces(wanted), rtol=1e-4, atol=1e-4, strict=True)
    return executable.hlo_modules()[0].to_string()


def check_every_form(function, shardings):
    from jax._src.interpreters.mlir import make_ir_context
    from jaxlib import _jax
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    random = np.random.default_rng(0)
    arrays = [random.standard_normal((16, 16), np.float32) for _ in shardings]
    arrays = [
        a if s is None else jax.device_put(a, s) for a, s in zip(arrays, shardings, strict=True)
    ]
    lowered = jax.jit(function).lower(*arrays)
    compiled = lowered.compile()
    arguments = jax.device_put(tuple(arrays), compiled.input_shardings[0])
    expected = compiled(*arguments)

    text = lowered.as_text()
    printed = check(text, arguments, expected)
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True)
    assert CLIENT.compile(generic).hlo_modules()[0].to_string() == printed
    for version in ("1.0.0", stablehlo.get_current_version()):
        check(_jax.mlir.serialize_portable_artifact(text, version, True), arguments, expected)
    with make_ir_context():
        assert ir.Module.parse(printed).operation.verify()


@pytest.mark.parametrize("name", CASES)
def test_each_device_gets_its_piece(name):
    function, *shardings = CASES[name]
    check_every_form(function, shardings)


@pytest.mark.parametrize("name", ["product", "product_of_other_shardings", "fixed_result"])
def test_the_shardings_from_before_shardy(name):
    function, *shardings = CASES[name]
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        check_every_form(function, shardings)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)


def every_rule(a, b):
    """An op for each of the partitioner's rules, along axes that it mixes and that it does not."""
    picks, start = jnp.argsort(b, 2), jnp.argmax(b[0, 0])
    square = jnp.einsum("ijk,ilk->ijl", a, a) + 8 * jnp.eye(8)
    return [
        *(a.reshape(shape) for shape in [(64, 8), (8, 64), (2, 4, 8, 8), (16, 32), (8, 1, 4, 16)]),
        a.transpose(2, 0, 1) + b[0],
        a[2:6, :, ::2],
        a[:, ::-1],
        lax.dynamic_slice(a, (start, start, start), (8, 4, 8)),
        lax.dynamic_update_slice(a, b[:4], (start, start, start)),
        lax.pad(a, 1.0, [(0, 0, 0), (2, -2, 0), (0, 1, 1)]),
        jnp.concatenate([a, b], 1),
        *lax.top_k(a, 4),
        jnp.fft.rfft(a).real,
        lax.linalg.triangular_solve(square, b, left_side=True, lower=True),
        lax.reduce_window(a, -jnp.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID"),
        jax.grad(
            lambda a: lax.reduce_window(a, -jnp.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID").sum()
        )(a),
        jnp.take_along_axis(a, picks, 2),
        a[picks[0]],
        a.at[picks[0, 0]].add(b),
        jnp.einsum("ijk,kji->i", a, b),
        jnp.einsum("ijk,ljm->kilm", a, b),
        lax.conv(a, b[:, :, :3], (1,), "SAME"),
        lax.bitcast_convert_type(a, jnp.uint8),
        *(a.sum((0, 2)), a.min(1), a.argmin(0), (a > 2).any(), picks.sum(1)),
    ]


@pytest.fixture(scope="module")
def unsharded():
    arrays = list(np.random.default_rng(0).standard_normal((2, 8, 8, 8), np.float32))
    return arrays, jax.jit(every_rule)(*arrays)


SPECS = [("x", "y"), (None, "y", "x"), (("y", "x"),), ("y", None, "x"), (None, ("x", "y")), ()]


@pytest.mark.parametrize(("first", "second"), [*zip(SPECS, SPECS[1:] + SPECS[:1], strict=True)])
def test_no_sharding_changes_a_result(first, second, unsharded):
    arrays, expected = unsharded
    arguments = jax.device_put(arrays, [on(*first), on(*second)])
    traced = jax.jit(every_rule, out_shardings=on()).trace(*arguments)
    # For the CPU, JAX would write some of these ops as calls of LAPACK.
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    check(text, arguments, jax.device_put(expected, on()))


def test_pmap():
    function = jax.pmap(lambda a: a / lax.psum(a, "i"), "i")
    a = jax.device_put(np.arange(1, 25, dtype=np.float32).reshape(8, 3), on("i", mesh=LINE))
    check(function.lower(a).as_text(), [a], function(a))


def test_repeated_work_is_reported_once_and_only_when_it_happens():
    a = jax.device_put(np.ones((16, 16), np.float32), on("x", "y"))
    split, repeated = (jax.jit(f).lower(a).as_text() for f in (collectives, jnp.sort))
    script = """if True:
        import sys, ferrule
        client = ferrule.get_cpu_client(num_devices=8)
        for text in sys.argv[1:]:
            client.compile(text)
            print("compiled", file=sys.stderr)"""
    command = [sys.executable, "-c", script, split, repeated, repeated]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert [line == "compiled" for line in lines] == [True, False, True, True]
    assert "this sort is not split among the devices" in lines[1]
