"""The GPU that tests use: the simulated driver or, with FERRULE_TEST_GPU=real, the machine's."""

import ctypes
import functools
import os
import subprocess
from pathlib import Path

import numpy as np

IS_REAL = os.environ.get("FERRULE_TEST_GPU") == "real"
MISSING_WAIT, EARLY_FREE, STRAY_KERNEL = 1, 2, 3


@functools.cache
def folder():
    """Where the simulator has the names of NVIDIA's libraries. It is built if need be."""
    if given := os.environ.get("FERRULE_TEST_SIMULATOR"):
        return Path(given)
    command = ["cargo", "run", "--quiet", "--locked", "--package", "ferrule-gpu-simulator"]
    return Path(subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip())


def environment():
    """The variables that give a process this GPU, and keep its kernels out of the user's cache."""
    if IS_REAL:
        return {"FERRULE_CACHE_DIR": ""}
    path = str(folder())
    return {"FERRULE_CACHE_DIR": "", "FERRULE_CUDA_PATH": path, "FERRULE_TEST_SIMULATOR": path}


class Driver:
    """One device as another library would see it, and the simulator's controls for it."""

    def __init__(self, ordinal=0):
        self.library = ctypes.CDLL("libcuda.so.1" if IS_REAL else str(folder() / "libcuda.so.1"))
        self.ordinal = ordinal
        self.context = ctypes.c_void_p()
        assert self.library.cuInit(0) == 0
        assert self.library.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), ordinal) == 0

    def call(self, name, *arguments):
        arguments = [ctypes.c_uint64(it) if isinstance(it, int) else it for it in arguments]
        assert self.library.cuCtxPushCurrent_v2(self.context) == 0
        status = getattr(self.library, name)(*arguments)
        assert self.library.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p())) == 0
        assert status == 0, f"{name} returned {status}"

    def made(self, name, *arguments):
        handle = ctypes.c_uint64()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle.value

    def stream(self):
        return self.made("cuStreamCreate", 1)

    def pinned(self, count):
        start = self.made("cuMemHostAlloc", 4 * count, 1)
        return np.ctypeslib.as_array((ctypes.c_float * count).from_address(start))

    def upload(self, values, stream=1):
        """Starts to fill new memory with floats, and gives its address."""
        staged, address = self.pinned(values.size), self.made("cuMemAlloc_v2", values.nbytes)
        staged[:] = values.ravel()
        self.call("cuMemcpyHtoDAsync_v2", address, staged.ctypes.data, values.nbytes, stream)
        return address

    def download(self, address, count, stream=1):
        """Starts to read floats, and gives the array that has them once the stream is idle."""
        staged = self.pinned(count)
        self.call("cuMemcpyDtoHAsync_v2", staged.ctypes.data, address, staged.nbytes, stream)
        return staged

    def synchronize(self, stream=1):
        self.call("cuStreamSynchronize", stream)

    def free_bytes(self):
        return self.made("cuMemGetInfo_v2", ctypes.byref(ctypes.c_uint64()))

    def pause(self, paused=True):
        self.library.simulatorPause(self.ordinal, int(paused))

    def plant(self, mistake):
        self.library.simulatorPlant(self.ordinal, mistake)

    def calls(self, function):
        return self.library.simulatorCalls(self.ordinal, function.encode())
