"""The defaults. Times are seconds."""

DEFAULT_INIT_METHOD = "env://"
DEFAULT_NUM_WORKER_THREADS = 16
DEFAULT_RPC_TIMEOUT_SEC = 60.0
DEFAULT_SHUTDOWN_TIMEOUT = 0.0
"""As in every timeout here, 0 means none."""
UNSET_RPC_TIMEOUT = -1.0
"""Stands for the worker's default timeout."""
