"""Coordination's settings as the native module reads them. ``None`` means the default."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from ferrule._errors import XlaRuntimeError

Path = str | os.PathLike[str]
FailureCallback = Callable[[XlaRuntimeError, bool], object]
Tls = tuple[Path, Path, Path, str | None]

_HEARTBEAT_INTERVAL = 10.0
_MAX_MISSING_HEARTBEATS = 10


@dataclass(frozen=True)
class ServiceSettings:
    heartbeat_timeout: float | None = None
    register_timeout: float | None = None
    shutdown_timeout: float | None = None
    recoverable: bool | None = None
    state_dir: Path | None = None
    http: str | None = None
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None


@dataclass(frozen=True)
class ClientSettings:
    rpc_timeout: float | None = None
    init_timeout: float | None = None
    shutdown_timeout: float | None = None
    heartbeat_interval: float | None = None
    heartbeat_timeout: float | None = None
    compression: bool | None = None
    on_failure: FailureCallback | None = None
    token: str | None = field(default=None, repr=False)
    tls: Tls | None = None


def heartbeat_limit(
    timeout: float | None, interval: float | None, max_missing: int | None
) -> float:
    """The longest silence: today's jaxlib names it, and older ones give its two factors."""
    if timeout is not None:
        return timeout
    interval = _HEARTBEAT_INTERVAL if interval is None else interval
    return interval * (_MAX_MISSING_HEARTBEATS if max_missing is None else max_missing)


def mutual_tls(
    cert_file: Path | None,
    key_file: Path | None,
    ca_file: Path | None,
    peer_uri_prefix: str | None,
    required: bool | None,
) -> Tls | None:
    if cert_file and key_file and ca_file:
        return cert_file, key_file, ca_file, peer_uri_prefix or None
    if cert_file or key_file or ca_file or peer_uri_prefix or required:
        raise XlaRuntimeError(
            "INVALID_ARGUMENT: mutual TLS needs mtls_cert_file, mtls_key_file and mtls_ca_file"
        )
    return None
