"""Collective operations and messages among a group of processes."""

import atexit
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal, Self, TypeAlias

from ferrule import _native, _stores
from ferrule._native import Work

Array: TypeAlias = Any
"""A NumPy array, or any array in host memory with ``__dlpack__``."""
Parts: TypeAlias = Any
"""A list with an array for each rank, or one array that is cut into equal parts."""
Op: TypeAlias = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]

_groups: "weakref.WeakSet[ProcessGroup]" = weakref.WeakSet()


class ProcessGroup:
    """One rank of a group: on shared memory within a host, and on TCP between hosts.

    ``store`` is a ``DistributedRuntimeClient`` or a torch ``Store``, and ``name`` keeps apart
    groups of different processes in one store. ``timeout`` bounds the making of the group, and
    then each operation. ``token`` and ``interface`` stand in for ``FERRULE_TOKEN`` and
    ``FERRULE_INTERFACE``.

    All ranks must call the same collectives in the same order. Operations write their results in
    place and return a ``Work``; leave their arrays alone until it has completed. A call raises at
    once if its own arguments are wrong. Any later failure ends the group on every rank.
    """

    __module__ = "ferrule.distributed"

    def __init__(
        self,
        store: object,
        rank: int,
        size: int,
        timeout: float | timedelta = 1800.0,
        *,
        name: str = "",
        token: str | None = None,
        interface: str | None = None,
    ) -> None:
        adapter = _stores.adapt(store)
        self._adopt(_native.Group(adapter, (rank, size), timeout, name, token, interface))

    def _adopt(self, group: _native.Group) -> Self:
        self._group = group
        _groups.add(self)
        return self

    @property
    def rank(self) -> int:
        """This process's number in the group."""
        return self._group.rank

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return self._group.size

    @property
    def transports(self) -> list[str | None]:
        """For each rank, ``"shared memory"`` or ``"tcp"``; ``None`` for this one."""
        return self._group.transports

    def barrier(self) -> Work:
        """Complete once every rank has called this."""
        return self._group.barrier()

    def broadcast(self, array: Array, root: int = 0) -> Work:
        """Copy the root's array into every other rank's."""
        return self._group.broadcast(array, root)

    def allreduce(self, array: Array, op: Op = "sum") -> Work:
        """Replace every rank's array with the reduction of all."""
        return self._group.allreduce(array, op)

    def allreduce_coalesced(self, arrays: Sequence[Array], op: Op = "sum") -> Work:
        """Like ``allreduce`` on each of some arrays of one type, as one operation."""
        return self._group.allreduce_coalesced(arrays, op)

    def reduce(self, array: Array, root: int = 0, op: Op = "sum") -> Work:
        """Replace the root's array with the reduction of all. The others' are only read."""
        return self._group.reduce(array, root, op)

    def allgather(self, outputs: Parts, input: Array) -> Work:
        """Fill ``outputs[r]`` with the input of rank r. The lengths may differ by rank."""
        return self._group.allgather(outputs, input)

    def allgather_into(self, output: Array, input: Array) -> Work:
        """Fill the output with every rank's input, end to end."""
        return self._group.allgather(output, input)

    def gather(self, outputs: Parts | None, input: Array, root: int = 0) -> Work:
        """Fill part r of the root's outputs with the input of rank r. The others give ``None``."""
        return self._group.gather(outputs, input, root)

    def scatter(self, output: Array, inputs: Parts | None, root: int = 0) -> Work:
        """Fill the output of rank r with part r of the root's inputs. The others give ``None``."""
        return self._group.scatter(output, inputs, root)

    def reduce_scatter(self, output: Array, inputs: Parts, op: Op = "sum") -> Work:
        """Fill the output of rank r with the reduction of part r of all ranks' inputs."""
        return self._group.reduce_scatter(output, inputs, op)

    def alltoall(
        self,
        outputs: Parts,
        inputs: Parts,
        output_splits: Sequence[int] | None = None,
        input_splits: Sequence[int] | None = None,
    ) -> Work:
        """Send part r of the inputs to rank r, and fill part r of the outputs from it.

        Splits cut one array unevenly: they give each part's length along the first axis.
        """
        return self._group.alltoall(outputs, inputs, output_splits, input_splits)

    def send(self, array: Array, destination: int, tag: int = 0) -> Work:
        """Send the array to the destination's first receive for this tag."""
        return self._group.send(array, destination, tag)

    def recv(self, array: Array, source: int, tag: int = 0) -> Work:
        """Fill the array with the source's first message with this tag."""
        return self._group.recv(array, source, tag)

    def recv_anysource(self, array: Array, tag: int = 0) -> Work:
        """Like ``recv`` from any rank, which the work's ``source_rank()`` then gives."""
        return self._group.recv(array, None, tag)

    def split(self, color: int | None, key: int = 0) -> "ProcessGroup | None":
        """Make a group of the ranks with each color, in the order of their keys and then ranks.

        All ranks must call this, and it blocks. A rank whose color is ``None`` gets ``None``.
        """
        group = self._group.split(color, key)
        return None if group is None else object.__new__(ProcessGroup)._adopt(group)

    def abort(self) -> None:
        """Fail all unfinished and later work, on every rank."""
        self._group.abort()

    def close(self) -> None:
        """Cancel this rank's unfinished work and leave. Only work that needs this rank fails."""
        self._group.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self.abort()

    def __repr__(self) -> str:
        return f"ProcessGroup(rank={self.rank}, size={self.size})"


@atexit.register
def _close_groups() -> None:
    for group in list(_groups):
        group.close()
