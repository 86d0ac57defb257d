"""The one back end, under the names that torch finds its back ends by."""

from typing import Any

from ferrule.rpc.options import BackendType, TensorPipeRpcBackendOptions

__all__ = ["BackendType", "construct_rpc_backend_options"]


def construct_rpc_backend_options(
    backend: BackendType, *args: Any, **kwargs: Any
) -> TensorPipeRpcBackendOptions:
    """Options for ``init_rpc``. ``rpc_timeout`` and ``init_method`` may be given by position."""
    named = dict(zip(("rpc_timeout", "init_method"), args, strict=False))
    return TensorPipeRpcBackendOptions(**named, **kwargs)
