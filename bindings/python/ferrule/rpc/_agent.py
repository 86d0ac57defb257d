"""A worker's agent as Python sees it: pickling on the way out, and threads for what comes in."""

import contextlib
import ctypes
import gc
import operator
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule.rpc import _contexts, _serving, _state, _tracing, internal
from ferrule.rpc._failures import Failure
from ferrule.rpc._futures import Cell, Future, future_class
from ferrule.rpc._gathering import Gatherings
from ferrule.rpc._pickling import pack, unpack
from ferrule.rpc._workers import Placement, WorkerInfo
from ferrule.rpc.constants import UNSET_RPC_TIMEOUT
from ferrule.rpc.options import TensorPipeRpcBackendOptions, _seconds

# How long closing waits for calls that are still running. Their threads do not hold up an exit.
_GRACE = 2.0

To = str | int | WorkerInfo


class Agent:
    """This process's end of the group. Workers are named here by the ids of the native agent."""

    def __init__(self, name: str, place: Placement, options: TensorPipeRpcBackendOptions) -> None:
        self.info = WorkerInfo(name, place.rank)
        self.is_static_group = place.size is not None
        self.timeout = _seconds("rpc_timeout", options.rpc_timeout)
        self.is_closed = False
        self._pool_size = operator.index(options.num_worker_threads)
        if self._pool_size < 1:
            raise ValueError(f"num_worker_threads cannot be {self._pool_size}")
        self._device_maps = _checked_device_maps(options)
        has_interface = os.environ.get("FERRULE_INTERFACE")
        self.native = _native.RpcAgent(
            (name, place.rank, place.size),
            self._pool_size,
            place.meeting,
            _seconds("init_timeout", options.init_timeout),
            options.token,
            None if has_interface else os.environ.get("TP_SOCKET_IFNAME") or None,
        )
        self.contexts = _contexts.Contexts(self.native.id)
        self.gatherings = Gatherings(self)
        self.loop = _serving.EventLoop()
        self._threads: set[threading.Thread] = set()
        names = {info.name for info in self.get_worker_infos()}
        if self.is_static_group and (unknown := self._device_maps.keys() - names):
            self.native.close()
            raise ValueError(f"device maps name workers that are not in the group: {unknown}")

    def _find(self, to: To) -> int:
        if isinstance(to, str):
            return self.native.find(to)
        if isinstance(to, WorkerInfo):
            return self.native.find(to.name)
        if hasattr(to, "__index__"):
            return self.native.find(operator.index(to))
        raise ValueError(f"a worker is named by a str, a rank or a WorkerInfo, not by {to!r}")

    def _describe(self, worker: int) -> WorkerInfo:
        return WorkerInfo(*self.native.member(worker)[1:])

    def get_worker_info(self, worker: To | None = None) -> WorkerInfo:
        """Who a worker is; by default this one."""
        if worker is None:
            return self.info
        found = self._find(worker)
        if not self.is_static_group:
            self.native.check_present(found)
        return self._describe(found)

    def get_worker_infos(self) -> list[WorkerInfo]:
        """The workers by rank. A static group lists its dead too."""
        return [WorkerInfo(name, rank) for _, name, rank in self.native.members()]

    def _pack_call(
        self, to: int, func: Callable[..., Any], args: Any, kwargs: Any
    ) -> tuple[list[object], list[_native.RpcReference]]:
        if not callable(func):
            raise TypeError(f"func must be callable, not {type(func).__name__}")
        if type(args) is not tuple:
            args = _serving.as_arguments(args)
        if _state.pickler is not None:
            data, beside = _state.pickler.serialize(internal.PythonUDF(func, args, kwargs or {}))
            func, args, kwargs = _serving.invoke_serialized, (data, beside), None
        context, autograd = _contexts.current.get(), None
        if context is not None:
            # In this order, a release on another thread either sees the callee or is seen here.
            context.callees.add(to)
            if not context.is_released:
                autograd = context.id, _contexts.is_recording()
            if autograd is None or not autograd[1]:
                context = None
        there = back = None
        if self._device_maps and (there := self._device_maps.get(self.native.member(to)[1])):
            back = {target: source for source, target in there.items()}
        return pack(self.native, to, (func, args, kwargs, autograd, back), context, there)

    def _limit(self, timeout: float | None) -> float:
        return self.timeout if timeout == UNSET_RPC_TIMEOUT or timeout is None else timeout

    def _start(
        self, to: int, func: Any, args: Any, kwargs: Any, timeout: float, listener: object = None
    ) -> _native.RpcCall:
        parts, references = self._pack_call(to, func, args, kwargs)
        return self.native.call(to, parts, references, self._limit(timeout), listener)

    def _call(
        self, to: int, func: Any, args: Any, kwargs: Any = None, timeout: float = UNSET_RPC_TIMEOUT
    ) -> Any:
        if _tracing.wanted(func):
            return _tracing.traced("rpc_sync", self._call, self, to, func, args, kwargs, timeout)
        call = self._start(to, func, args, kwargs, timeout)
        self.native.wait(call)
        result = unpack(*call.take_reply())
        if type(result) is Failure:
            raise result.exception()
        return result

    def _call_async(
        self, to: int, func: Any, args: Any, kwargs: Any = None, timeout: float = UNSET_RPC_TIMEOUT
    ) -> Future[Any]:
        if _tracing.wanted(func):
            return _tracing.traced(
                "rpc_async", self._call_async, self, to, func, args, kwargs, timeout
            )
        future = future_class()()
        future._call = self.native, self._start(to, func, args, kwargs, timeout, future)
        return future

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="ferrule-rpc", daemon=True)
        thread.start()
        self._threads.add(thread)

    def _work(self) -> None:
        # In the order of the numbers in `src/rpc/tasks.rs`.
        handlers: tuple[Callable[..., object], ...]
        handlers = partial(_serving.serve, self), Future._settle, _orphan, self._mourn, id
        while task := self.native.next_task():
            if task[0]:
                try:
                    self._start_thread()
                except RuntimeError:
                    self.native.lose_thread()
                    _state.log.exception("cannot start another thread for calls")
            try:
                handlers[task[1]](*task[2])
            except BaseException:
                if not self.is_closed:
                    _state.log.exception("an RPC thread met an exception, and goes on")
            del task
        if not self.is_closed:
            self._threads.discard(threading.current_thread())

    def _mourn(self, worker: int, cause: str, is_sudden: bool) -> None:
        if is_sudden:
            _state.log.warning("%s", cause)
        self.contexts.mourn(worker)
        self.gatherings.review()

    def get_metrics(self) -> dict[str, str]:
        """The agent's counts, as text."""
        return {name: it for name, it in self.get_debug_info().items() if name.startswith("agent.")}

    def get_debug_info(self) -> dict[str, str]:
        """The counts of the agent, of references and of autograd contexts, as text."""
        counts: dict[str, float] = {**self.native.metrics(), **self.contexts.metrics()}
        counts["agent.thread_pool_size"] = self._pool_size
        if waits := self.native.gil_waits():
            counts["agent.gil_waits"] = waits[0]
            counts["agent.gil_average_wait_time_us"] = round(waits[1] / 1000 / max(waits[0], 1), 3)
        return {name: str(count) for name, count in sorted(counts.items())}

    def sync(self) -> None:
        """Block until every call that this worker has made has ended."""
        self.native.await_calls()

    def join(self, shutdown: bool = False, timeout: float = 0) -> None:
        """Block until all living workers have called this, and all their calls have ended."""
        self.native.await_group(self._limit(timeout))

    def _shut_down(self, graceful: bool, timeout: float, report_leaks: bool) -> None:
        try:
            if graceful and report_leaks:
                gc.collect()
            leaks = self.native.wind_down(self._limit(timeout)) if graceful else []
        finally:
            self._close()
        if report_leaks and leaks:
            raise XlaRuntimeError(_describe_leaks(self.info, leaks))

    def _close(self, is_exiting: bool = False) -> None:
        self.is_closed = True
        self.native.close()
        self.loop.stop()
        everyone = [*self._threads, self.loop.thread]
        others = [it for it in everyone if it is not None and it is not threading.current_thread()]
        _join(others, _GRACE / 20 if is_exiting else _GRACE)
        if is_exiting:
            # A thread that is inside torch when the interpreter ends would abort the process.
            for thread in filter(threading.Thread.is_alive, others):
                ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
            _join(others, _GRACE)
        if _state.agent is self:
            _state.agent = None


