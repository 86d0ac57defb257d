"""``jit`` and ``pmap``. Calls are dispatched in Rust, which comes here only to trace."""

import contextlib
import functools
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import _native, ops, pytree
from ferrule._builder import XlaBuilder, XlaOp, builder_of, lift
from ferrule._errors import XlaRuntimeError
from ferrule._native import Client, CompiledFunction, Device, Executable, PyTreeDef
from ferrule._shape import Shape
from ferrule._types import CompileOptions
from ferrule.profiler import TraceMe


def jit(
    f: Callable[..., Any],
    static_argnums: int | Iterable[int] = (),
    donate_argnums: int | Iterable[int] = (),
    client: Client | None = None,
) -> CompiledFunction:
    """Compile a function that is written with ``ops``, once for each signature that it is given.

    Arguments are trees of buffers, NumPy arrays, DLPack tensors and numbers, and results are trees
    of buffers. The arguments at ``static_argnums`` are passed as they are, and are part of the
    signature. The buffers at ``donate_argnums`` give their memory to results that they fit, and are
    then deleted. With no ``client``, it runs on that of its buffers, or else on the CPU.
    """
    return _Tracer(f, static_argnums, donate_argnums, None).compiled(client, None)


def pmap(
    f: Callable[..., Any],
    static_argnums: int | Iterable[int] = (),
    donate_argnums: int | Iterable[int] = (),
    client: Client | None = None,
    *,
    in_axes: int | Sequence[int | None] | None = 0,
    out_axes: Any = 0,
    devices: Sequence[Device] | None = None,
) -> CompiledFunction:
    """Like ``jit``, but run on several devices: each on one entry of the arguments' first axis.

    The function may use collectives, and each result is a ``ShardedBuffer``. Where ``in_axes`` has
    ``None``, every device gets that whole argument. Where ``out_axes``, a prefix of the results'
    tree, has ``None``, the result is the first device's ``Buffer``.
    """
    if devices is not None:
        devices = list(devices)
        client = client or (devices[0].client if devices else None)
        if not devices or any(device.client is not client for device in devices):
            raise ValueError(f"devices must be one or more of one client's, not {devices}")
    is_each = isinstance(in_axes, Sequence)
    mapped = [*map(_is_mapped, in_axes)] if is_each else _is_mapped(in_axes)  # type: ignore[arg-type]
    tracer = _Tracer(f, static_argnums, donate_argnums, _Mapping(out_axes, devices))
    return tracer.compiled(client, mapped)


def _is_mapped(axis: object) -> bool:
    if axis is not None and axis != 0:
        raise ValueError(f"pmap splits only along the first axis, so expected 0 or None: {axis!r}")
    return axis is not None


def _numbers(argnums: int | Iterable[int]) -> list[int]:
    return [*map(operator.index, argnums if isinstance(argnums, Iterable) else [argnums])]


@dataclass
class _Mapping:
    out_axes: Any
    devices: Sequence[Device] | None

    def options(self, client: Client, shapes: list[tuple[int, ...]]) -> CompileOptions:
        """Chooses the devices, given the shapes of the arguments that are split."""
        if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
            raise ValueError(f"pmap needs arguments with one size of first axis, but got {shapes}")
        count, devices = shapes[0][0], self.devices
        if devices is None:
            spans_job = count == client.local_device_count()
            devices = client.devices() if spans_job else client.local_devices()[:count]
        local = sum(device.process_index == client.process_index() for device in devices)
        if count != local or not count:
            raise XlaRuntimeError(
                f"INVALID_ARGUMENT: pmap needs a device for each of {count} entries, but has "
                f"{local} in this process; for more, pass client=get_cpu_client(num_devices=...)"
            )
        return CompileOptions(num_replicas=len(devices), device_assignment=devices)

    def mapped_results(self, results: object) -> list[bool]:
        axes, prefix = pytree.flatten(self.out_axes, lambda axis: axis is None)
        parts = zip(axes, prefix.flatten_up_to(results), strict=True)
        return [_is_mapped(axis) for axis, part in parts for _ in pytree.flatten(part)[0]]


