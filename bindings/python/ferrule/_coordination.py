"""The coordination service, its client and preemption sync, under jaxlib's names."""

import atexit
import contextlib
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule._settings import (
    ClientSettings,
    FailureCallback,
    Path,
    ServiceSettings,
    heartbeat_limit,
    mutual_tls,
)

_clients: "weakref.WeakSet[DistributedRuntimeClient]" = weakref.WeakSet()
_coordinators: set[_native.Coordinator] = set()


class DistributedRuntimeService:
    """A coordinator that runs in this process.

    If it is dropped, or the program ends, it stays until the nodes have left or died.
    """

    __module__ = "ferrule"

    def __init__(self, coordinator: _native.Coordinator) -> None:
        self._coordinator = coordinator
        _coordinators.add(coordinator)

    @property
    def address(self) -> str:
        """Where it listens, with the real port if 0 was asked for."""
        return self._coordinator.address

    @property
    def http_address(self) -> str | None:
        """Where the status page is, if there is one."""
        return self._coordinator.http_address

    def shutdown(self) -> None:
        """Stop now, and return once the port is free."""
        _coordinators.discard(self._coordinator)
        self._coordinator.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        if self._coordinator.is_needed():
            threading.Thread(target=_retire, args=(self._coordinator,), daemon=True).start()
        else:
            _coordinators.discard(self._coordinator)


class DistributedRuntimeClient:
    """One node of a job. Any number of threads may call it at once.

    As a context manager it connects if it has not, and shuts down at the end. If an exception
    ends the block or the program, the node leaves at once and its peers get the exception's text.
    """

    __module__ = "ferrule"

    def __init__(
        self,
        node: _native.Node,
        *,
        num_nodes: int | None = None,
        service: DistributedRuntimeService | None = None,
        shutdown_on_destruction: bool = True,
    ) -> None:
        self._node = node
        self._num_nodes = num_nodes
        self._service = service
        self._shutdown_on_destruction = shutdown_on_destruction
        self._has_connected = False
        _clients.add(self)

    @property
    def node_id(self) -> int:
        """This node's id."""
        return self._node.node_id

    @property
    def num_nodes(self) -> int | None:
        """The size of the job, if the client comes from ``ferrule.distributed.initialize``."""
        return self._num_nodes

    @property
    def address(self) -> str:
        """The coordinator's address."""
        return self._node.address

    def connect(self) -> None:
        """Join the job, and wait until every node has."""
        self._node.connect()
        self._has_connected = True

    def shutdown(self) -> None:
        """Leave the job, and wait until the other nodes have left or died."""
        _clients.discard(self)
        self._node.shutdown()
        if self._service is not None:
            _retire(self._service._coordinator)

    def key_value_set(self, key: str, value: str, allow_overwrite: bool = False) -> None:
        """Store text. A key that exists is ``ALREADY_EXISTS``, unless it may be overwritten."""
        self._node.set(key, str.encode(value), allow_overwrite)

    def key_value_set_bytes(self, key: str, value: bytes, allow_overwrite: bool = False) -> None:
        """Like ``key_value_set``, for bytes."""
        self._node.set(key, value, allow_overwrite)

    def blocking_key_value_get(self, key: str, timeout_in_ms: float) -> str:
        """Wait for a key, and return its value as text."""
        return self._node.get(key, timeout_in_ms / 1000).decode()

    def blocking_key_value_get_bytes(self, key: str, timeout_in_ms: float) -> bytes:
        """Wait for a key, and return its value."""
        return self._node.get(key, timeout_in_ms / 1000)

    def key_value_try_get(self, key: str) -> str:
        """Return a key's value as text, or raise ``NOT_FOUND``."""
        return self.key_value_try_get_bytes(key).decode()

    def key_value_try_get_bytes(self, key: str) -> bytes:
        """Return a key's value, or raise ``NOT_FOUND``."""
        value = self._node.try_get(key)
        if value is None:
            raise XlaRuntimeError(f"NOT_FOUND: key {key!r} does not exist")
        return value

    def key_value_dir_get(self, key: str) -> list[tuple[str, str]]:
        """List all keys below ``key/``, in order, with their values as text."""
        return [(name, value.decode()) for name, value in self._node.entries(key)]

    def key_value_dir_get_bytes(self, key: str) -> list[tuple[str, bytes]]:
        """List all keys below ``key/``, in order, with their values."""
        return self._node.entries(key)

    def key_value_increment(self, key: str, increment: int) -> int:
        """Add to a value in decimal text, which starts from 0, and return the sum."""
        return self._node.increment(key, increment)

    def key_value_delete(self, key: str) -> None:
        """Remove a key and all keys below it."""
        self._node.delete(key)

    def wait_at_barrier(
        self, barrier_id: str, timeout_in_ms: float, process_ids: Iterable[int] | None = None
    ) -> None:
        """Wait until all of ``process_ids``, or every node, are at this barrier."""
        nodes = [] if process_ids is None else list(process_ids)
        self._node.barrier(barrier_id, timeout_in_ms / 1000, nodes)

    def get_live_nodes(self, process_ids: Iterable[int]) -> dict[int, int]:
        """Wait until those of ``process_ids`` that live have all asked.

        Each gets the same map from their ids to their incarnations. A node that is replaced
        gets a new incarnation.
        """
        return dict(self._node.live_nodes(list(process_ids)))

    def __enter__(self) -> Self:
        if not self._has_connected:
            self.connect()
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.shutdown()
        else:
            self._depart(error)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self._depart(None)

    def _depart(self, error: BaseException | None) -> None:
        """Leave without waiting for the others. Failing to say so must not hide ``error``."""
        _clients.discard(self)
        with contextlib.suppress(XlaRuntimeError):
            if error is not None:
                text = "".join(traceback.format_exception_only(error)).strip()
                self._node.abort(text.encode(errors="backslashreplace").decode())
            elif self._shutdown_on_destruction:
                self._node.leave()
        self._node.close()


