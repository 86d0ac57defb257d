"""Plugins as back ends: our own, and stand-ins for those of other vendors and versions.

Nothing here may load a real libtpu, which looks for cloud addresses.
"""

import ctypes
import gc
import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import programs
import pytest

import ferrule

OWN = ferrule._native.__file__

SUM_OVER_REPLICAS = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "stablehlo.all_reduce"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}"""


@pytest.fixture
def stand_in(tmp_path):
    """Builds a plugin that passes its work on to ours."""

    def build(name="plugin.so", platform="tpu", version=(0, 114), slots=138, flags=()):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        macros = {"REAL": f'"{OWN}"', "PLATFORM": f'"{platform}"', "SLOTS": slots}
        macros["MAJOR"], macros["MINOR"] = version
        flags = [*flags, *(f"-D{name}={value}" for name, value in macros.items())]
        source = Path(__file__).with_name("stand_in.c")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-ldl", "-o", path], check=True)
        return path

    return build


@pytest.fixture
def no_libtpu(monkeypatch):
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    with monkeypatch.context() as hidden:
        hidden.setattr(importlib.util, "find_spec", lambda _: None)
        yield hidden


def last_options(path):
    return (ctypes.c_char * 1000).in_dll(ctypes.CDLL(path), "last_options").value.decode()


def assert_doubles(client):
    x = client.buffer_from_pyval(np.float32([1, 2, 3]))
    (y,) = client.compile(programs.double(3, donate=True)).execute([x])
    np.testing.assert_array_equal(y.copy_to_device(client.local_devices()[-1]), [2, 4, 6])
    assert x.is_deleted()


def test_our_own_library_is_a_plugin():
    client = ferrule.get_plugin_client(OWN, {"num_devices": 2})
    assert (client.platform, client.device_count()) == ("ferrule", 2)
    assert [type(device) for device in client.devices()] == [ferrule.Device] * 2
    assert_doubles(client)


def test_dlpack_shares_memory_both_ways():
    client, array = ferrule.get_plugin_client(OWN), np.arange(7, dtype=np.float32)[1:].reshape(2, 3)
    buffer = ferrule.from_dlpack(array, client=client, copy=False)
    assert programs.address(np.from_dlpack(buffer)) == programs.address(array)
    copy = ferrule.from_dlpack(array.T, client=client)
    view = np.from_dlpack(copy)
    assert programs.address(view) == copy.unsafe_buffer_pointer()
    del client, buffer, copy
    gc.collect()
    np.testing.assert_array_equal(view, array.T)


def test_sharded_execution():
    client, options = ferrule.get_plugin_client(OWN, {"num_devices": 3}), ferrule.CompileOptions()
    options.num_replicas = 3
    shards = [client.buffer_from_pyval(np.float32([1, 10**d.id]), d) for d in client.devices()]
    (sums,) = client.compile(SUM_OVER_REPLICAS, options).execute_sharded_on_local_devices([shards])
    np.testing.assert_array_equal(sums, [[3, 111]] * 3)


@pytest.mark.parametrize("asynchronous", [True, False])
def test_a_callback_may_launch_while_many_launches_wait(run_python, asynchronous):
    script = f"""
        import time
        from ferrule import ops
        client = ferrule.get_plugin_client({OWN!r}, {{"asynchronous": {asynchronous}}})
        negate, seen = ferrule.jit(ops.Neg, client=client), []

        def note(x):
            time.sleep(0.1 * (not seen))
            seen.append(np.asarray(negate(x)).item())
            return ()

        builder, shape = ferrule.XlaBuilder("send"), ferrule.Shape("s32[]")
        x, channel = ops.Parameter(builder, 0, shape), client.create_device_to_host_channel_handle()
        ops.SendToHost(x, ops.CreateToken(builder), shape, channel)
        callback = client.make_python_callback_from_host_send_and_recv(
            note, [shape], [], [channel], []
        )
        executable = client.compile(builder.build(x + 1), host_callbacks=[callback])
        values = [client.buffer_from_pyval(np.int32(0))]
        for _ in range(40):
            values = executable.execute(values)
        print(int(values[0]), sum(seen))
    """
    assert run_python(script) == "40 -780"


def test_processes_meet_through_the_coordinator():
    script = textwrap.dedent("""
        import sys, ferrule, numpy as np
        address, node, program = sys.argv[1], int(sys.argv[2]), sys.argv[3]
        with ferrule.get_distributed_runtime_client(address, node) as job:
            path, values = ferrule._native.__file__, {"num_nodes": 2, "num_devices": 1 + node}
            client = ferrule.get_plugin_client(path, values, distributed_client=job)
            options = ferrule.CompileOptions()
            options.num_replicas = 3
            own = client.local_devices()
            shards = [client.buffer_from_pyval(np.float32([1, d.id]), d) for d in own]
            (sums,) = client.compile(program, options).execute_sharded_on_local_devices([shards])
            print([d.process_index for d in client.devices()], np.array(sums).tolist())
    """)
    with ferrule.get_distributed_runtime_service("127.0.0.1:0", 2) as service:
        command = [sys.executable, "-c", script, service.address]
        nodes = [
            subprocess.Popen([*command, node, SUM_OVER_REPLICAS], stdout=subprocess.PIPE, text=True)
            for node in "01"
        ]
        said = [node.communicate(timeout=120)[0] for node in nodes]
    assert said == ["[0, 1, 1] [[3.0, 3.0]]\n", "[0, 1, 1] [[3.0, 3.0], [3.0, 3.0]]\n"]


def test_ctrl_c_ends_the_wait_for_other_processes():
    with (
        ferrule.get_distributed_runtime_service("127.0.0.1:0", 1) as service,
        ferrule.get_distributed_runtime_client(service.address, 0) as job,
    ):
        with pytest.raises(ValueError, match="num_nodes"):
            ferrule.get_plugin_client(OWN, distributed_client=job)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            ferrule.get_plugin_client(OWN, {"num_nodes": 2}, distributed_client=job)


def test_a_forked_child_gets_an_error(run_python):
    assert "fork" in run_python("""
        import os
        client = ferrule.get_plugin_client(ferrule._native.__file__)
        double, x = client.compile(programs.double(1)), client.buffer_from_pyval(np.float32([1]))
        if os.fork() == 0:
            try:
                double.execute([x])
            except ferrule.XlaRuntimeError as error:
                print(error, flush=True)
            del client, double, x
            os._exit(0)
        assert os.wait()[1] == 0
    """)


def test_options_keep_their_types_and_the_plugin_is_initialized_once(stand_in):
    path = stand_in()
    ferrule.get_plugin_client(path)
    options = {"a": "text", "b": np.int64(-3), "c": 0.5, "d": True, "e": (1, 2)}
    ferrule.get_plugin_client(str(path), options)
    assert last_options(path) == "a='text' b=-3 c=0.5 d=true e=1,2, "
    assert ctypes.c_int.in_dll(ctypes.CDLL(path), "initializations").value == 1
    with pytest.raises(TypeError, match=r'option "a" must be'):
        ferrule.get_plugin_client(path, {"a": None})
    with pytest.raises(ferrule.XlaRuntimeError, match=r"could not make a client.*colour"):
        ferrule.get_plugin_client(OWN, {"colour": "red"})


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize(("minor", "slots"), [(46, 97), (999, 190)])
def test_older_and_newer_versions_work(stand_in, platform, minor, slots):
    path = stand_in(platform=platform, version=(0, minor), slots=slots)
    assert_doubles(ferrule.get_plugin_client(path, {"num_devices": 2}))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ({"version": (0, 45)}, r"FAILED_PRECONDITION.*version 0\.45.*0\.46.*newer build"),
        ({"version": (0, 56)}, r"FAILED_PRECONDITION.*version 0\.56"),
        ({"version": (1, 0)}, r"FAILED_PRECONDITION.*version 1\.0.*newer ferrule"),
        ({"slots": 9}, "UNIMPLEMENTED.*no function PJRT_Event_OnReady"),
        ({"flags": ["-DNO_TABLE"]}, "INVALID_ARGUMENT.*returned null"),
        ({"flags": ["-DGetPjrtApi=other"]}, "INVALID_ARGUMENT.*exports no GetPjrtApi"),
        ({"flags": ["-Ddlsym=absent"]}, "FAILED_PRECONDITION.*undefined symbol: absent"),
    ],
)
def test_a_library_that_we_cannot_talk_to_is_refused(stand_in, kind, message):
    with pytest.raises(ferrule.XlaRuntimeError, match=message):
        ferrule.get_plugin_client(stand_in(**kind))


def test_a_wrong_file_is_named(stand_in, tmp_path, monkeypatch):
    library = stand_in().read_bytes()
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("text.so").write_text("no library\n" * 10)
    Path("cut.so").write_bytes(library[:5000])
    Path("foreign.so").write_bytes(library[:18] + b"\xf3\0" + library[20:])
    for name, message in [
        ("libc.so.6", "NOT_FOUND.*no such file"),
        ("folder", "INVALID_ARGUMENT.*not a file"),
        ("text.so", "INVALID_ARGUMENT.*not a shared library"),
        ("cut.so", "DATA_LOSS.*cut short"),
        ("foreign.so", "INVALID_ARGUMENT.*not built for"),
    ]:
        with pytest.raises(ferrule.XlaRuntimeError, match=message) as refusal:
            ferrule.get_plugin_client(name)
        assert name in str(refusal.value)
    assert_doubles(ferrule.get_plugin_client("plugin.so"))


def test_a_tpu_has_its_place_and_memory_of_its_own(stand_in):
    client = ferrule.get_plugin_client(stand_in(), {"num_devices": 4})
    device = client.devices()[3]
    assert isinstance(device, ferrule.TpuDevice) and isinstance(device, ferrule.Device)
    assert repr(device) == "TpuDevice(id=3, process_index=0, coords=(1,0,0), core_on_chip=1)"
    assert (device.coords, device.core_on_chip, device.platform) == ([1, 0, 0], 1, "tpu")
    for dtype in programs.ALL_TYPES.values():
        array = np.arange(6).reshape(2, 3).astype(dtype)
        buffer = client.buffer_from_pyval(array.T, device)
        assert buffer.device() is device and buffer.to_py().tobytes() == array.T.tobytes()
    with pytest.raises(BufferError, match="tpu:3"):
        np.from_dlpack(client.buffer_from_pyval(np.ones(2), device))


def test_dlpack_names_a_cuda_plugins_memory(stand_in):
    client = ferrule.get_plugin_client(stand_in(platform="cuda"), {"num_devices": 2})
    buffer = client.buffer_from_pyval(np.float32([1, 2]), client.devices()[1])
    assert buffer.__dlpack_device__() == (2, 1)
    for copy in False, True:
        back = ferrule.from_dlpack(buffer, client=client, copy=copy)
        assert (back.unsafe_buffer_pointer() != buffer.unsafe_buffer_pointer()) == copy
        assert back.device() is buffer.device() and back.to_py().tolist() == [1, 2]


def test_a_missing_libtpu_says_what_to_install(no_libtpu):
    with pytest.raises(ferrule.XlaRuntimeError, match=r"NOT_FOUND.*pip install libtpu"):
        ferrule.get_tpu_client()
    with pytest.raises(ferrule.XlaRuntimeError, match="max_inflight_computations"):
        ferrule.get_tpu_client(0)


def test_libtpu_is_looked_for_in_order(stand_in, no_libtpu, tmp_path, monkeypatch):
    def assert_loads(path, limit):
        client = ferrule.get_tpu_client(limit)
        assert last_options(path) == f"max_inflight_computations={limit} "
        assert isinstance(client.devices()[0], ferrule.TpuDevice)
        assert_doubles(client)

    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/none:{tmp_path}/lib")
    assert_loads(stand_in("lib/libtpu.so"), 1)

    packaged = stand_in("libtpu/libtpu.so")
    packaged.with_name("__init__.py").write_text("raise ImportError('only its folder is wanted')")
    monkeypatch.syspath_prepend(tmp_path)
    no_libtpu.undo()
    assert_loads(packaged, 2)

    monkeypatch.setenv("TPU_LIBRARY_PATH", str(tmp_path / "named.so"))
    with pytest.raises(ferrule.XlaRuntimeError, match=r"NOT_FOUND.*named\.so.*TPU_LIBRARY_PATH"):
        ferrule.get_tpu_client()
    assert_loads(stand_in("named.so"), 3)

    monkeypatch.setenv("TPU_LIBRARY_PATH", str(stand_in(platform="cpu")))
    with pytest.raises(ferrule.XlaRuntimeError, match="a plugin for cpu, not for TPUs"):
        ferrule.get_tpu_client()
