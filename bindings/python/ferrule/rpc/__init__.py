"""Remote calls and remote references, with the interface of ``torch.distributed.rpc``."""

from ferrule.rpc import (
    api,
    autograd,
    backend_registry,
    constants,
    functions,
    internal,
    optim,
    options,
)
from ferrule.rpc._agent import Agent as TensorPipeAgent
from ferrule.rpc._futures import Future
from ferrule.rpc._rref import RRef
from ferrule.rpc._workers import WorkerInfo
from ferrule.rpc.api import (
    _all_gather,
    _barrier,
    _get_current_rpc_agent,
    _is_current_rpc_agent_set,
    _set_rpc_timeout,
    _use_rpc_pickler,
    _wait_all,
    enable_gil_profiling,
    get_debug_info,
    get_metrics,
    get_rpc_timeout,
    get_worker_info,
    get_worker_infos,
    init_rpc,
    is_available,
    remote,
    rpc_async,
    rpc_sync,
    shutdown,
)
from ferrule.rpc.options import BackendType, RpcBackendOptions, TensorPipeRpcBackendOptions

PyRRef = RRef
_get_debug_info = get_debug_info

__all__ = [
    "BackendType",
    "Future",
    "RRef",
    "RpcBackendOptions",
    "TensorPipeAgent",
    "TensorPipeRpcBackendOptions",
    "WorkerInfo",
    "_all_gather",
    "_barrier",
    "_get_current_rpc_agent",
    "_is_current_rpc_agent_set",
    "_set_rpc_timeout",
    "_use_rpc_pickler",
    "_wait_all",
    "api",
    "autograd",
    "backend_registry",
    "constants",
    "enable_gil_profiling",
    "functions",
    "get_debug_info",
    "get_metrics",
    "get_rpc_timeout",
    "get_worker_info",
    "get_worker_infos",
    "init_rpc",
    "internal",
    "is_available",
    "optim",
    "options",
    "remote",
    "rpc_async",
    "rpc_sync",
    "shutdown",
]