class PreemptionSyncManager:
    """Finds the one step at which all nodes stop, once any of them gets SIGTERM.

    Between ``initialize`` and ``shutdown``, SIGTERM does not end the process. A handler that the
    program has installed still runs.
    """

    __module__ = "ferrule"

    def __init__(self) -> None:
        self._client: DistributedRuntimeClient | None = None
        self._watch: _native.PreemptionWatch | None = None

    def initialize(self, distributed_client: DistributedRuntimeClient) -> None:
        """Start to watch for SIGTERM, and for a notice from another node."""
        if self._watch is not None:
            raise XlaRuntimeError("FAILED_PRECONDITION: the manager is already initialized")
        if not isinstance(distributed_client, DistributedRuntimeClient):
            raise TypeError(f"expected a client of Ferrule's, got {type(distributed_client)}")
        self._watch = _native.PreemptionWatch(distributed_client._node)
        self._client = distributed_client

    def reached_sync_point(self, step: int) -> bool:
        """Call once in each step, with the same numbers on every node.

        True at the one step at which all stop. If the nodes could not agree, one call raises.
        """
        if self._watch is None:
            raise XlaRuntimeError("FAILED_PRECONDITION: call initialize() first")
        return self._watch.reached_sync_point(step)

    def shutdown(self) -> None:
        """Stop watching, and give SIGTERM its earlier meaning back."""
        if self._watch is not None:
            self._watch.shutdown()
        self._client = None