def _join(threads: list[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def _orphan(reference: _native.RpcReference) -> None:
    error = XlaRuntimeError("UNAVAILABLE: the worker that called remote() died before it was heard")
    with contextlib.suppress(RuntimeError):
        reference.cell(Cell)._complete((None, Failure.capture(error)))


def _checked_device_maps(options: TensorPipeRpcBackendOptions) -> dict[str, dict[str, str]]:
    """The attributes may have been assigned to since the options were made."""
    checked = TensorPipeRpcBackendOptions(device_maps=options.device_maps, devices=options.devices)
    sources = {source for it in checked.device_maps.values() for source in it if source != "cpu"}
    if checked.devices and (unlisted := sources - set(checked.devices)):
        raise ValueError(f"device maps start from {sorted(unlisted)}, which devices does not list")
    return checked.device_maps


def _describe_leaks(owner: WorkerInfo, leaks: list[tuple[Any, list[str]]]) -> str:
    def kind(cell: Cell | None) -> str:
        is_made = cell is not None and cell.done() and cell._outcome[1] is None
        return type(cell.value()).__qualname__ if cell is not None and is_made else "no value"

    groups = Counter((kind(cell), ", ".join(sorted(holders))) for cell, holders in leaks)
    lines = [f"{count} x {kind}, held by {who}" for (kind, who), count in groups.most_common(20)]
    heading = f"FAILED_PRECONDITION: {len(leaks)} values of {owner.name} were still referenced"
    return "\n  ".join([f"{heading} at shutdown:", *lines])
