"""Every use of JAX's private API. What it changes there applies only to our platform."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax.interpreters.mlir
import numpy as np
from jax._src import (
    array,
    callback,
    checkify,
    config,
    core,
    debugging,
    distributed,
    dtypes,
)
from jax._src.interpreters import mlir
from jax._src.lax import linalg, parallel
from jax._src.lib import xla_client

from ferrule._jax import PLATFORM

Rule = Callable[..., Any]


class Job(NamedTuple):
    coordinator: str
    node_id: int
    num_nodes: int


def job() -> Job | None:
    """What `jax.distributed.initialize` joined, if it has other processes."""
    state = distributed.global_state
    if state.client is None or state.num_processes == 1:
        return None
    return Job(state.coordinator_address, state.process_id, state.num_processes)


def load_plugin(path: str) -> None:
    xla_client.load_pjrt_plugin_dynamically(PLATFORM, path)
    xla_client.initialize_pjrt_plugin(PLATFORM)


def make_client(options: Mapping[str, int | str]) -> Any:
    store = distributed.global_state.client if job() else None
    return xla_client.make_c_api_client(PLATFORM, options, store)


def allow_donation() -> None:
    mlir._platforms_with_donation.append(PLATFORM)


def lower_linear_algebra(rules: Mapping[str, Rule]) -> None:
    """Registers rules by the names of their primitives."""
    for name, rule in rules.items():
        mlir.register_lowering(getattr(linalg, name), rule, platform=PLATFORM)


def lower_broadcast() -> None:
    mlir.register_lowering(parallel.pbroadcast_p, parallel._pbroadcast_lowering, platform=PLATFORM)


def lower_callbacks(emit: Rule) -> None:
    """Has every kind of callback use `emit` in place of `emit_python_callback`."""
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
    jax.interpreters.mlir.emit_python_callback = emit_for_platform


def keep_callback(ctx: Any, function: Callable[..., Any]) -> None:
    """Keeps `function` alive while the program, or a launch of it, exists."""
    ctx.module_context.add_host_callback(function)


def set_sharding(ctx: Any, op: Any, sharding: Any) -> None:
    mlir.set_sharding(ctx.module_context, op, sharding)


def stored_type(aval: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and dtype in which a program holds a value, such as a key."""
    aval = core.physical_aval(aval)
    return aval.shape, np.dtype(bool) if aval.dtype == dtypes.float0 else aval.dtype


def current_width() -> Callable[[], AbstractContextManager[None]]:
    """Brings this thread's choice of 32 or 64 bits to another."""
    return functools.partial(config.enable_x64, config.enable_x64.value)


def pass_on_interruptions() -> None:
    """Has Ctrl-C in `float(x)` and the like raise `KeyboardInterrupt`.

    That wait is inside the plugin, which can only fail it and leave the real exception pending.
    """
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

    def replace(name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(array.ArrayImpl, name)

        @functools.wraps(theirs)
        def method(self: Any, **kwargs: Any) -> Any:
            first, *others = self.sharding.device_set
            return (ours if first.platform == PLATFORM and not others else theirs)(self, **kwargs)

        setattr(array.ArrayImpl, name, method)

    replace("__dlpack__", export)
    replace("__dlpack_device__", lambda _: device)