def get_distributed_runtime_service(
    address: str,
    num_nodes: int,
    use_coordination_service: bool = True,
    *,
    heartbeat_interval: float | None = None,
    max_missing_heartbeats: int | None = None,
    heartbeat_timeout: float | None = None,
    enumerate_devices_timeout: float | None = None,
    cluster_register_timeout: float | None = None,
    shutdown_timeout: float | None = None,
    recoverable: bool | None = None,
    state_dir: Path | None = None,
    http: str | None = None,
    token: str | None = None,
    use_compression: bool | None = None,
    mtls_cert_file: Path | None = None,
    mtls_key_file: Path | None = None,
    mtls_ca_file: Path | None = None,
    mtls_peer_uri_prefix: str | None = None,
    verify_secure_credentials: bool | None = None,
) -> DistributedRuntimeService:
    """Start a coordinator on ``HOST:PORT`` for a job of ``num_nodes`` processes.

    Times are seconds. ``enumerate_devices_timeout`` is the older name of
    ``cluster_register_timeout``. Compressed requests are always accepted. Without ``token``,
    that in ``FERRULE_TOKEN`` is used, if there is one.
    """
    if cluster_register_timeout is None:
        cluster_register_timeout = enumerate_devices_timeout
    files = mtls_cert_file, mtls_key_file, mtls_ca_file
    settings = ServiceSettings(
        heartbeat_timeout=heartbeat_limit(
            heartbeat_timeout, heartbeat_interval, max_missing_heartbeats
        ),
        register_timeout=cluster_register_timeout,
        shutdown_timeout=shutdown_timeout,
        recoverable=recoverable,
        state_dir=state_dir,
        http=http,
        token=token,
        tls=mutual_tls(*files, mtls_peer_uri_prefix, verify_secure_credentials),
    )
    return DistributedRuntimeService(_native.Coordinator(address, num_nodes, settings))


def get_distributed_runtime_client(
    address: str,
    node_id: int,
    use_coordination_service: bool = True,
    *,
    rpc_timeout: float | None = None,
    init_timeout: float | None = None,
    cluster_register_timeout: float | None = None,
    shutdown_timeout: float | None = None,
    heartbeat_interval: float | None = None,
    max_missing_heartbeats: int | None = None,
    heartbeat_timeout: float | None = None,
    missed_heartbeat_callback: FailureCallback | None = None,
    shutdown_on_destruction: bool | None = None,
    token: str | None = None,
    use_compression: bool | None = None,
    mtls_cert_file: Path | None = None,
    mtls_key_file: Path | None = None,
    mtls_ca_file: Path | None = None,
    mtls_peer_uri_prefix: str | None = None,
    verify_secure_credentials: bool | None = None,
) -> DistributedRuntimeClient:
    """Make a client for the coordinator at ``HOST:PORT``. It joins the job in ``connect``.

    Times are seconds. ``missed_heartbeat_callback(error, coordinator_reported_failure)`` is
    called once, on a thread of its own, when a node or the coordinator fails. Without ``token``,
    that in ``FERRULE_TOKEN`` is used, if there is one.
    """
    if not (missed_heartbeat_callback is None or callable(missed_heartbeat_callback)):
        raise TypeError("missed_heartbeat_callback must be callable")
    files = mtls_cert_file, mtls_key_file, mtls_ca_file
    settings = ClientSettings(
        rpc_timeout=rpc_timeout,
        init_timeout=cluster_register_timeout if init_timeout is None else init_timeout,
        shutdown_timeout=shutdown_timeout,
        heartbeat_interval=heartbeat_interval,
        heartbeat_timeout=heartbeat_limit(
            heartbeat_timeout, heartbeat_interval, max_missing_heartbeats
        ),
        compression=use_compression,
        on_failure=missed_heartbeat_callback,
        token=token,
        tls=mutual_tls(*files, mtls_peer_uri_prefix, verify_secure_credentials),
    )
    return DistributedRuntimeClient(
        _native.Node(address, node_id, settings),
        shutdown_on_destruction=shutdown_on_destruction is None or shutdown_on_destruction,
    )


def create_preemption_sync_manager() -> PreemptionSyncManager:
    """Make a manager, which ``initialize`` then joins to a client."""
    return PreemptionSyncManager()


def _retire(coordinator: _native.Coordinator) -> None:
    """Stop a coordinator once no node needs it."""
    while coordinator in _coordinators and coordinator.is_needed():
        time.sleep(0.02)
    _coordinators.discard(coordinator)
    coordinator.shutdown()


@atexit.register
def _leave_jobs() -> None:
    # The interpreter keeps an uncaught exception here. At a prompt, it ended nothing.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for client in list(_clients):
        client._depart(error)
    coordinators = list(_coordinators)
    if error is not None:
        _coordinators.clear()
    for coordinator in coordinators:
        _retire(coordinator)


os.register_at_fork(after_in_child=_clients.clear)
os.register_at_fork(after_in_child=_coordinators.clear)
