"""How NumPy arrays, JAX arrays and Ferrule's own objects travel."""

import functools
import importlib
import sys
from typing import Any

import numpy as np

from ferrule import _native
from ferrule._types import GpuAllocatorConfig
from ferrule.rpc._pickling import Packer, Reducer, incoming
from ferrule.rpc._rref import RRef

Array = np.ndarray[Any, Any]


def find_reducer(kind: type) -> Reducer | None:
    if kind is np.ndarray:
        return _reduce_numpy
    if kind is _native.Buffer:
        return _reduce_buffer
    if issubclass(kind, RRef):
        return lambda packer, rref: rref._reduce_for(packer)
    jax = sys.modules.get("jax")
    is_jax = jax is not None and kind.__module__.startswith("jaxlib")
    return _reduce_jax if is_jax and hasattr(kind, "addressable_shards") else None


def _reduce_numpy(packer: Packer, array: Array) -> Any:
    dtype, flags = array.dtype, array.flags
    if dtype.hasobject or not array.nbytes:
        return NotImplemented
    if flags.c_contiguous or flags.f_contiguous:
        index = packer.attach(array)
    else:
        blob, index = packer.stage(array.nbytes)
        np.ndarray(array.shape, dtype, blob)[...] = array
    order = "F" if flags.f_contiguous and not flags.c_contiguous else "C"
    # A name is far quicker to pickle than a dtype, and says all about the plain ones.
    is_plain = dtype.isbuiltin == 1 and dtype.kind in "biufc"
    return _rebuild_numpy, (index, array.shape, dtype.char if is_plain else dtype, order)


def _rebuild_numpy(index: int, shape: tuple[int, ...], dtype: Any, order: Any) -> Array:
    return np.ndarray(shape, dtype, incoming.message[0][index], order=order)


def _device_name(platform: str, index: int) -> str:
    name = f"{'cuda' if platform == 'gpu' else platform}:{index}"
    return "cpu" if name == "cpu:0" else name


def _pick(devices: list[Any], name: str) -> Any:
    index = int(name.partition(":")[2] or 0)
    if index >= len(devices):
        raise RuntimeError(f"the device map names {name}, but this worker has {len(devices)} such")
    return devices[index]


def _reduce_buffer(packer: Packer, buffer: _native.Buffer) -> Any:
    device = buffer.device()
    if isinstance(device, _native.GpuDevice):
        name = _device_name("gpu", int(device.local_hardware_id))
    else:
        index = [each.id for each in device.client.local_devices()].index(device.id)
        name = _device_name("cpu" if device.platform == "interpreter" else device.platform, index)
    target = packer.place(name)
    return _rebuild_buffer, (buffer.to_py(), target)


def _rebuild_buffer(array: Array, target: str) -> _native.Buffer:
    if target.startswith("cuda:"):
        return _gpu_client(int(target.removeprefix("cuda:"))).buffer_from_pyval(array)
    if not target.startswith("cpu"):
        raise RuntimeError(f"a Buffer can arrive on a CPU or a CUDA device, and not on {target}")
    client = _native.default_client()
    return client.buffer_from_pyval(array, _pick(client.local_devices(), target))


@functools.cache
def _gpu_client(ordinal: int) -> _native.Client:
    # The program's own client, or torch, has most of the memory.
    allocator = GpuAllocatorConfig(preallocate=False)
    return _native.get_gpu_client(allocator_config=allocator, allowed_devices=[ordinal])


def _reduce_jax(packer: Packer, array: Any) -> Any:
    first = min(array.devices(), key=lambda device: device.id)
    index = sys.modules["jax"].local_devices(backend=first.client).index(first)
    target = packer.place(_device_name(first.platform, index))
    return _rebuild_jax, (np.asarray(array), target, array.weak_type)


def _rebuild_jax(array: Array, target: str, is_weak: bool) -> Any:
    jax = importlib.import_module("jax")
    device = _pick(jax.local_devices(backend=target.partition(":")[0]), target)
    source: Any = array
    # Only a Python scalar makes a weak type, which an update keeps.
    if is_weak and array.ndim == 0:
        source = array.item()
    elif is_weak:
        source = jax.numpy.full(array.shape, array.dtype.type(0).item()).at[...].set(array)
    # An array on the default device is left free to move.
    result = jax.device_put(source, None if device == jax.local_devices()[0] else device)
    if result.dtype != array.dtype and not is_weak:
        raise RuntimeError(f"a JAX array of {array.dtype} needs jax_enable_x64 on its receiver too")
    return result
