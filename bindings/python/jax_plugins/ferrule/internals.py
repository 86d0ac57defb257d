"""Every use of JAX's private API. What it changes there applies only to our platform.

Each function imports what it needs, so that a user who does not ask for ferrule neither waits for
those modules nor hears that a later JAX has moved them.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import xla_bridge

PLATFORM = "ferrule"
OLDEST, NEWEST = (0, 10, 2), (0, 12, 1)
# JAX's own CPU has 0, and the highest is the default.
_PRIORITY = -100

Rule = Callable[..., Any]


def version() -> tuple[int, ...]:
    return tuple(jax.__version_info__[:3])


def is_listed() -> bool:
    return PLATFORM in (jax.config.jax_platforms or "").split(",")


def register(make_client: Callable[[], Any]) -> None:
    # `jax.extend` has this too, but takes longer to import than JAX's CPU takes to start. JAX
    # raises a failure all the same if the platform is listed.
    xla_bridge.register_backend_factory(
        PLATFORM, make_client, priority=_PRIORITY, fail_quietly=True
    )


def start_on_request(make_client: Callable[[], Any]) -> None:
    """Has `jax.devices("ferrule")` start the platform, though JAX has started the rest."""
    # That very call may be what discovers us, and this is the next function that it looks up.
    theirs = xla_bridge.canonicalize_platform

    def canonicalize(platform: str) -> Any:
        if platform == PLATFORM:
            started = xla_bridge.backends()
            with xla_bridge._backend_lock:
                if PLATFORM not in started:
                    started[PLATFORM] = make_client()
        return theirs(platform)

    xla_bridge.canonicalize_platform = canonicalize


class Job(NamedTuple):
    coordinator: str
    node_id: int
    num_nodes: int


def job() -> Job | None:
    """What `jax.distributed.initialize` joined, if it has other processes."""
    from jax._src import distributed

    state = distributed.global_state
    if state.client is None or state.num_processes == 1:
        return None
    return Job(state.coordinator_address, state.process_id, state.num_processes)


def load_plugin(path: str) -> None:
    from jax._src.lib import xla_client

    xla_client.load_pjrt_plugin_dynamically(PLATFORM, path)
    xla_client.initialize_pjrt_plugin(PLATFORM)


def make_client(options: Mapping[str, int | str]) -> Any:
    from jax._src import distributed
    from jax._src.lib import xla_client

    store = distributed.global_state.client if job() else None
    return xla_client.make_c_api_client(PLATFORM, options, store)


def allow_donation() -> None:
    from jax._src.interpreters import mlir

    mlir._platforms_with_donation.append(PLATFORM)


def lower_linear_algebra(rules: Mapping[str, Rule]) -> None:
    """Registers rules by the names of their primitives."""
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    for name, rule in rules.items():
        mlir.register_lowering(getattr(linalg, name), rule, platform=PLATFORM)


def lower_broadcast() -> None:
    from jax._src.interpreters import mlir
    from jax._src.lax import parallel

    mlir.register_lowering(parallel.pbroadcast_p, parallel._pbroadcast_lowering, platform=PLATFORM)


def lower_callbacks(emit: Rule) -> None:
    """Has every kind of callback use `emit` in place of `emit_python_callback`."""
    from jax._src import callback, checkify, debugging
    from jax._src.interpreters import mlir
    from jax.interpreters import mlir as public

    for primitive, rule in (
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
        (checkify.check_p, checkify.check_lowering_rule),
    ):
        mlir.register_lowering(primitive, rule, platform=PLATFORM)

    theirs = callback.emit_python_callback

    @functools.wraps(theirs)
    def emit_for_platform(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = tuple(ctx.module_context.platforms) == (PLATFORM,)
        return (emit if is_ours else theirs)(ctx, *args, **kwargs)

    callback.emit_python_callback = emit_for_platform
    public.emit_python_callback = emit_for_platform


def keep_callback(ctx: Any, function: Callable[..., Any]) -> None:
    """Keeps `function` alive while the program, or a launch of it, exists."""
    ctx.module_context.add_host_callback(function)


def set_sharding(ctx: Any, op: Any, sharding: Any) -> None:
    from jax._src.interpreters import mlir

    mlir.set_sharding(ctx.module_context, op, sharding)


def is_sharded_jit(ctx: Any) -> bool:
    """Whether this is a program of several devices, outside any `shard_map`."""
    from jax._src.sharding_impls import ShardingContext

    axes = ctx.module_context.axis_context
    return isinstance(axes, ShardingContext) and axes.num_devices > 1


def stored_type(aval: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype in which a program holds a value, such as a key."""
    from jax._src import core, dtypes

    aval = core.physical_aval(aval)
    return aval.shape, np.dtype(bool) if aval.dtype == dtypes.float0 else aval.dtype


def current_width() -> Callable[[], AbstractContextManager[None]]:
    """Brings this thread's choice of 32 or 64 bits to another."""
    from jax._src import config

    return functools.partial(config.enable_x64, config.enable_x64.value)


def pass_on_interruptions() -> None:
    """Has Ctrl-C in `float(x)` and the like raise `KeyboardInterrupt`.

    That wait is inside the plugin, which can only fail it and leave the real exception pending.
    """
    from jax._src import array

    theirs = array.ArrayImpl._single_device_array_to_np_array_did_copy

    def to_numpy(self: Any) -> Any:
        try:
            return theirs(self)
        except jax.errors.JaxRuntimeError:
            # Python raises what is pending when it next enters a function.
            (lambda: None)()
            raise

    array.ArrayImpl._single_device_array_to_np_array_did_copy = to_numpy


def export_dlpack(export: Callable[..., Any], device: tuple[int, int]) -> None:
    """Has arrays on one of our devices answer DLPack's two methods, which JAX would refuse."""
    from jax._src import array

    def replace(name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(array.ArrayImpl, name)

        @functools.wraps(theirs)
        def method(self: Any, **kwargs: Any) -> Any:
            first, *others = self.sharding.device_set
            return (ours if first.platform == PLATFORM and not others else theirs)(self, **kwargs)

        setattr(array.ArrayImpl, name, method)

    replace("__dlpack__", export)
    replace("__dlpack_device__", lambda _: device)
