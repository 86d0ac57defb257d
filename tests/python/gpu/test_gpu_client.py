"""Finding the libraries and the devices, compiling, and replaying graphs."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import simulator
from jobs import fails
from programs import double

import ferrule

# A product between two kernels, so that there is something to replay.
LAYER = """
func.func @main(%x: tensor<48x64xT>, %w: tensor<64x40xT>) -> tensor<48x40xT> {
  %y = stablehlo.abs %x : tensor<48x64xT>
  %z = stablehlo.dot_general %y, %w, contracting_dims = [1] x [0]
    : (tensor<48x64xT>, tensor<64x40xT>) -> tensor<48x40xT>
  %out = stablehlo.negate %z : tensor<48x40xT>
  return %out : tensor<48x40xT>
}"""


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "ferrule", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def layer_inputs(seed, dtype=np.float32):
    random = np.random.default_rng(seed)
    return [random.integers(-1, 3, shape).astype(dtype) for shape in [(48, 64), (64, 40)]]


def test_a_client_describes_its_devices(make_client):
    client = make_client()
    (device,) = client.devices()
    assert isinstance(device, ferrule.GpuDevice) and isinstance(device, ferrule.Device)
    assert (client.platform, device.id, device.local_hardware_id) == ("gpu", 0, 0)
    assert "cuda" in client.platform_version and "NVIDIA" in device.device_vendor
    assert float(device.compute_capability) >= 8 and device.core_count > 0
    assert make_client(platform_name="cuda").devices()[0].platform == "cuda"
    assert not isinstance(ferrule.get_cpu_client().devices()[0], ferrule.GpuDevice)


def test_a_synchronous_client_waits_for_uploads(make_client):
    assert make_client(asynchronous=False).buffer_from_pyval(np.ones(1 << 20)).is_ready()


@pytest.mark.simulated
def test_allowed_devices_are_numbered_from_zero(make_client):
    assert make_client(None).device_count() == 8
    devices = make_client({5, 2}).devices()
    assert [(it.id, it.local_hardware_id, it.compute_capability) for it in devices] == [
        (0, 2, "9.0"),
        (1, 5, "8.0"),
    ]
    source = devices[1].client.buffer_from_pyval(np.ones(2, np.float32), devices[1])
    assert source.__dlpack_device__() == (2, 5)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"devices": [99]}, "device 99"),
        ({"devices": [-1]}, "-1"),
        ({"devices": []}, "no device"),
        ({"allocator": {"memory_fraction": 1.5}}, "memory_fraction"),
        ({"allocator": {"memory_fraction": float("nan")}}, "memory_fraction"),
        ({"node_id": 1}, "distributed_client"),
    ],
)
def test_wrong_options_are_named(make_client, options, cause):
    with fails("INVALID_ARGUMENT", cause):
        make_client(**options)


@pytest.mark.simulated
def test_with_no_driver_only_the_gpu_is_missing(in_new_process):
    script = """
    with fails("FAILED_PRECONDITION", "driver is missing", "libcuda.so.1"):
        ferrule.get_gpu_client()
    client = ferrule.get_cpu_client()
    x = client.buffer_from_pyval(np.ones(2, np.float32))
    assert not hasattr(x, "__cuda_array_interface__")
    print(client.compile(programs.double(2)).execute([x])[0].to_py())
    """
    assert in_new_process(script, FERRULE_CUDA_PATH="") == "[2. 2.]"


@pytest.mark.simulated
@pytest.mark.parametrize(
    "setting, value, cause",
    [("DEVICES", "0", "sees no GPU"), ("VERSION", "11080", "CUDA 11.8"), ("ARCH", "75", "7.5")],
)
def test_an_unfit_machine_is_explained(in_new_process, setting, value, cause):
    script = f"with fails('FAILED_PRECONDITION', {cause!r}): ferrule.get_gpu_client()"
    in_new_process(script, **{f"FERRULE_SIMULATOR_{setting}": value})


@pytest.mark.simulated
def test_a_library_that_lacks_a_function_is_an_error(in_new_process, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(np._core._multiarray_umath.__file__)
    script = "with fails('FAILED_PRECONDITION', 'has no cu'): ferrule.get_gpu_client()"
    in_new_process(script, FERRULE_CUDA_PATH=str(tmp_path))


@pytest.mark.simulated
@pytest.mark.parametrize("major, wheels", [(13, ["cu13"] * 2), (12, ["cuda_nvrtc", "cublas"])])
def test_libraries_are_found_in_wheels_when_first_needed(in_new_process, tmp_path, major, wheels):
    library = simulator.folder() / "libcuda.so.1"
    (tmp_path / library.name).symlink_to(library)
    for wheel, name in zip(wheels, ["nvrtc", "cublasLt"], strict=True):
        folder = tmp_path / "site" / "nvidia" / wheel / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"lib{name}.so.{major}").symlink_to(library)
    script = f"""
    import ml_dtypes, os, sys
    sys.path[:] = [site for site in sys.path if not os.path.isdir(f"{{site}}/nvidia")]
    layer = {LAYER.replace("T", "f32")!r}
    client = ferrule.get_gpu_client(allowed_devices=[0])
    assert client.buffer_from_pyval(np.arange(3)).to_py().tolist() == [0, 1, 2]
    with fails("FAILED_PRECONDITION", "NVRTC is missing", "pip install 'ferrule[cuda"):
        client.compile(layer)
    sys.path.append({str(tmp_path / "site")!r})
    ferrule.get_gpu_client(allowed_devices=[0]).compile(layer)
    """
    in_new_process(script, FERRULE_CUDA_PATH=str(tmp_path), FERRULE_SIMULATOR_VERSION=f"{major}000")


@pytest.mark.simulated
def test_a_device_newer_than_nvrtc_gets_ptx(in_new_process):
    script = """
    client = ferrule.get_gpu_client(allowed_devices=[0])
    x = client.buffer_from_pyval(np.ones(2, np.float32))
    print(client.compile(programs.double(2)).execute([x])[0].to_py())
    """
    assert in_new_process(script, FERRULE_SIMULATOR_ARCH="120") == "[2. 2.]"


def test_a_forked_child_is_told_and_keeps_its_results(in_new_process):
    script = """
    import os, warnings
    warnings.simplefilter("ignore")
    client = ferrule.get_gpu_client(allowed_devices=[0])
    x = client.buffer_from_pyval(np.arange(3))
    seen = x.to_py()
    if (child := os.fork()) == 0:
        assert seen.tolist() == [0, 1, 2]
        for call in lambda: client.buffer_from_pyval(1), ferrule.get_gpu_client:
            with fails("FAILED_PRECONDITION", "fork"):
                call()
        del x, client
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    """
    in_new_process(script)


def test_kernels_are_cached_on_disk(make_client, monkeypatch, tmp_path):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path))

    def run():
        client = make_client()
        x = client.buffer_from_pyval(np.ones(3, np.float32))
        assert client.compile(double(3)).execute([x])[0].to_py().tolist() == [2, 2, 2]
        (image,) = tmp_path.rglob("*.image")
        return image, image.stat().st_ino, image.read_bytes()

    image, _, contents = first = run()
    assert run() == first
    image.write_bytes(contents[:-1])
    assert len(run()[2]) == len(contents)


@pytest.mark.parametrize(
    "name, dtype",
    [("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("f32", np.float32), ("f64", np.float64)],
)
def test_replayed_launches_see_their_own_buffers(client, name, dtype):
    layer = client.compile(LAYER.replace("T", name))
    # More sets of addresses than have graphs, each often enough to get one.
    for seed in range(12):
        arrays = layer_inputs(seed, dtype)
        inputs = [client.buffer_from_pyval(array) for array in arrays]
        x, w = (array.astype(np.float64) for array in arrays)
        for _ in range(3):
            np.testing.assert_array_equal(layer.execute(inputs)[0].to_py(), -abs(x) @ w)
        layer.keep_alive(inputs)


@pytest.mark.simulated
def test_a_straight_program_replays_as_a_graph(client, driver):
    layer = client.compile(LAYER.replace("T", "f32"))
    inputs = [client.buffer_from_pyval(array).block_until_ready() for array in layer_inputs(0)]
    functions = ["cuLaunchKernel", "cuGraphInstantiate", "cuGraphLaunch", "cuModuleLoadData"]
    before = np.array([driver.calls(function) for function in functions])
    driver.pause()
    for _ in range(20):
        layer.execute(inputs)
    after = np.array([driver.calls(function) for function in functions])
    # Its two kernels are launched once, and captured once.
    assert (after - before).tolist() == [4, 1, 19, 0]


def test_the_command_line_reaches_the_gpu(tmp_path):
    report = command("info").partition("gpu:\n")[2]
    assert all(part in report for part in ["gpu:0 (", "compute capability", "NVRTC: 1", "NCCL: "])
    (tmp_path / "double.mlir").write_text(double(2))
    np.save(tmp_path / "x.npy", np.array([1, 2], np.float32))
    output = command("run", tmp_path / "double.mlir", "-i", tmp_path / "x.npy", "--client", "gpu")
    assert "[2, 4]" in output
