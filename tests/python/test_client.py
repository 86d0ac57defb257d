import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import ALL_TYPES, double

import ferrule
from ferrule import CompileOptions, XlaRuntimeError

HUGE = """func.func @main() -> tensor<4000000x4000000xf32> {
  %all = stablehlo.iota dim = 0 : tensor<4000000x4000000xf32>
  return %all : tensor<4000000x4000000xf32>
}"""


def ones(client, size=2, device=None):
    return client.buffer_from_pyval(np.ones(size, np.float32), device, force_copy=True)


def test_a_client_describes_itself():
    client = ferrule.get_tfrt_cpu_client(num_devices=4)
    assert (client.platform, ferrule.get_interpreter_client().platform) == ("cpu", "interpreter")
    assert ferrule.__version__ in client.platform_version
    assert client.runtime_type == "ferrule"
    assert client.device_count() == client.local_device_count() == 4
    assert client.process_index() == client.host_id() == client.task_id() == 0
    devices = client.devices()
    assert devices == client.local_devices()
    for number, device in enumerate(devices):
        assert (device.id, device.platform, device.device_kind) == (number, "cpu", "cpu")
        assert device.process_index == device.host_id == device.task_id == 0
        assert device.client is client
        assert str(device) == f"cpu:{number}"
        assert device.num_threads >= 1
        assert not hasattr(device, "compute_capability")
    assert client.get_default_device_assignment(3) == devices[:3]
    assert client.get_default_device_assignment(2, 2) == [devices[:2], devices[2:]]
    with pytest.raises(XlaRuntimeError, match="5 replicas"):
        client.get_default_device_assignment(5)


@pytest.mark.parametrize("name", ["num_devices", "num_threads"])
@pytest.mark.parametrize("count", [0, -1])
def test_counts_must_be_positive(name, count):
    with pytest.raises(XlaRuntimeError, match=f"INVALID_ARGUMENT.*{name[4:]}"):
        ferrule.get_cpu_client(**{name: count})


def test_the_environment_sets_the_default_number_of_devices(monkeypatch):
    monkeypatch.setenv("FERRULE_CPU_DEVICES", "3")
    assert ferrule.get_cpu_client().device_count() == 3
    assert ferrule.get_cpu_client(num_devices=1).device_count() == 1
    monkeypatch.setenv("FERRULE_CPU_DEVICES", "many")
    with pytest.raises(XlaRuntimeError, match=r"FERRULE_CPU_DEVICES.*many"):
        ferrule.get_cpu_client()


def test_small_things():
    assert ferrule.bfloat16_dtype() == np.dtype(ALL_TYPES["bf16"])
    assert len(ferrule.PrimitiveType) == len(ALL_TYPES) + 4
    assert isinstance(ferrule.is_optimized_build(), bool)


def test_errors_carry_a_code_and_a_place(client):
    with pytest.raises(RuntimeError, match=r"^INVALID_ARGUMENT: 3:\d+: .*frobnicate") as caught:
        client.compile(double(2).replace("add", "frobnicate"))
    assert type(caught.value) is XlaRuntimeError
    assert caught.value.code == pickle.loads(pickle.dumps(caught.value)).code == "INVALID_ARGUMENT"


def test_programs_come_as_text_bytes_or_paths(client, tmp_path):
    path = tmp_path / "double.mlir"
    path.write_text(double(2), encoding="utf-16")
    forms = [double(2), double(2).encode(), bytearray(double(2).encode()), path]
    executables = [client.compile(form) for form in forms]
    executables.append(client.compile(executables[0].hlo_modules()[0].to_string()))
    assert len({executable.fingerprint for executable in executables}) == 1
    assert executables[0].fingerprint != client.compile(double(3)).fingerprint
    for executable in executables:
        assert executable.execute((ones(client),))[0].to_py().tolist() == [2, 2]
    with pytest.raises(FileNotFoundError):
        client.compile(tmp_path / "missing.mlir")
    with pytest.raises(TypeError, match=r"StableHLO.*int"):
        client.compile(3)
    with pytest.raises(TypeError, match=r"CompileOptions.*dict"):
        client.compile(double(2), {})
    with pytest.raises(TypeError, match="host_callbacks takes"):
        client.compile(double(2), host_callbacks=[print])


