"""JAX on our plugin, with four devices. test_plugin.py runs this in a process of its own."""

import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, serialize_executable
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).standard_normal((16, 8), np.float32)


def agrees_with_xla(function, *arguments, tolerance=1e-5):
    with jax.default_device(jax.devices("cpu")[0]):
        wanted = function(*arguments)
    found = function(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (ours.device.platform, theirs.device.platform) == ("ferrule", "cpu")
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def aligned(offset, count=1024):
    """Float32s that start `offset` bytes past a multiple of 256."""
    storage = np.zeros(4 * count + 512, np.uint8)
    return storage[-storage.ctypes.data % 256 + offset :][: 4 * count].view(np.float32)


def test_the_devices_are_ours():
    assert [str(device) for device in jax.devices()] == [f"ferrule:{n}" for n in range(4)]
    assert (
        jnp.ones(1 << 20).block_until_ready().device.memory_stats()["peak_bytes_in_use"] >= 4 << 20
    )


def test_eager_code_and_its_gradient():
    def loss(x):
        y = lax.scan(lambda h, row: (jnp.tanh(h + row), h), jnp.zeros(8), x)[1]
        return jax.nn.logsumexp(jnp.cumsum(jnp.sort(y) @ x.T, axis=1))

    agrees_with_xla(jax.value_and_grad(loss), X)
    agrees_with_xla(jax.jit(jax.value_and_grad(loss)), X)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_numbers_are_the_same(generator):
    def draw():
        first, second = jax.random.split(jax.random.key(7, impl=generator))
        return jax.random.normal(first, (100,)), jax.random.permutation(second, 20)

    agrees_with_xla(draw)


def test_64_bits():
    with jax.enable_x64():
        agrees_with_xla(lambda x: jnp.sin(x) @ x.T, X.astype(np.float64), tolerance=1e-13)
        double = jax.jit(lambda x: jax.pure_callback(lambda x: x + x, x, x))
        assert double(1 + 2.0**-40) == 2 + 2.0**-39


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.int4, jnp.float8_e4m3fn, bool, np.complex64])
def test_narrow_and_complex_types_come_back(dtype):
    values = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(jnp.asarray(values).T, values.T, strict=True)


def test_top_k_approximate_or_not():
    agrees_with_xla(lambda x: (lax.approx_max_k(x, 3), lax.top_k(x, 3)), X)


def test_a_donated_array_is_updated_in_place():
    before = jnp.asarray(X) + 0
    address = before.unsafe_buffer_pointer()
    after = jax.jit(lambda x: x + 1, donate_argnums=0)(before)
    assert before.is_deleted() and after.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(after, X + 1)


def test_donation_spares_numpy_arrays():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    source = aligned(0)
    ones = step(jax.device_put(source))
    view = np.asarray(ones)
    assert step(ones)[0] == 2 and (view == 1).all() and not source.any()


@pytest.mark.parametrize(
    "view", [X.T, X[::-2, 1:], np.broadcast_to(X[0], (3, 8)), X[:0], X[3, 4:5].reshape(())]
)
def test_strided_uploads(view):
    np.testing.assert_array_equal(jax.device_put(view), view, strict=True)


@pytest.mark.parametrize("offset", [0, 4, 16, 32, 64, 128])
def test_an_upload_shares_only_what_xla_would(offset):
    source = aligned(offset)
    ours, theirs = (jax.device_put(source, jax.devices(name)[0]) for name in ("ferrule", "cpu"))
    shared = [each.unsafe_buffer_pointer() == source.ctypes.data for each in (ours, theirs)]
    assert shared == [offset % 64 == 0] * 2


def test_a_refilled_batch_keeps_its_old_values():
    batch, total = aligned(16, 1 << 20), jax.jit(jnp.sum)
    sums = []
    for step in range(8):
        batch[:] = step
        sums.append(total(batch))
    assert [float(each) for each in sums] == [step << 20 for step in range(8)]


def test_a_shared_source_is_released():
    source = aligned(0)
    array, storage = jax.device_put(source), weakref.ref(source.base)
    del source
    gc.collect()
    assert storage() is not None
    del array
    gc.collect()
    assert storage() is None


def test_numpy_and_dlpack_see_the_arrays_own_memory():
    array = jnp.asarray(X) * 2
    views = np.asarray(array), np.from_dlpack(array), np.from_dlpack(array, device="cpu")
    assert {view.ctypes.data for view in views} == {array.unsafe_buffer_pointer()}
    array.delete()
    np.testing.assert_array_equal(views, [X * 2] * 3)

    imported = jnp.from_dlpack(aligned(0) + 1, device=jax.devices()[1])
    assert imported.device == jax.devices()[1] and imported.sum() == 1024


def test_ordered_effects_keep_their_order_across_devices(capsys):
    seen = []

    @jax.jit
    def count(start):
        def step(i, _):
            jax.debug.print("step {}", i, ordered=True)
            io_callback(lambda i: seen.append(int(i)), None, i, ordered=True)

        lax.fori_loop(start, start + 2, step, None)

    for start, device in zip(range(0, 8, 2), jax.devices(), strict=True):
        count(jax.device_put(start, device))
    jax.effects_barrier()
    assert seen == list(range(8))
    assert capsys.readouterr().out == "".join(f"step {i}\n" for i in range(8))


