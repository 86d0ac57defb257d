"""The settings of ``init_rpc``."""

import enum
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from ferrule.rpc import constants

__all__ = ["BackendType", "RpcBackendOptions", "TensorPipeRpcBackendOptions"]


class BackendType(enum.Enum):
    """There is one back end. It keeps torch's name, and has nothing else of TensorPipe's."""

    TENSORPIPE = "tensorpipe"


class RpcBackendOptions:
    """The default timeout of calls, and where the workers meet.

    ``init_method`` is ``env://``, ``tcp://HOST:PORT`` or ``file:///PATH``. ``init_timeout`` bounds
    the wait for the other workers, and ``token`` stands in for ``FERRULE_TOKEN``.
    """

    __module__ = "ferrule.rpc"

    def __init__(
        self,
        rpc_timeout: float = constants.DEFAULT_RPC_TIMEOUT_SEC,
        init_method: str = constants.DEFAULT_INIT_METHOD,
        *,
        init_timeout: float = 600.0,
        token: str | None = None,
    ) -> None:
        self.rpc_timeout = _seconds("rpc_timeout", rpc_timeout)
        self.init_method = init_method
        self.init_timeout = _seconds("init_timeout", init_timeout)
        self.token = token


class TensorPipeRpcBackendOptions(RpcBackendOptions):
    """Also how many calls run at once, and on which devices arrays arrive.

    ``device_maps`` gives, for each callee's name, a map from this worker's devices to the callee's.
    Results come back by its inverse. A device is a CUDA index, a name such as ``"cuda:1"``, or a
    ``torch.device``. ``_transports`` and ``_channels`` have no effect.
    """

    __module__ = "ferrule.rpc"

    def __init__(
        self,
        *,
        num_worker_threads: int = constants.DEFAULT_NUM_WORKER_THREADS,
        rpc_timeout: float = constants.DEFAULT_RPC_TIMEOUT_SEC,
        init_method: str = constants.DEFAULT_INIT_METHOD,
        device_maps: Mapping[str, Mapping[Any, Any]] | None = None,
        devices: Iterable[Any] | None = None,
        init_timeout: float = 600.0,
        token: str | None = None,
        _transports: object = None,
        _channels: object = None,
    ) -> None:
        super().__init__(rpc_timeout, init_method, init_timeout=init_timeout, token=token)
        self.num_worker_threads = num_worker_threads
        self.device_maps: dict[str, dict[str, str]] = {}
        for to, device_map in (device_maps or {}).items():
            self.set_device_map(to, device_map)
        self.set_devices(devices or ())

    def set_device_map(self, to: str, device_map: Mapping[Any, Any]) -> None:
        """Add to the map for one callee. It must stay one-to-one."""
        merged = dict(self.device_maps.get(to, {}))
        for pair in device_map.items():
            source, target = map(_device_name, pair)
            for other in merged.items():
                if (source == other[0]) != (target == other[1]):
                    raise ValueError(
                        f"the device map for {to!r} must be one-to-one, but would take "
                        f"{other[0]} to {other[1]} and {source} to {target}"
                    )
            merged[source] = target
        self.device_maps[to] = merged

    def set_devices(self, devices: Iterable[Any]) -> None:
        """Name the GPUs that this worker's device maps may start from. With none, any."""
        self.devices = [_device_name(device) for device in devices]


def _seconds(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not float(value) >= 0:
        raise ValueError(f"{name} cannot be {value} seconds")
    return float(value)


def _device_name(device: object) -> str:
    """``"cpu"``, or a kind and an index."""
    text = f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device)
    kind, _, index = text.partition(":")
    if not kind.isidentifier() or not (index or "0").isdecimal():
        raise ValueError(f"{device!r} is not a device")
    name = f"{kind}:{int(index or 0)}"
    return "cpu" if name == "cpu:0" else name
