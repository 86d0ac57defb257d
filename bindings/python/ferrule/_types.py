"""The plain values that go into and come out of the runtime."""

import enum
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule._errors import XlaRuntimeError
from ferrule._native import Device, Token


class PrimitiveType(enum.IntEnum):
    """The types of elements and other values, with XLA's numbers."""

    PRIMITIVE_TYPE_INVALID = 0
    PRED = 1
    S8 = 2
    S16 = 3
    S32 = 4
    S64 = 5
    U8 = 6
    U16 = 7
    U32 = 8
    U64 = 9
    F16 = 10
    F32 = 11
    F64 = 12
    TUPLE = 13
    OPAQUE_TYPE = 14
    C64 = 15
    BF16 = 16
    TOKEN = 17
    C128 = 18
    F8E5M2 = 19
    F8E4M3FN = 20
    S4 = 21
    U4 = 22
    F8E4M3B11FNUZ = 23
    F8E5M2FNUZ = 24
    F8E4M3FNUZ = 25
    S2 = 26
    U2 = 27
    F8E4M3 = 28
    F8E3M4 = 29
    F4E2M1FN = 32
    F8E8M0FNU = 33
    F6E3M2FN = 35
    F6E2M3FN = 36


class HostBufferSemantics(enum.IntEnum):
    """How long ``Client.buffer_from_pyval`` may use its source."""

    IMMUTABLE_ONLY_DURING_CALL = 0
    """It is copied before the call returns."""
    IMMUTABLE_UNTIL_TRANSFER_COMPLETES = 1
    """It is copied in the background, and is free once the buffer is ready."""
    ZERO_COPY = 2
    """It is shared for the buffer's life where its layout allows, and never written."""


@dataclass(slots=True, kw_only=True)
class GpuAllocatorConfig:
    """How a GPU's memory is handed out."""

    class Kind(enum.IntEnum):
        """An allocator."""

        DEFAULT = 0
        """The same as ``BFC``."""
        PLATFORM = 1
        """Asks the driver for each buffer and gives each back. It is slow, and holds the least."""
        BFC = 2
        """Cuts buffers from large regions, by best fit, and joins free neighbours."""
        CUDA_ASYNC = 3
        """The driver's own stream-ordered pool."""

    kind: Kind = Kind.DEFAULT
    memory_fraction: float = 0.75
    """The most that the client may use, as a share of what is free when it is made."""
    preallocate: bool = True
    """Whether it takes all of that at once, and keeps it. ``PLATFORM`` never does."""


@dataclass(slots=True, kw_only=True)
class CompileOptions:
    """The choices that go with a program."""

    num_replicas: int = 1
    """How many copies of the program run together. If it is 1, the program's own count holds."""
    num_partitions: int = 1
    """How many devices share each copy. If it is 1, the program's own count holds."""
    device_assignment: Iterable[Device | int | Iterable[Device | int]] | None = None
    """Devices or their ids, by replica and then by partition, as from
    ``Client.get_default_device_assignment``. With none, a program of one device runs where its
    arguments are, and any other on that default."""
    parameter_is_tupled_arguments: bool = False
    """Tuples are always passed as their arrays, in order, so callers see no change."""

    def _device_ids(self) -> list[list[int]] | None:
        if self.device_assignment is None:
            return None
        try:
            given: Iterable[Any] = self.device_assignment
            rows = (row if isinstance(row, Iterable) else [row] for row in given)
            return [[_device_id(device) for device in row] for row in rows]
        except TypeError:
            raise TypeError(
                "device_assignment must be a list of devices or ids, or of lists of them, "
                f"not {self.device_assignment!r}"
            ) from None


def _device_id(device: Device | int) -> int:
    number = device.id if isinstance(device, Device) else operator.index(device)
    if number < 0:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: there is no device {number}")
    return number


def _sizes_and_dtype(shape: Any) -> tuple[list[int], np.dtype[Any]]:
    try:
        sizes, dtype = (shape.shape, shape.dtype) if hasattr(shape, "dtype") else shape
        sizes, dtype = [operator.index(size) for size in sizes], np.dtype(dtype)
    except (TypeError, ValueError, AttributeError):
        raise TypeError(
            f"a shape must be a pair (sizes, dtype), or have .shape and .dtype, not {shape!r}"
        ) from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise XlaRuntimeError(f"INVALID_ARGUMENT: a buffer cannot have the sizes {sizes}")
    return sizes, dtype.newbyteorder("=") if not dtype.isnative else dtype


@dataclass(frozen=True, slots=True)
class CompiledMemoryStats:
    """The memory that one launch of an executable needs."""

    generated_code_size_in_bytes: int
    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int


@dataclass(frozen=True, slots=True)
class ChannelHandle:
    """Where a ``send`` or a ``recv`` meets its other end. It can stand for its number."""

    handle: int
    type: int
    """As in XLA: 1 between devices, 2 to the host, and 3 from it."""

    def __index__(self) -> int:
        return self.handle


class HloModule:
    """An executable's verified program."""

    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        """Return it as StableHLO text."""
        return self._text


class ShardedToken:
    """The ends of one launch on several devices."""

    def __init__(self, tokens: Sequence[Token] = ()) -> None:
        self._tokens = tuple(tokens)

    def get_token(self, i: int) -> Token:
        """Return the token of local device ``i``."""
        return self._tokens[i]

    def block_until_ready(self) -> None:
        """Wait for every device, and raise the first failure."""
        failures = []
        for token in self._tokens:
            try:
                token.block_until_ready()
            except XlaRuntimeError as failure:
                failures.append(failure)
        if failures:
            raise failures[0]


def bfloat16_dtype() -> np.dtype[Any]:
    """Return NumPy's dtype for ``bf16``."""
    import ml_dtypes  # slow to import, and most programs never need it

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
