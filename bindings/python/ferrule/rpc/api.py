"""The functions of ``ferrule.rpc``. Every timeout is in seconds: 0 is none, and -1 the default."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ferrule.rpc import _rref, _state
from ferrule.rpc._agent import Agent, To
from ferrule.rpc._futures import Future, watch, watched
from ferrule.rpc._rref import RRef
from ferrule.rpc._state import require_agent
from ferrule.rpc._workers import WorkerInfo, find_placement
from ferrule.rpc.constants import DEFAULT_SHUTDOWN_TIMEOUT, UNSET_RPC_TIMEOUT
from ferrule.rpc.options import (
    BackendType,
    RpcBackendOptions,
    TensorPipeRpcBackendOptions,
    _seconds,
)

__all__ = [
    "RRef",
    "enable_gil_profiling",
    "get_debug_info",
    "get_metrics",
    "get_rpc_timeout",
    "get_worker_info",
    "get_worker_infos",
    "init_rpc",
    "is_available",
    "remote",
    "rpc_async",
    "rpc_sync",
    "shutdown",
]

_starting = threading.Lock()


def is_available() -> bool:
    """Always true."""
    return True


def init_rpc(
    name: str,
    backend: BackendType | None = None,
    rank: int = -1,
    world_size: int | None = None,
    rpc_backend_options: RpcBackendOptions | None = None,
) -> None:
    """Join a group as the worker with this name and rank, and start to serve calls.

    With a ``world_size`` this returns when all have joined. With a rank and no size the group is
    dynamic: workers join and leave at any time. With neither, both come from the launcher.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if backend is not None and not isinstance(backend, BackendType):
        raise TypeError(f"backend must be a member of ferrule.rpc.BackendType, not {backend!r}")
    options = _full_options(rpc_backend_options)
    with _starting:
        if _state.agent is not None:
            raise RuntimeError("RPC is already initialized: call shutdown first")
        agent = Agent(name, find_placement(options.init_method, rank, world_size), options)
        _state.agent = agent
        agent._start_thread()


def _full_options(options: RpcBackendOptions | None) -> TensorPipeRpcBackendOptions:
    if isinstance(options, TensorPipeRpcBackendOptions):
        return options
    if options is not None and type(options) is not RpcBackendOptions:
        raise TypeError(
            "rpc_backend_options must be ferrule.rpc's TensorPipeRpcBackendOptions or "
            f"RpcBackendOptions, not {type(options).__module__}.{type(options).__name__}"
        )
    return TensorPipeRpcBackendOptions(**({} if options is None else vars(options)))


def shutdown(
    graceful: bool = True, timeout: float = DEFAULT_SHUTDOWN_TIMEOUT, *, report_leaks: bool = False
) -> None:
    """Leave the group. Other workers' references to this one's values stop working.

    In a static group, a graceful shutdown serves calls until all living workers have called it and
    all work has ended. In a dynamic one it waits only for the calls from and to this worker.
    ``report_leaks`` then raises if other workers still refer to values of this one.
    """
    require_agent()._shut_down(graceful, timeout, report_leaks)


def rpc_sync(
    to: To,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_RPC_TIMEOUT,
) -> Any:
    """Run ``func(*args, **kwargs)`` on a worker, and return its result or raise its exception."""
    agent = require_agent()
    return agent._call(agent._find(to), func, args, kwargs, timeout)


def rpc_async(
    to: To,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_RPC_TIMEOUT,
) -> Future[Any]:
    """Like ``rpc_sync``, but return a future at once. The arguments have been copied by then."""
    agent = require_agent()
    return watch(agent._call_async(agent._find(to), func, args, kwargs, timeout))


def remote(
    to: To,
    func: Callable[..., Any],
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float = UNSET_RPC_TIMEOUT,
) -> RRef[Any]:
    """Like ``rpc_async``, but leave the result on that worker and return a reference to it."""
    agent = require_agent()
    return _rref.create(agent, agent._find(to), func, args, kwargs, timeout)


def get_worker_info(worker_name: To | None = None) -> WorkerInfo:
    """The worker with this name or rank; by default this one."""
    return require_agent().get_worker_info(worker_name)


def get_worker_infos() -> list[WorkerInfo]:
    """The workers by rank: all of a static group, or those that a dynamic one has now."""
    return require_agent().get_worker_infos()


def get_rpc_timeout() -> float:
    """The default timeout."""
    return require_agent().timeout


def get_metrics() -> dict[str, str]:
    """This worker's counts of threads, calls and bytes. As in torch, the values are text."""
    return require_agent().get_metrics()


def get_debug_info() -> dict[str, str]:
    """The metrics, and the counts of references and of autograd contexts."""
    return require_agent().get_debug_info()


def enable_gil_profiling(flag: bool) -> None:
    """Measure how long threads with a call to run wait for the GIL, for the metrics."""
    require_agent().native.measure_gil_waits(bool(flag))


def _get_current_rpc_agent() -> Agent:
    return require_agent()


def _is_current_rpc_agent_set() -> bool:
    return _state.agent is not None


def _set_rpc_timeout(timeout: float) -> None:
    """Set the default timeout of later calls."""
    require_agent().timeout = _seconds("the default timeout", timeout)


@contextlib.contextmanager
def _use_rpc_pickler(rpc_pickler: Any) -> Iterator[None]:
    """Have ``rpc_pickler.serialize(call)`` give the bytes and the arrays of calls in this block."""
    outer, _state.pickler = _state.pickler, rpc_pickler
    try:
        yield
    finally:
        _state.pickler = outer


@contextlib.contextmanager
def _wait_all() -> Iterator[None]:
    """At the end of the block, wait for each ``rpc_async`` that this thread made in it."""
    futures: list[Future[Any]] = []
    outer, watched.futures = watched.futures, futures
    try:
        yield
    finally:
        watched.futures = outer
        for future in futures:
            future.wait()


def _all_gather(
    obj: object, worker_names: Iterable[str] | None = None, timeout: float = UNSET_RPC_TIMEOUT
) -> dict[str, Any]:
    """Wait until these workers, or all, have called this. Return each one's object by its name.

    It waits for as long as they live, unless a timeout is given.
    """
    agent = require_agent()
    names = worker_names or [info.name for info in agent.get_worker_infos()]
    return agent.gatherings.gather(obj, names, 0 if timeout == UNSET_RPC_TIMEOUT else timeout)


def _barrier(worker_names: Iterable[str] | None = None) -> None:
    """Wait until these workers, or all, have called this."""
    _all_gather(None, worker_names)


@atexit.register
def _close_at_exit() -> None:
    if _state.agent is not None:
        _state.agent._close(is_exiting=True)
