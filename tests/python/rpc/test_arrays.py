import os

import ml_dtypes
import numpy as np
import pytest
import remote
from jobs import fails, together, until
from remote import echo, run

import ferrule
from ferrule import rpc

pytestmark = pytest.mark.usefixtures("trio")

GRID = np.arange(300 * 200, dtype=np.float32).reshape(300, 200)
ARRAYS = {
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.int8),
    "small": GRID[:2].copy(),
    "large": GRID,
    "transposed": GRID.T,
    "strided": GRID[::-1, ::2],
    "broadcast": np.broadcast_to(GRID[0], (50, 200)),
    "read-only": np.frombuffer(b"abcd", np.uint8),
    "big-endian": GRID.astype(">i4"),
    "bool": GRID > 9,
    "bfloat16": GRID.astype(ml_dtypes.bfloat16),
    "float8": GRID[0].astype(ml_dtypes.float8_e4m3fn),
    "dates": np.arange(5).astype("datetime64[D]"),
    "text": np.array(["a", "bcd"]),
    "records": np.array([(1, 2.5)], [("n", "i2"), ("x", "f8")]),
    "objects": np.array([None, "x", 3], object),
    "masked": np.ma.masked_greater(GRID[0], 9),
}


@pytest.mark.parametrize("to", ["a", "main"])
def test_arrays_arrive_as_they_were(to):
    for name, back in rpc.rpc_sync(to, echo, ({"in": [ARRAYS]},))["in"][0].items():
        array = ARRAYS[name]
        assert (type(back), back.dtype, back.shape) == (type(array), array.dtype, array.shape), name
        assert back.tolist() == array.tolist(), name
        assert back.flags.writeable and not np.shares_memory(back, array), name
    one, other = rpc.rpc_sync(to, echo, ((GRID, GRID),))
    assert one is other


def test_buffers_arrive_as_buffers():
    client = ferrule.get_cpu_client(num_devices=2)
    for name in "scalar", "empty", "large", "bfloat16":
        buffer = client.buffer_from_pyval(ARRAYS[name], client.devices()[1])
        (back,) = rpc.remote("a", echo, ([buffer],)).to_here()
        assert isinstance(back, ferrule.Buffer) and back.dtype == buffer.dtype
        assert np.array_equal(np.asarray(back), ARRAYS[name])


def test_a_large_array_is_copied_once_into_shared_memory_and_used_there(trio):
    def sent():
        return [remote.count(f"agent.bytes_sent{it}") for it in ("", "_in_shared_memory")]

    source = "array.ctypes.data, open('/proc/self/maps').read()"
    buffer = ferrule.get_cpu_client().buffer_from_pyval(GRID)
    for array in GRID, ARRAYS["strided"], buffer:
        before = sent()
        text = (
            source.replace("ctypes.data", "unsafe_buffer_pointer()") if array is buffer else source
        )
        address, maps = rpc.rpc_sync("a", run, (text,), {"array": array})
        in_all, shared = np.subtract(sent(), before)
        assert array.nbytes < in_all < array.nbytes + 1000
        spans = [line.split()[0].split("-") for line in maps.splitlines() if "memfd:" in line]
        is_shared = any(int(start, 16) <= address < int(end, 16) for start, end in spans)
        assert (shared, is_shared) == ((array.nbytes, True) if trio == "auto" else (0, False))


def test_arguments_may_change_as_soon_as_the_call_has_started():
    array, futures = np.empty(1 << 19, np.int32), []
    for value in range(20):
        array[:] = value
        futures.append(rpc.rpc_async("a", echo, (array,)))
    results = [future.wait() for future in futures]
    assert [(it.min(), it.max()) for it in results] == [(value, value) for value in range(20)]


def test_all_sizes_from_many_threads():
    def calls(seed):
        random, kept = np.random.default_rng(seed), []
        for _ in range(40):
            sizes = (2 ** random.uniform(0, 20, random.integers(1, 5))).astype(int)
            arrays = [np.frombuffer(random.bytes(size), np.uint8) for size in sizes]
            back = rpc.rpc_sync(random.integers(3), echo, (arrays,))
            kept = [*kept[-5:], *zip(arrays, back, strict=True)]
            assert all(np.array_equal(*pair) for pair in kept)

    together(range(4), calls)


def test_more_arrays_than_segments_and_idle_memory_goes_back():
    before = remote.shared_mappings()
    arrays = [np.full(1 << 15, at % 256, np.uint8) for at in range(1200)]
    assert all(map(np.array_equal, rpc.rpc_sync("b", echo, (arrays,)), arrays))
    until(lambda: remote.shared_mappings() <= before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_what_had_arrived_and_cannot_call():
    array, rref = rpc.rpc_sync("a", np.ones, (1 << 16,)), rpc.remote("a", echo, (7,))
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(wait, 1)
            with pytest.raises(RuntimeError, match="fork"):
                rpc.rpc_sync("a", echo, (1,))
            with fails("FAILED_PRECONDITION", "fork"):
                rref.to_here()
            del rref
            os._exit(int(array.min() != 1))
        finally:
            os._exit(2)
    del array
    others = [rpc.rpc_sync("a", np.zeros, (1 << 16,)) for _ in range(20)]
    os.write(go, b".")
    assert os.waitpid(child, 0)[1] == 0 and not np.any(others) and rref.to_here() == 7
    os.close(wait), os.close(go)


def test_a_message_over_the_limit_is_refused():
    with fails("RESOURCE_EXHAUSTED", "64 GiB"):
        rpc.rpc_sync("a", echo, (np.broadcast_to(np.uint8(0), (65 << 30,)),))
    with fails("RESOURCE_EXHAUSTED", "64 GiB"):
        rpc.rpc_sync("a", np.broadcast_to, (np.uint8(0), (65 << 30,)))
    assert rpc.rpc_sync("a", echo, (1,)) == 1
