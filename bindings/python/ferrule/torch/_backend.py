"""torch's backend interface, on a ferrule group. torch finds these methods by their names."""

import contextlib
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.dlpack import to_dlpack

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule._group import ProcessGroup
from ferrule.torch._work import Courier, Tensors, Work

NAME = "ferrule"

_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.AVG: "average",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BAND: "and",
    dist.ReduceOp.BOR: "or",
    dist.ReduceOp.BXOR: "xor",
}


def _op(options: Any) -> str:
    op = options.reduceOp.op
    try:
        return _OPS[op]
    except KeyError:
        raise XlaRuntimeError(f"UNIMPLEMENTED: the ferrule backend has no {op.name}") from None


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: each rank gives one tensor, not {len(items)}")
    return items[0]


def _capsules(tensors: Tensors) -> list[object]:
    return [to_dlpack(tensor) for tensor in tensors]


def _interface() -> str | None:
    """The interface that the job has already chosen for gloo, unless it names one for ferrule."""
    if os.environ.get("FERRULE_INTERFACE"):
        return None
    return os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0].strip() or None


class Backend(dist.BackendBase):
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._owner = ProcessGroup(store, rank, size, timeout, interface=_interface())
        self._group = self._owner._group
        self._courier = Courier()
        self._latest: _native.Work | None = None

    def getBackendName(self) -> str:
        return NAME

    def _finish(self, options: Any, outputs: Tensors, *parts: _native.Work) -> Work | None:
        """A blocking call needs no ``Work``, which would cost more than a small collective."""
        if options.asyncOp:
            self._latest = parts[-1] if parts else self._latest
            return Work(parts, outputs, self._courier)
        for part in parts:
            part.wait()
        return None

    def barrier(self, options: Any) -> Work | None:
        work = self._group.barrier()
        if not options.asyncOp and (timeout := options.timeout) > timedelta():
            work.wait(timeout)
        return self._finish(options, [], work)

    def monitored_barrier(self, options: Any, wait_all_ranks: bool = False) -> None:
        timeout = options.timeout
        self._group.barrier().wait(timeout if timeout > timedelta() else None)

    def broadcast(self, tensors: Tensors, options: Any) -> Work | None:
        work = self._group.broadcast(to_dlpack(_only(tensors)), options.rootRank)
        return self._finish(options, tensors, work)

    def allreduce(self, tensors: Tensors, options: Any) -> Work | None:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self.allreduce_sparse(tensors, options)
        work = self._group.allreduce(to_dlpack(tensor), _op(options))
        return self._finish(options, tensors, work)

    def allreduce_sparse(self, tensors: Tensors, options: Any) -> Work | None:
        """Every rank gathers all entries and adds them. This blocks, as the sizes come first."""
        if _op(options) != "sum":
            raise XlaRuntimeError("UNIMPLEMENTED: sparse tensors can only be summed")
        tensor = _only(tensors).detach()
        own = tensor.coalesce()
        counts = torch.empty(self._group.size, dtype=torch.int64)
        self._group.allgather(to_dlpack(counts), to_dlpack(torch.tensor(own._nnz()))).wait()
        gathered = []
        for rows in own.indices().t(), own.values():
            whole = rows.new_empty(int(counts.sum()), *rows.shape[1:])
            self._group.allgather(_capsules(whole.split(counts.tolist())), to_dlpack(rows)).wait()
            gathered.append(whole)
        indices, values = gathered
        total = torch.sparse_coo_tensor(indices.t(), values, own.shape, check_invariants=True)
        with torch.no_grad():
            tensors[0].copy_(total.coalesce())
        return self._finish(options, tensors)

    def allreduce_coalesced(self, tensors: Tensors, options: Any) -> Work | None:
        op, by_type = _op(options), dict[torch.dtype, list[object]]()
        for tensor in tensors:
            by_type.setdefault(tensor.dtype, []).append(to_dlpack(tensor))
        parts = [self._group.allreduce_coalesced(alike, op) for alike in by_type.values()]
        return self._finish(options, tensors, *parts)

    def reduce(self, tensors: Tensors, options: Any) -> Work | None:
        work = self._group.reduce(to_dlpack(_only(tensors)), options.rootRank, _op(options))
        return self._finish(options, tensors, work)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work | None:
        work = self._group.allgather(_capsules(_only(outputs)), to_dlpack(_only(inputs)))
        return self._finish(options, outputs[0], work)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, options: Any
    ) -> Work | None:
        by_input = zip(zip(*outputs, strict=True), inputs, strict=True)
        parts = [self._group.allgather(_capsules([*into]), to_dlpack(x)) for into, x in by_input]
        return self._finish(options, [tensor for each in outputs for tensor in each], *parts)

    def all_gather_single(
        self, output: torch.Tensor, input: torch.Tensor, options: Any
    ) -> Work | None:
        work = self._group.allgather(to_dlpack(output), to_dlpack(input))
        return self._finish(options, [output], work)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> Work | None:
        pairs = zip(_capsules(outputs), _capsules(inputs), strict=True)
        return self._finish(options, outputs, *[self._group.allgather(*pair) for pair in pairs])

    def gather(self, outputs: list[Tensors], inputs: Tensors, options: Any) -> Work | None:
        filled = _only(outputs) if outputs else []
        input = to_dlpack(_only(inputs))
        work = self._group.gather(_capsules(filled) or None, input, options.rootRank)
        return self._finish(options, filled, work)

    def gather_single(self, output: torch.Tensor, input: torch.Tensor, options: Any) -> Work | None:
        into = to_dlpack(output) if options.rootRank == self._group.rank else None
        work = self._group.gather(into, to_dlpack(input), options.rootRank)
        return self._finish(options, [output], work)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work | None:
        given = _capsules(_only(inputs) if inputs else []) or None
        work = self._group.scatter(to_dlpack(_only(outputs)), given, options.rootRank)
        return self._finish(options, outputs, work)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], options: Any) -> Work | None:
        output, given = to_dlpack(_only(outputs)), _capsules(_only(inputs))
        work = self._group.reduce_scatter(output, given, _op(options))
        return self._finish(options, outputs, work)

    def reduce_scatter_single(
        self, output: torch.Tensor, input: torch.Tensor, options: Any
    ) -> Work | None:
        work = self._group.reduce_scatter(to_dlpack(output), to_dlpack(input), _op(options))
        return self._finish(options, [output], work)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, options: Any
    ) -> Work | None:
        op, pairs = _op(options), zip(_capsules(outputs), _capsules(inputs), strict=True)
        parts = [self._group.reduce_scatter(output, input, op) for output, input in pairs]
        return self._finish(options, outputs, *parts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Any) -> Work | None:
        work = self._group.alltoall(_capsules(outputs), _capsules(inputs), None, None)
        return self._finish(options, outputs, work)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        input: torch.Tensor,
        output_splits: list[int],
        input_splits: list[int],
        options: Any,
    ) -> Work | None:
        splits = output_splits or None, input_splits or None
        work = self._group.alltoall(to_dlpack(output), to_dlpack(input), *splits)
        return self._finish(options, [output], work)

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work:
        return Work([self._group.send(to_dlpack(_only(tensors)), destination, tag)], tensors, None)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        return Work([self._group.recv(to_dlpack(_only(tensors)), source, tag)], tensors, None)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout)

    def abort(self) -> None:
        self._group.abort()

    def shutdown(self) -> None:
        """The other ranks may still need the collectives that this one has not waited for."""
        if self._latest is not None:
            with contextlib.suppress(XlaRuntimeError):
                self._latest.wait()
        self._group.close()
