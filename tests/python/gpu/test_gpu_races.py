"""Kernels that would race on a device, and give the right answer when their threads run in turn."""

import pytest

pytestmark = pytest.mark.simulated

HAND_OVER = "if (t == 0) *p = 1;\n__syncthreads();\np[1 + t] = *p;"
MIRROR = "__shared__ float s[64];\ns[t] = t;\n{}\np[t] = s[63 - t];"


@pytest.fixture
def launch(in_new_process):
    def launch(body, qualifier="", blocks=1):
        """Run blocks of 64 threads over the floats `p`, and return the driver's complaint."""
        source = f"""// simulated sm_90
        extern "C" __global__ void __launch_bounds__(64) k(char* {qualifier} bytes) {{
          float* p = (float*)bytes;
          unsigned t = threadIdx.x, b = blockIdx.x;
          {body}
        }}"""
        script = f"""
        import ctypes
        driver, words = simulator.Driver(), ctypes.c_char_p()
        module = driver.made("cuModuleLoadData", {source.encode()!r})
        kernel = driver.made("cuModuleGetFunction", module, b"k")
        address = ctypes.pointer(ctypes.c_uint64(driver.upload(np.zeros(256, np.float32))))
        grid = {blocks}, 1, 1, 64, 1, 1
        driver.call("cuLaunchKernel", kernel, *grid, 0, 1, ctypes.byref(address), 0)
        driver.library.cuCtxPushCurrent_v2(driver.context)
        if status := driver.library.cuStreamSynchronize(ctypes.c_uint64(1)):
            driver.library.cuGetErrorString(status, ctypes.byref(words))
            print(words.value.decode())
        """
        return in_new_process(script)

    return launch


def test_blocks_may_share_only_what_none_of_them_writes(launch):
    assert launch("p[64 * b + t] = p[128 + t];", blocks=2) == ""
    assert "races with another block" in launch("p[64 * (b + 1) + t] = p[64 * b + t];", blocks=2)


def test_shared_memory_needs_its_barrier(launch):
    assert launch(MIRROR.format("__syncthreads();")) == ""
    assert "a barrier is missing" in launch(MIRROR.format(""))


def test_what_passes_between_threads_is_not_restricted(launch):
    assert launch(HAND_OVER) == ""
    assert "__restrict__" in launch(HAND_OVER, "__restrict__")
