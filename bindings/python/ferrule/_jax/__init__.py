"""Ferrule as a platform of JAX. `jax_plugins.ferrule` comes here when it is asked for."""

import functools
import os
import warnings
from typing import Any

import jax

from ferrule import __version__, _native
from jax_plugins.ferrule import internals
from jax_plugins.ferrule.internals import NEWEST, OLDEST


def _unknown_version() -> str:
    oldest, newest = (".".join(map(str, version)) for version in (OLDEST, NEWEST))
    return (
        f"ferrule {__version__} knows jax {oldest} to {newest}, and this is jax {jax.__version__}: "
        f"upgrade ferrule, or install 'jax>={oldest},<={newest}'"
    )


@functools.cache
def _install() -> None:
    """Gives JAX the plugin, and the rules that it has only for platforms of its own."""
    from ferrule._jax import callbacks, dlpack, linalg

    _native.serve_pjrt_callbacks(callbacks.dispatch)
    internals.load_plugin(_native.__file__)
    internals.allow_donation()
    internals.pass_on_interruptions()
    internals.lower_callbacks(callbacks.emit)
    internals.lower_broadcast()
    internals.lower_linear_algebra(linalg.RULES)
    internals.export_dlpack(dlpack.export, dlpack.DEVICE)


def _options() -> dict[str, int | str]:
    options: dict[str, int | str] = {}
    if jax.config.jax_num_cpu_devices > 0 and not os.environ.get("FERRULE_CPU_DEVICES"):
        options["num_devices"] = jax.config.jax_num_cpu_devices
    if job := internals.job():
        if not internals.is_listed():
            # Every process would have to have ferrule, and all would connect to each other.
            raise RuntimeError("in a job of several processes, name it in JAX_PLATFORMS")
        host = job.coordinator.rpartition(":")[0].strip("[]")
        options |= {"node_id": job.node_id, "num_nodes": job.num_nodes, "store_host": host}
    return options


def make_client() -> Any:
    version = internals.version()
    if version < OLDEST:
        raise RuntimeError(_unknown_version())
    if version > NEWEST:
        warnings.warn(f"{_unknown_version()}. Trying it all the same.", stacklevel=1)
    try:
        _install()
        return internals.make_client(_options())
    except (ImportError, AttributeError, TypeError) as changed:
        if version > NEWEST:
            raise RuntimeError(f"{_unknown_version()} ({changed})") from changed
        raise
