import dataclasses
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from ferrule import XlaRuntimeError, jit, ops, pmap, transfer_guard

F32 = np.float32


class Tensor:
    """Has nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def listed(value):
    return np.asarray(value).tolist()


def test_each_signature_is_traced_once(client):
    traces = []

    def scale(tree, factor, *, shift=0):
        traces.append(factor)
        return {"out": [value * factor + shift for value in tree], "none": None}

    scaled, x = jit(scale, static_argnums=1, client=client), F32([1, 2])
    for same in (
        x,
        client.buffer_from_pyval(x),
        Tensor(x),
        ferrule.from_dlpack(x),
        x.astype(">f4"),
    ):
        result = scaled([same], 2)
        assert (listed(result["out"]), result["none"], traces) == ([[2, 4]], None, [2])
        assert result["out"][0].client is client
    for other in (([x], 2.0), ([x], 3), ((x,), 2), ([x[:1]], 2), ([x.astype(int)], 2), ([x, x], 2)):
        scaled(*other)
    assert [listed(scaled([x], 2, shift=it)["out"]) for it in (1.0, 2.0)] == [[[3, 5]], [[4, 6]]]
    assert (len(traces), scaled.cache_size(), scaled.__name__) == (8, 8, "scale")


def test_equal_values_that_trace_differently_are_kept_apart():
    @dataclasses.dataclass
    class Holder:
        value: object = dataclasses.field(metadata={"static": True})

    by_position = jit(lambda value: np.asarray(value), static_argnums=0)
    by_field = jit(lambda holder: np.asarray(holder.value))
    for value in 2 * [0, 0.0, -0.0, False, (1, 2), (1.0, 2), ((0.0,),), ((-0.0,),)]:
        for found in (by_position(value), by_field(Holder(value))):
            assert repr(listed(found)) == repr(listed(value))
    assert by_position.cache_size() == by_field.cache_size() == 8


def test_a_trace_may_wait_for_another_threads():
    def scale(x, factor):
        return x * (factor or float(pool.submit(scaled, 1.0, 3).result(60)))

    scaled, pool = jit(scale, static_argnums=1), ThreadPoolExecutor(1)
    assert float(scaled(2.0, 0)) == 6
    pool.shutdown()


def test_python_numbers_take_the_type_of_arrays():
    step = jit(lambda x, rate: x * (1 - rate / 2))
    assert (step(F32(4), 1).dtype, float(step(F32(4), 0.5))) == (F32, 3)
    with pytest.raises(XlaRuntimeError, match="element types differ"):
        step(F32(4), np.float64(0.5))


def test_an_array_may_change_once_the_call_has_returned():
    square, x = jit(lambda x: x @ x), np.ones((300, 300), F32)
    results = [square(x), square(Tensor(x))]
    x[:] = 0
    assert all((np.asarray(result) == 300).all() for result in results)


def test_donation(client):
    update = jit(lambda state, step: {"w": state["w"] + step}, donate_argnums=0)
    w, step = (client.buffer_from_pyval(F32([1, 2]), force_copy=True) for _ in range(2))
    address = w.unsafe_buffer_pointer()
    assert update({"w": w}, step)["w"].unsafe_buffer_pointer() == address
    assert (w.is_deleted(), step.is_deleted()) == (True, False)
    with pytest.raises(XlaRuntimeError, match="donated"):
        update({"w": w}, step)
    array = F32([1, 2])
    assert (listed(update({"w": array}, step)["w"]), listed(array)) == ([2, 4], [1, 2])


def test_it_nests_binds_and_runs_where_its_buffers_are():
    class Model:
        @jit
        def inner(x, y):
            return ops.Exp(y) * x

        outer = jit(lambda self, x: Model.inner(x, F32(0)) + 1, static_argnums=0)

    client = ferrule.get_cpu_client(num_devices=2)
    result = Model().outer(client.buffer_from_pyval(F32(2), client.devices()[1]))
    assert (float(result), result.device()) == (3, client.devices()[1])
    assert jit(ops.Add)(Tensor(F32([1])), result).device() == client.devices()[1]


def test_bad_calls_raise_and_are_not_cached():
    add = jit(lambda x, y: x + y, static_argnums=1)
    with pytest.raises(TypeError, match="static_argnums"):
        add("text", 1)
    with pytest.raises(TypeError, match="must be hashable"):
        add(1, [])
    with pytest.raises(TypeError, match="missing 1 required"):
        add(1)
    with pytest.raises(TypeError, match="make the argument static"):
        jit(lambda x, count: x[:count])(F32([1, 2]), 1)
    leaked = []
    jit(leaked.append)(1)
    with pytest.raises(XlaRuntimeError, match="cannot be used in"):
        jit(lambda x: x + leaked[0])(1)
    assert (add.cache_size(), int(add(1, 2))) == (0, 3)


def test_threads_trace_once_and_a_cycle_is_collected():
    class Holder:
        traces = 0

        def __call__(self, x):
            self.traces += 1
            return x + 1

    holder, together = Holder(), threading.Barrier(4)
    holder.function = jit(holder)

    def call(number, function=holder.function):
        together.wait()
        return int(function(number))

    with ThreadPoolExecutor(4) as pool:
        assert (list(pool.map(call, range(4))), holder.traces) == ([1, 2, 3, 4], 1)
    dead = weakref.ref(holder)
    del holder, call
    gc.collect()
    assert dead() is None


def test_pmap():
    client = ferrule.get_cpu_client(num_devices=4)

    def center(x, scale):
        total = ops.CrossReplicaSum(x)
        return {"x": x * scale - total, "total": total, "id": ops.ReplicaId(x.builder)}

    out_axes = {"x": 0, "total": None, "id": 0}
    centered = pmap(center, (), 0, client, in_axes=(0, None), out_axes=out_axes)
    x = np.arange(6, dtype=F32).reshape(3, 2)
    first = centered(x, 2.0)
    assert (listed(first["x"]), listed(first["total"])) == (listed(2 * x - x.sum(0)), [6, 9])
    assert [shard.device().id for shard in first["id"]] == listed(first["id"]) == [0, 1, 2]
    wanted = np.asarray(first["x"]) - np.asarray(first["x"]).sum(0)
    assert listed(jit(lambda x: x[2])(first["x"])) == listed(first["x"][-1])
    second = centered(first["x"], 1.0)["x"].block_until_ready()
    assert (listed(second), second.shape, centered.cache_size()) == (listed(wanted), (3, 2), 1)
    assert first["x"][0].is_deleted()
    with transfer_guard("disallow"):
        assert listed(pmap(lambda x: -x)(second)) == listed(-wanted)
    backwards = pmap(lambda x: x, devices=client.devices()[2::-1])(second)
    assert ([it.device().id for it in backwards], listed(backwards)) == ([2, 1, 0], listed(wanted))
    assert listed(pmap(lambda x: x + 1)(client.buffer_from_pyval(x[:, 0]))) == [1, 3, 5]

    stored = pickle.loads(pickle.dumps(second))
    assert (second.ndim, listed(pmap(lambda x: x, client=client)(stored))) == (2, listed(wanted))

    with pytest.raises(XlaRuntimeError, match="each of 5 entries, but has 4"):
        centered(np.ones(5, F32), 1.0)
    with pytest.raises(ValueError, match="in_axes has 2 entries"):
        centered(x)
    for arguments in ((), (1.0,), (x, x.T)):
        with pytest.raises(ValueError, match="one size of first axis"):
            pmap(lambda *_: 0, client=client)(*arguments)


def test_collectives_that_xla_cannot_run():
    def program(x):
        builder = ferrule.XlaBuilder("max")
        ops.Max(*(ops.Parameter(builder, number, ferrule.Shape("f32[]")) for number in (0, 1)))
        groups = [[1, 0, 2]]
        return ops.CollectiveBroadcast(x, groups), ops.CollectiveReduce(x, builder.build(), groups)

    spread, most = pmap(program, client=ferrule.get_cpu_client(num_devices=3))(F32([1, 2, 3]))
    assert (listed(spread), float(most[1])) == ([2, 2, 2], 3)


@pytest.mark.parametrize(
    ("level", "implicit", "explicit"),
    [
        ("allow", "allowed", "allowed"),
        ("log", "logged", "allowed"),
        ("disallow", "refused", "allowed"),
        ("log_explicit", "logged", "logged"),
        ("disallow_explicit", "refused", "refused"),
    ],
)
def test_transfer_guard(caplog, level, implicit, explicit):
    client = ferrule.get_cpu_client(num_devices=2)
    add, x = jit(lambda x, y: x + y), F32([1])
    here, there = (client.buffer_from_pyval(x, device) for device in client.devices())

    def fate(transfer):
        caplog.clear()
        try:
            transfer()
        except XlaRuntimeError as error:
            assert "transfer of tensor<1xf32>" in str(error)
            return "refused"
        return "logged" if "transfer of tensor<1xf32>" in caplog.text else "allowed"

    with transfer_guard(level), ThreadPoolExecutor(1) as pool:
        assert {fate(lambda it=it: add(here, it)) for it in (x, there, Tensor(x))} == {implicit}
        assert fate(lambda: client.buffer_from_pyval(x)) == explicit
        assert fate(lambda: here.copy_to_device(there.device())) == explicit
        assert fate(lambda: np.asarray(add(here, here))) == "allowed"
        assert fate(lambda: pool.submit(add, x, x).result()) == "allowed"
    assert fate(lambda: add(x, x)) == "allowed"
    with pytest.raises(ValueError, match="must be one of"), transfer_guard("never"):
        pass
