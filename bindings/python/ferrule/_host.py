"""The host's side of a program's callbacks, channels and feeds."""

import atexit
import itertools
import operator
import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule import _native, ops
from ferrule._builder import XlaBuilder, XlaOp, lift
from ferrule._errors import XlaRuntimeError
from ferrule._native import Device
from ferrule._shape import Shape, require_shape, shape_of
from ferrule._types import ChannelHandle
from ferrule.ops._control import PYTHON_TARGET

Array: TypeAlias = NDArray[Any]

# How long an exit waits for the launches that have callbacks.
_GRACE = 2.0

_channels = itertools.count(1)
_described: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()


def new_channel(kind: int) -> ChannelHandle:
    return ChannelHandle(next(_channels), kind)


class Callback:
    """A Python function, with the shapes that it takes and gives."""

    def __init__(
        self,
        function: Callable[..., Any],
        operands: Sequence[Shape],
        results: Sequence[Shape] | None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, but got {type(function).__name__}")
        self.function = function
        self.operands, self.results = [*map(require_shape, operands)], [*(results or ())]
        if any(require_shape(shape).is_tuple() for shape in self.operands + self.results):
            raise XlaRuntimeError("INVALID_ARGUMENT: a callback takes and gives arrays, not tuples")

    def __call__(self, *arrays: Array) -> list[Array]:
        """Tokens do not come from the program or go to it. The function sees each as None."""
        _check("the operands", arrays, self.operands)
        given = iter(arrays)
        values = self.function(*(next(given) if it.is_array() else None for it in self.operands))
        if not isinstance(values, tuple | list):
            values = () if values is None else (values,)
        if len(values) != len(self.results):
            raise ValueError(f"it must return {len(self.results)} values, not {len(values)}")
        pairs = zip(values, self.results, strict=True)
        results = [_as_array(value, shape) for value, shape in pairs if shape.is_array()]
        _check("the results", results, self.results)
        return results


def _as_array(value: object, shape: Shape) -> Array:
    """A Python number takes the type that is wanted, if that is of its kind or a wider one."""
    array, wanted = np.asarray(value), shape.element_type()
    fits = type(value) is int or (type(value) is float and "float" in wanted.name)
    return np.asarray(value, wanted if fits else array.dtype.newbyteorder("="))


def _check(what: str, arrays: Sequence[Array], shapes: Sequence[Shape]) -> None:
    wanted = [shape for shape in shapes if shape.is_array()]
    if [(it.dtype, it.shape) for it in arrays] != [(it.dtype, it.shape) for it in wanted]:
        found = [*map(shape_of, arrays)]
        raise XlaRuntimeError(f"INVALID_ARGUMENT: {what} must be {wanted}, not {found}")


class ChannelCallback(Callback):
    """One whose operands come by `send`, and whose results go by `recv`."""

    def __init__(
        self,
        function: Callable[..., Any],
        operands: Sequence[Shape],
        results: Sequence[Shape],
        sends: Sequence[ChannelHandle | int],
        recvs: Sequence[ChannelHandle | int],
    ) -> None:
        super().__init__(function, operands, results)
        self.sends, self.recvs = [*map(operator.index, sends)], [*map(operator.index, recvs)]
        counts = len({*self.sends}), len({*self.recvs})
        if counts != (len(self.operands), len(self.results)) or counts != (len(sends), len(recvs)):
            raise XlaRuntimeError("INVALID_ARGUMENT: each operand and result needs its own channel")
        # By thread, since a launch stays on one, and launches on several devices overlap.
        self.sent: dict[int, dict[int, Sequence[Array]]] = {}
        self.due: dict[int, dict[int, list[Array]]] = {}

    def take(self, channel: int, *arrays: Array) -> list[Array]:
        sent = self.sent.setdefault(threading.get_ident(), {})
        self.due.pop(threading.get_ident(), None)
        if channel in sent:  # An earlier launch failed halfway.
            sent.clear()
        sent[channel] = arrays
        if len(sent) == len(self.sends):
            self.run(self.sent.pop(threading.get_ident()))
        return []

    def run(self, sent: dict[int, Sequence[Array]]) -> None:
        results = iter(self(*(array for channel in self.sends for array in sent[channel])))
        pairs = zip(self.recvs, self.results, strict=True)
        due = {channel: [next(results)] if it.is_array() else [] for channel, it in pairs}
        self.due[threading.get_ident()] = due

    def give(self, channel: int) -> list[Array]:
        if channel not in self.due.get(threading.get_ident(), ()):
            if self.sends:
                raise RuntimeError(f"channel {channel} was read before all the operands were sent")
            self.run({})
        return self.due[threading.get_ident()].pop(channel)


def ends(callback: object) -> list[dict[int, Callable[..., list[Array]]]]:
    """What to call for each channel that the program sends on, and each that it receives on."""
    if not isinstance(callback, Callback):
        raise TypeError(
            "host_callbacks takes what a Client's make_python_callback_from_host_send_and_recv or "
            f"get_emit_python_callback_descriptor gives, not {callback!r}"
        )
    if not isinstance(callback, ChannelCallback):
        return [{}, {}]
    takers = {channel: partial(callback.take, channel) for channel in callback.sends}
    return [{**takers}, {channel: partial(callback.give, channel) for channel in callback.recvs}]


def describe_callback(
    function: Callable[..., Any], operands: Sequence[Shape], results: Sequence[Shape] | None
) -> tuple[int, Callback]:
    # At random, so that a program from another process finds none of this one's functions.
    descriptor = int.from_bytes(os.urandom(8)) >> 1
    _described[descriptor] = callback = Callback(function, operands, results)
    return descriptor, callback


def emit_callback(
    function: Callable[..., Any],
    builder: XlaBuilder,
    operands: Sequence[object],
    results: Sequence[Shape] | None,
    has_side_effect: bool,
) -> tuple[XlaOp, Callback]:
    values = [lift(builder, operand) for operand in operands]
    descriptor, callback = describe_callback(function, [it._type for it in values], results)
    builder._callbacks[callback] = None
    values.insert(0, lift(builder, np.uint64(descriptor)))
    shape = Shape.tuple_shape(callback.results)
    call = ops.CustomCall(builder, PYTHON_TARGET, values, shape, b"", has_side_effect)
    return call, callback


def serve(function: Callable[..., list[Array]] | None, *arrays: Array) -> list[Array] | str:
    """Runs a callback for a launch. With no function, the first array is a descriptor."""
    try:
        if function is None:
            if (function := _described.get(int(arrays[0]))) is None:
                return (
                    "the program calls a Python function that is gone, or is in another process; "
                    "pass the object that came with its descriptor in host_callbacks"
                )
            arrays = arrays[1:]
        return function(*arrays)
    except BaseException:
        return f"a Python callback failed: {traceback.format_exc()}"


def register_custom_call_target(name: str | bytes, fn: Any, platform: str = "cpu") -> None:
    """Name a C function for ``ops.CustomCall``, in programs that are compiled from now on.

    ``fn`` is a capsule, ctypes function or address of ``void fn(void *out, const void **in)``.
    ``in`` has a pointer to each operand. ``out`` is the result, or a table of them if there are
    several. All are in host memory and row-major.
    """
    import ctypes

    if platform.lower() not in ("cpu", "host"):
        raise XlaRuntimeError(f"UNIMPLEMENTED: targets run on the host, and not on {platform!r}")
    is_ctypes = isinstance(fn, ctypes._CFuncPtr | ctypes.c_void_p)  # type: ignore[attr-defined]
    pointer = ctypes.cast(fn, ctypes.c_void_p).value if is_ctypes else fn
    _native.register_c_target(name.decode() if isinstance(name, bytes) else name, pointer, fn)


def transfer_to_infeed(device: Device, value: object) -> None:
    def leaves(value: object) -> Iterator[object]:
        if isinstance(value, tuple):
            for member in value:
                yield from leaves(member)
        else:
            yield value

    _native.put_infeed(device, list(leaves(value)))


def transfer_from_outfeed(device: Device, shape: Shape) -> Any:
    def assemble(shape: Shape, arrays: Iterator[Array]) -> Any:
        if shape.is_tuple():
            return tuple(assemble(member, arrays) for member in shape.tuple_shapes())
        return next(arrays) if shape.is_array() else None

    wanted = list(require_shape(shape)._leaves())
    # An entry of another shape is kept, so that a second try can have it.
    arrays = _misread.pop(device, None)
    arrays = (_native.take_outfeed(device, True) or []) if arrays is None else arrays
    try:
        _check("the outfeed's next arrays", arrays, wanted)
    except XlaRuntimeError:
        _misread[device] = arrays
        raise
    return assemble(shape, iter(arrays))


_misread: dict[Device, list[Array]] = {}


@atexit.register
def _await_callbacks() -> None:
    deadline = time.monotonic() + _GRACE
    while _native.callbacks_running() and time.monotonic() < deadline:
        time.sleep(0.005)
