"""The GPU's kernels against the CPU's, on programs that JAX writes."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulator

import ferrule

HERE = Path(__file__).parent
CASES = runpy.run_path(str(HERE / "kernel_cases.py"))["CASES"]
WORKLOADS = runpy.run_path(str(HERE.parents[2] / "benchmarks/cpu/workloads.py"))["WORKLOADS"]

# Of the largest result. Sums of floats in another order, and functions, differ by less.
EPSILONS = 16


@pytest.fixture
def gpu(monkeypatch):
    for name, value in simulator.environment().items():
        monkeypatch.setenv(name, value)
    # Each buffer is then an allocation, whose bounds the simulator knows.
    config = ferrule.GpuAllocatorConfig(kind=ferrule.GpuAllocatorConfig.Kind.PLATFORM)
    return ferrule.get_gpu_client(allocator_config=config, allowed_devices=[0])


def lower(function, arguments):
    # For this platform, JAX writes factorizations and solves as StableHLO's own ops.
    with jax.enable_x64(True):
        jitted = jax.jit(function, keep_unused=True)
        return jax.export.export(jitted, platforms=["tpu"])(*arguments).mlir_module()


def run(client, text, arguments):
    results = client.compile(text).execute([*map(client.buffer_from_pyval, arguments)])
    return [np.asarray(result) for result in results]


@pytest.mark.parametrize("name", CASES)
def test_kernels_agree_with_the_cpu(gpu, name):
    function, *arguments = CASES[name]
    text = lower(function, arguments)
    expected = run(ferrule.get_cpu_client(), text, arguments)
    for got, want in zip(run(gpu, text, arguments), expected, strict=True):
        if jnp.issubdtype(want.dtype, jnp.inexact) and want.itemsize >= 4:
            largest = np.abs(np.nan_to_num(want)).max()
            allowed = EPSILONS * np.finfo(want.dtype).eps * largest
            np.testing.assert_allclose(got, want, rtol=0, atol=allowed, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


# The simulated driver would take too long to run these two kinds. It keeps their sources, which
# `make test-nvrtc` then compiles for real devices.
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_workloads_compile(gpu, name):
    function, arguments = WORKLOADS[name](np.random.default_rng(0))
    with jax.enable_x64(name.endswith("f64")):
        # As in benchmarks/gpu.py: JAX writes some functions differently for each platform.
        lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
        executable = gpu.compile(lowered.as_text())
    assert executable.get_compiled_memory_stats().output_size_in_bytes > 0


def test_kernels_with_64_bit_indices_compile(gpu):
    def everything(x, rows):
        sums = x.at[rows].add(x[rows]).T.cumsum(1)
        return jax.nn.softmax(x), sums.sum(1), jnp.sort(x), jnp.fft.rfft(x)

    arguments = jax.ShapeDtypeStruct((1 << 23, 1 << 10), np.float32), np.zeros(5000, np.int32)
    executable = gpu.compile(lower(everything, arguments))
    assert executable.get_compiled_memory_stats().output_size_in_bytes > 1 << 36
