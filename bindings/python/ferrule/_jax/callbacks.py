"""Python functions inside programs: each is a custom call that carries a key to it."""

import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from jax_plugins.ferrule import internals

_TARGET = "ferrule_python_callback"

_keys = itertools.count()
_callbacks: weakref.WeakValueDictionary[bytes, "_Callback"] = weakref.WeakValueDictionary()


class _Callback:
    """A function of arrays, as one of bytes."""

    def __init__(
        self, function: Callable[..., Any], operands: Sequence[Any], results: Sequence[Any]
    ) -> None:
        self.function = function
        self.operands = [internals.stored_type(aval) for aval in operands]
        self.results = [internals.stored_type(aval) for aval in results]
        self.width = internals.current_width()

    def __call__(self, operands: Sequence[bytes]) -> list[bytes]:
        arrays = [
            np.frombuffer(data, dtype).reshape(shape)
            for data, (shape, dtype) in zip(operands, self.operands, strict=True)
        ]
        with self.width():
            values = self.function(*arrays)
            # These messages are JAX's, which its users search for and its tests match.
            if len(values) != len(self.results):
                raise RuntimeError(
                    "Mismatched number of outputs from callback. "
                    f"Expected: {len(self.results)}, Actual: {len(values)}"
                )
            return [self._checked(at, np.asarray(value)) for at, value in enumerate(values)]

    def _checked(self, position: int, value: np.ndarray[Any, Any]) -> bytes:
        shape, dtype = self.results[position]
        for what, wanted, given in (
            ("shape", shape, value.shape),
            ("dtype", dtype, jax.dtypes.canonicalize_dtype(value.dtype)),
        ):
            if given != wanted:
                raise RuntimeError(
                    f"Incorrect output {what} for return value #{position}: "
                    f"Expected: {wanted}, Actual: {given}"
                )
        return value.astype(dtype, copy=False).tobytes()


def dispatch(key: bytes, operands: Sequence[bytes]) -> list[bytes] | str:
    """Runs a callback for the plugin. Gives its results, or else why it failed."""
    callback = _callbacks.get(key)
    if callback is None:
        return "the program calls a Python function of the process that lowered it"
    try:
        return callback(operands)
    except BaseException:
        return f"a Python callback failed: {traceback.format_exc()}"


def emit(
    ctx: Any,
    callback: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    returns_token: bool = True,
    partitioned: bool = False,
    sharding: Any = None,
) -> tuple[Sequence[Any], Any, Any]:
    """JAX's `emit_python_callback`. The token passes by, since we run effects in their order."""
    if partitioned and result_avals:
        raise ValueError("a partitioned callback cannot return values")
    if partitioned and internals.is_sharded_jit(ctx):
        raise NotImplementedError(
            "ferrule has no partitioned=True in a sharded jit; to see each shard, use shard_map"
        )
    key = str(next(_keys))
    _callbacks[key.encode()] = entry = _Callback(callback, operand_avals, result_avals)
    internals.keep_callback(ctx, entry)
    op = stablehlo.CustomCallOp(
        [ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(t)) for shape, t in entry.results],
        list(operands),
        call_target_name=ir.StringAttr.get(_TARGET),
        has_side_effect=ir.BoolAttr.get(has_side_effect or token is not None),
        backend_config=ir.StringAttr.get(key),
    )
    if sharding is not None:
        internals.set_sharding(ctx, op, sharding)
    return list(op.results), token, entry