class _Tracer:
    """The slow half of a ``CompiledFunction``."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: int | Iterable[int],
        donated: int | Iterable[int],
        mapping: _Mapping | None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, but got {type(function).__name__}")
        self.function, self.mapping, self.turn = function, mapping, threading.RLock()
        self.turns: weakref.WeakValueDictionary[int, threading.RLock]
        self.turns = weakref.WeakValueDictionary()
        self.static, self.donated = _numbers(static), _numbers(donated)
        self.name = str(getattr(function, "__name__", type(function).__name__))
        if both := set(self.static) & set(self.donated):
            raise ValueError(f"the arguments {sorted(both)} cannot be both static and donated")

    def compiled(self, client: Client | None, mapped: bool | list[bool] | None) -> CompiledFunction:
        function = CompiledFunction(self, self.static, client, mapped)
        functools.update_wrapper(function, self.function, updated=())
        return function

    def turn_for(self, digest: int) -> "threading.RLock":
        """One signature's lock, since a trace may wait for another thread's trace of another."""
        with self.turn:
            return self.turns.setdefault(digest, threading.RLock())

    def apply(self, args: Any, kwargs: Any, replace: Callable[[object, bool], XlaOp]) -> Any:
        """Calls the function with `replace(leaf, is_donated)` for each leaf, in Rust's order."""

        def replaced(tree: object, names: set[int]) -> Any:
            if not names.isdisjoint(self.static):
                return tree
            leaves, structure = pytree.flatten(tree)
            is_donated = not names.isdisjoint(self.donated)
            return structure.unflatten([replace(leaf, is_donated) for leaf in leaves])

        given = [replaced(tree, {at, at - len(args)}) for at, tree in enumerate(args)]
        return self.function(*given, **replaced(kwargs or {}, set()))

    def inline(self, /, *args: object, **kwargs: object) -> Any:
        """A call from within another trace becomes part of it."""
        if self.mapping is not None:
            raise TypeError(f"{self} cannot be called from within jit or pmap")
        builder = builder_of(pytree.flatten((args, list(kwargs.values())))[0])
        return self.apply(args, kwargs, lambda leaf, _: lift(builder, leaf))

    def compile(
        self,
        client: Client,
        args: tuple[object, ...],
        kwargs: dict[str, object] | None,
        leaves: list[tuple[Any, bool]],
        is_mapped: list[bool],
    ) -> tuple[Executable, PyTreeDef, list[bool]]:
        options = None
        if self.mapping is not None:
            split = [dims for ((_, dims), _), it in zip(leaves, is_mapped, strict=True) if it]
            options = self.mapping.options(client, split)
        builder, pending = XlaBuilder(self.name), enumerate(leaves)

        def parameter(_: object, is_donated: bool) -> XlaOp:
            number, ((dtype, dims), is_number) = next(pending)
            own = dims[1:] if is_mapped and is_mapped[number] else dims
            value = ops.Parameter(builder, number, Shape.array_shape(dtype, own))
            value._is_number = is_number
            if is_donated:
                builder.add_buffer_donor(number)
            return value

        with TraceMe(f"trace {self}"):
            returned = self.apply(args, kwargs, parameter)
        values, structure = pytree.flatten(returned)
        results = [lift(builder, value) for value in values]
        for result in results:
            if not result._type.is_array():
                raise TypeError(f"{self} must return a tree of arrays, but that holds {result}")
        executable = client.compile(builder.build(ops.Tuple(builder, results)), options)
        return executable, structure, self.mapping.mapped_results(returned) if self.mapping else []

    def __repr__(self) -> str:
        return f"{'pmap' if self.mapping else 'jit'}({self.name})"


@contextlib.contextmanager
def transfer_guard(level: str) -> Iterator[None]:
    """Log or refuse this thread's transfers between the host and devices, and among devices.

    ``"log"`` and ``"disallow"`` act on implicit transfers, such as that of a NumPy argument to a
    ``jit`` function. ``"log_explicit"`` and ``"disallow_explicit"`` also act on
    ``buffer_from_pyval``, ``copy_to_device`` and ``to_py``. ``"allow"`` is the default.
    """
    before = _native.set_transfer_guard(level)
    try:
        yield
    finally:
        _native.set_transfer_guard(before)
