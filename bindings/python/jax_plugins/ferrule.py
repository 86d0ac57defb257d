"""Tells JAX that the platform "ferrule" exists.

Every JAX program imports this, so it stands outside the package, which is loaded only if JAX goes
on to start the platform.
"""

from typing import Any

# JAX's own CPU has 0, and the highest is the default.
_PRIORITY = -100


def _make_client() -> Any:
    from ferrule._jax import make_client

    return make_client()


def initialize() -> None:
    from jax.extend.backend import register_backend_factory

    # JAX raises a failure all the same if the platform was asked for.
    register_backend_factory("ferrule", _make_client, priority=_PRIORITY, fail_quietly=True)