def test_a_callback_returns_values_and_may_use_jax():
    ours = jax.devices()[0]

    def inside(x):
        # Too long to run on the calling thread in any other place.
        large = jax.device_put(np.ones((300, 300), np.float32), ours)
        return jnp.sin(x), np.asarray(large @ large)[0, 0]

    result_types = X, jax.ShapeDtypeStruct((), np.float32)
    sines, product = jax.jit(lambda x: jax.pure_callback(inside, result_types, x))(X)
    np.testing.assert_allclose(sines, np.sin(X), atol=1e-6)
    assert product == 300


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (lambda x: {}["missing"], "KeyError: 'missing'"),
        (lambda x: x[0], "Incorrect output shape"),
        (lambda x: x > 0, "Incorrect output dtype"),
        (lambda x: (x, x), "Mismatched number of outputs"),
    ],
)
def test_a_failed_callback_raises_and_harms_nothing(callback, words):
    with pytest.raises(jax.errors.JaxRuntimeError, match=words):
        jax.jit(lambda x: io_callback(callback, X, x, ordered=True))(X).block_until_ready()
    assert jax.jit(lambda x: io_callback(lambda x: x, x, x, ordered=True))(1.0) == 1
    jax.effects_barrier()


def test_a_callback_goes_with_its_program():
    def callback(x):
        return x

    alive = weakref.ref(callback)
    assert jax.jit(partial(jax.pure_callback, callback, X))(X).shape == X.shape
    del callback
    jax.clear_caches()
    gc.collect()
    assert alive() is None


def test_checkify():
    def root(x):
        checkify.check(x >= 0, "{} is negative", x)
        checkify.debug_check(x < 9, "too large")
        return jnp.sqrt(x)

    checked = jax.jit(checkify.checkify(root))
    assert checked(4.0)[0].get() is None
    assert "-1.0 is negative" in checked(-1.0)[0].get()
    assert jax.jit(lambda x: (checkify.debug_check(x < 0, "unchecked"), x)[1])(1) == 1


def test_pmap_and_shard_map():
    columns = jax.pmap(lambda x: lax.psum(x, "i"), "i")(X[:4])
    np.testing.assert_allclose(columns, [X[:4].sum(0)] * 4, atol=1e-6)

    seen = []

    @jax.jit
    @jax.shard_map(mesh=Mesh(jax.devices(), "i"), in_specs=P("i"), out_specs=P("i"))
    def rotate(block):
        jax.debug.callback(lambda index: seen.append(int(index)), lax.axis_index("i"))
        return lax.ppermute(block, "i", [(n, (n + 1) % 4) for n in range(4)])

    np.testing.assert_array_equal(rotate(X), np.roll(X, 4, axis=0))
    jax.effects_barrier()
    assert sorted(seen) == [0, 1, 2, 3]


@pytest.mark.parametrize("spec", [P("x"), P(None, "y"), P(("y", "x")), P("y", "x")])
def test_a_sharded_jit_gives_each_device_its_piece(spec):
    mesh = Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("x", "y"))
    whole = np.arange(32, dtype=np.float32).reshape(8, 4)
    sharded = jax.device_put(whole, NamedSharding(mesh, spec))

    def function(a):
        return a + 1, a.T, a.sum(0)

    results = jax.jit(function)(sharded)
    assert results[0].sharding.is_equivalent_to(sharded.sharding, 2)
    for result, expected in zip(results, function(whole), strict=True):
        for shard in result.addressable_shards:
            np.testing.assert_array_equal(shard.data, expected[shard.index])
    with pytest.raises(NotImplementedError, match="shard_map"):
        jax.jit(lambda a: jax.debug.callback(id, a, partitioned=True))(sharded)


def test_arrays_move_between_devices_platforms_and_memories():
    array = jnp.asarray(X)
    pinned = NamedSharding(Mesh(jax.devices()[1:2], "i"), P(), memory_kind="pinned_host")
    rows = NamedSharding(Mesh(jax.devices(), "i"), P("i"))
    for place in jax.devices()[2], jax.devices("cpu")[0], rows, pinned:
        array = jax.device_put(array, place)
        np.testing.assert_array_equal(array, X)
    assert array.sharding == pinned
    assert jax.jit(jnp.negative, out_shardings=pinned)(X).sharding == pinned


def test_a_compiled_function_can_be_inspected_and_stored():
    compiled = jax.jit(jnp.tanh).lower(X).compile()
    assert "tanh" in compiled.as_text()
    assert compiled.memory_analysis().output_size_in_bytes == X.nbytes
    stored = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices()[:1])
    np.testing.assert_array_equal(loaded(X), compiled(X))


def test_what_cannot_run_is_an_exception():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"UNIMPLEMENTED.*@elsewhere"):
        jax.ffi.ffi_call("elsewhere", jax.ShapeDtypeStruct((), np.float32))(X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        np.asarray(jnp.ones((1 << 20, 1 << 20)))
