"""Jobs of several processes."""

import math

from ferrule import _coordination, _native
from ferrule._coordination import DistributedRuntimeClient, DistributedRuntimeService
from ferrule._errors import XlaRuntimeError
from ferrule._group import ProcessGroup
from ferrule._native import Work
from ferrule._settings import ClientSettings, FailureCallback, Path, ServiceSettings, mutual_tls

__all__ = ["ProcessGroup", "Work", "initialize"]

# Keeps the process in its job even if the caller drops the client.
_client: DistributedRuntimeClient | None = None


def initialize(
    coordinator_address: str | None = None,
    num_nodes: int | None = None,
    node_id: int | None = None,
    *,
    init_timeout: float | None = None,
    heartbeat_timeout: float | None = None,
    missed_heartbeat_callback: FailureCallback | None = None,
    token: str | None = None,
    mtls_cert_file: Path | None = None,
    mtls_key_file: Path | None = None,
    mtls_ca_file: Path | None = None,
    mtls_peer_uri_prefix: str | None = None,
) -> DistributedRuntimeClient:
    """Join the job that a launcher started this process in, and return the connected client.

    What is not given is read from the variables of ``ferrule launch``, torchrun, Open MPI, Slurm
    or a Kubernetes indexed Job. Unless a coordinator is named, here or in
    ``FERRULE_COORDINATOR``, node 0 runs one: on loopback for a job on one host, and otherwise on
    all interfaces, which needs a token or mutual TLS.
    """
    global _client
    if _client is not None and _client in _coordination._clients:
        raise XlaRuntimeError("FAILED_PRECONDITION: this process has already joined its job")
    files = mtls_cert_file, mtls_key_file, mtls_ca_file
    coordinator, node, size = _native.find_job(
        coordinator_address,
        node_id,
        num_nodes,
        ServiceSettings(heartbeat_timeout=heartbeat_timeout),
        ClientSettings(
            init_timeout=init_timeout,
            # A node that finishes early waits for as long as the others live.
            shutdown_timeout=math.inf,
            heartbeat_timeout=heartbeat_timeout,
            on_failure=missed_heartbeat_callback,
            token=token,
            tls=mutual_tls(*files, mtls_peer_uri_prefix, required=False),
        ),
    )
    service = None if coordinator is None else DistributedRuntimeService(coordinator)
    client = DistributedRuntimeClient(node, num_nodes=size, service=service)
    try:
        client.connect()
    except BaseException:
        if service is not None:
            service.shutdown()
        raise
    _client = client
    return client