def test_wrong_arguments_are_named(client):
    executable = client.compile(double(2))
    with pytest.raises(XlaRuntimeError, match=r"parameter 0 .*2xf32.*2xf64"):
        executable.execute([client.buffer_from_pyval(np.ones(2))])
    with pytest.raises(XlaRuntimeError, match=r"expects 1 .*got 0"):
        executable.execute([])
    with pytest.raises(XlaRuntimeError, match=r"parameter 0 .*another client"):
        executable.execute([ones(ferrule.get_cpu_client())])
    with pytest.raises(TypeError, match=r"parameter 0 .*Buffer.*ndarray"):
        executable.execute([np.ones(2, np.float32)])
    with pytest.raises(TypeError, match="list of Buffers"):
        executable.execute(ones(client))


def test_options_place_a_program():
    client = ferrule.get_cpu_client(num_devices=2)
    first, second = client.devices()
    for assignment in [second], [[second]], [[1]], np.array([[1]]):
        options = CompileOptions()
        options.device_assignment = assignment
        executable = client.compile(double(2), options)
        assert executable.local_devices() == [second]
        assert executable.local_logical_device_ids() == [(0, 0)]
        assert executable.execute([ones(client, device=second)])[0].device() is second
        assert executable.execute([ones(client)], device=first)[0].device() is first
    for assignment in [[2]], [[-1]], [[0, 1]], []:
        with pytest.raises(XlaRuntimeError, match="INVALID_ARGUMENT"):
            client.compile(double(2), CompileOptions(device_assignment=assignment))
    repeated = client.compile(double(2), CompileOptions(num_partitions=2))
    assert repeated.local_logical_device_ids() == [(0, 0), (0, 1)]


def test_donation_reuses_owned_memory_and_spares_shared_memory(client):
    executable = client.compile(double(2, donate=True))
    owned = ones(client)
    pointer = owned.unsafe_buffer_pointer()
    assert executable.execute([owned])[0].unsafe_buffer_pointer() == pointer
    source = np.ones(2, np.float32)
    assert executable.execute([client.buffer_from_pyval(source)])[0].to_py().tolist() == [2, 2]
    assert source.tolist() == [1, 1]
    stats = executable.get_compiled_memory_stats()
    assert stats.argument_size_in_bytes == stats.output_size_in_bytes == 8
    assert stats.alias_size_in_bytes == 8
    assert stats.generated_code_size_in_bytes == executable.size_of_generated_code_in_bytes()


def test_a_failure_goes_to_whoever_waits(client):
    (result,), token = client.compile(HUGE).execute_with_token([])
    sharded = ferrule.ShardedToken([token])
    assert sharded.get_token(0) is token
    for waitable in token, sharded, result:
        with pytest.raises(XlaRuntimeError, match="RESOURCE_EXHAUSTED"):
            waitable.block_until_ready()
    assert result.is_ready()
    with pytest.raises(XlaRuntimeError, match="RESOURCE_EXHAUSTED"):
        np.asarray(result)
    with pytest.raises(XlaRuntimeError, match="RESOURCE_EXHAUSTED"):
        ferrule.get_cpu_client(asynchronous=False).compile(HUGE).execute([])


def test_live_objects_are_listed_newest_first():
    client = ferrule.get_cpu_client(num_devices=2)
    buffers = [ones(client, device=device) for device in client.devices() * 2]
    assert client.live_buffers() == buffers[::-1]
    buffers[0].delete()
    del buffers[3]
    assert [device.live_buffers() for device in client.devices()] == [[buffers[2]], [buffers[1]]]
    executables = [client.compile(double(size)) for size in (1, 2, 3)]
    assert client.live_executables() == executables[::-1]
    executables[0].delete()
    del executables[2]
    assert client.live_executables() == [executables[1]]
    assert executables[1].client is client
    with pytest.raises(XlaRuntimeError, match="deleted"):
        executables[0].execute([ones(client, 1)])


