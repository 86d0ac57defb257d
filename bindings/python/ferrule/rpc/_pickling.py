"""Values as messages: a pickle, with arrays and references beside it."""

import copyreg
import importlib
import io
import pickle
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ferrule import _native
from ferrule.rpc._contexts import Context

Reducer = Callable[["Packer", Any], Any]
DeviceMap = Mapping[str, str] | None

# The module that has the reducers for the types of each package. It is imported on first use.
_CARRIERS = {
    "ferrule": "_arrays",
    "jax": "_arrays",
    "jaxlib": "_arrays",
    "numpy": "_arrays",
    "torch": "_tensors",
}
_MOST_KNOWN_TYPES = 4096
_reducers: dict[type, Reducer | None] = {}
registered: dict[type, Any] = {}
"""The table of ``internal._internal_rpc_pickler``, which as in torch applies to every message."""


def find_reducer(kind: type) -> Reducer | None:
    """How objects of a type travel, unless it is inside the pickle in their usual way."""
    if kind in _reducers:
        return _reducers[kind]
    reducer = None
    for base in kind.__mro__:
        if carrier := _CARRIERS.get(str(base.__module__).partition(".")[0]):
            reducer = importlib.import_module(f"ferrule.rpc.{carrier}").find_reducer(kind)
            break
    if len(_reducers) >= _MOST_KNOWN_TYPES:
        _reducers.clear()
    _reducers[kind] = reducer
    return reducer


class Packer(pickle.Pickler):
    """One message on its way to one worker."""

    __slots__ = ("agent", "context", "device_map", "parts", "references", "to")
    agent: _native.RpcAgent
    to: int
    context: Context | None
    device_map: DeviceMap
    parts: list[object]
    references: list[_native.RpcReference]

    def reducer_override(self, value: Any) -> Any:
        try:
            reducer = _reducers[type(value)]
        except KeyError:
            reducer = find_reducer(type(value))
        return NotImplemented if reducer is None else reducer(self, value)

    def attach(self, part: object) -> int:
        """Add bytes to the message, and return the index that the receiver finds them at."""
        self.parts.append(part)
        return len(self.parts) - 1

    def stage(self, length: int) -> tuple[Any, int]:
        """Like ``attach``, with memory to fill that the receiver can use in place."""
        blob = self.agent.stage(self.to, length)
        return blob, self.attach(blob)

    def place(self, device: str) -> str:
        """The receiver's device for an array on this one."""
        if self.device_map and device in self.device_map:
            return self.device_map[device]
        if device.partition(":")[0] == "cpu":
            return "cpu"
        raise RuntimeError(
            f"an array on {device} cannot go to {self.agent.member(self.to)[1]!r}, since no device "
            "map has that device: move it to the CPU, or have the caller use "
            "TensorPipeRpcBackendOptions.set_device_map"
        )


def pack(
    agent: _native.RpcAgent, to: int, value: object, context: Context | None, device_map: DeviceMap
) -> tuple[list[object], list[_native.RpcReference]]:
    file = io.BytesIO()
    packer = Packer(file, pickle.HIGHEST_PROTOCOL)
    packer.agent, packer.to, packer.context, packer.device_map = agent, to, context, device_map
    packer.parts, packer.references = [], []
    if registered:
        packer.dispatch_table = {**copyreg.dispatch_table, **registered}
    packer.dump(value)
    packer.parts.append(file.getvalue())
    return packer.parts, packer.references


class _Incoming(threading.local):
    """The blobs and references of the message that this thread is unpickling."""

    message: tuple[list[Any], list[_native.RpcReference]] = [], []


incoming = _Incoming()


def unpack(blobs: list[_native.RpcBlob], references: list[_native.RpcReference]) -> Any:
    if len(blobs) == 1 and not references:
        return pickle.loads(blobs[0])
    outer, incoming.message = incoming.message, (blobs, references)
    try:
        return pickle.loads(blobs[-1])
    finally:
        incoming.message = outer
