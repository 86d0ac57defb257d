"""Tells JAX that the platform "ferrule" exists.

Every JAX program imports this, so it stands outside the package `ferrule`, which is loaded only
when the platform is asked for.
"""

from typing import Any

import jax

from jax_plugins.ferrule import internals


def _make_client() -> Any:
    from ferrule._jax import make_client

    return make_client()


def _make_client_if_listed() -> Any:
    if not internals.is_listed():
        raise RuntimeError("JAX_PLATFORMS does not name it")
    return _make_client()


def initialize() -> None:
    internals.register(_make_client_if_listed)
    if not jax.config.jax_platforms and internals.OLDEST <= internals.version() <= internals.NEWEST:
        internals.start_on_request(_make_client)