def test_freed_memory_is_pooled_until_defragment(client):
    device = client.devices()[0]
    pointer = ones(client, 1 << 20).unsafe_buffer_pointer()
    buffer = ones(client, 1 << 20)
    assert buffer.unsafe_buffer_pointer() == pointer
    assert device.memory_stats()["bytes_in_use"] == 4 << 20
    del buffer
    assert device.memory_stats()["pool_bytes"] >= 4 << 20
    client.defragment()
    assert device.memory_stats()["pool_bytes"] == device.memory_stats()["bytes_in_use"] == 0


def test_keep_alive_lasts_as_long_as_the_executable_even_in_a_cycle(client):
    class Kept:
        pass

    executable, kept = client.compile(double(2)), Kept()
    kept.executable, alive = executable, weakref.ref(kept)
    executable.keep_alive(kept)
    del kept
    gc.collect()
    assert alive() is not None
    del executable
    gc.collect()
    assert alive() is None


def test_serialized_executables_keep_their_options():
    client = ferrule.get_cpu_client(num_devices=2)
    original = client.compile(double(2), CompileOptions(device_assignment=[1]))
    stored = client.serialize_executable(original)
    assert client.deserialize_executable(stored).local_devices() == client.devices()[1:]
    other = ferrule.get_interpreter_client()
    loaded = other.deserialize_executable(stored, CompileOptions())
    assert loaded.execute([ones(other)])[0].to_py().tolist() == [2, 2]
    with pytest.raises(XlaRuntimeError, match="DATA_LOSS"):
        client.deserialize_executable(stored[:-1])
    with pytest.raises(XlaRuntimeError, match="not an executable"):
        client.deserialize_executable(double(2).encode())


@pytest.mark.parametrize("size", [8, 1 << 19])
def test_threads_share_an_executable(client, size):
    executable = client.compile(double(size, donate=True))

    def work(seed):
        buffer = client.buffer_from_pyval(np.full(size, seed, np.float32))
        for _ in range(5):
            (buffer,) = executable.execute([buffer])
        return np.unique(buffer).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[32 * seed] for seed in range(8)]


def test_the_stubs_match_the_extension(tmp_path):
    # These exist, but not under these names, or are of no use in a stub.
    names = ["Buffer.__buffer__", "Buffer.__release_buffer__", "Device.__getattr__", "__all__"]
    names += ["RpcBlob.__buffer__"]
    allowed = tmp_path / "allowed"
    allowed.write_text("\n".join(f"ferrule._native.{name}" for name in names))
    command = [sys.executable, "-m", "mypy.stubtest", "ferrule._native", "--concise"]
    command += ["--allowlist", allowed, "--ignore-unused-allowlist"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_wrong_options_and_file_names_are_named(client, tmp_path):
    for name, value in ("num_replicas", "2"), ("device_assignment", client.devices()[0]):
        with pytest.raises(TypeError, match=f"{name} must be"):
            client.compile(double(2), CompileOptions(**{name: value}))
    path = tmp_path / "double.mlir"
    path.write_text(double(2))
    with pytest.raises(XlaRuntimeError, match=r"pathlib\.Path"):
        client.compile(str(path))


def test_running_out_takes_the_idle_memory_of_other_clients(client):
    other = ferrule.get_cpu_client()
    other.buffer_from_pyval(np.ones(1 << 20), force_copy=True)
    assert other.devices()[0].memory_stats()["pool_bytes"] > 0
    with pytest.raises(XlaRuntimeError, match=r"RESOURCE_EXHAUSTED.* [1-9]\d* resident"):
        client.compile(HUGE).execute([])[0].block_until_ready()
    assert other.devices()[0].memory_stats()["pool_bytes"] == 0
