"""Computations as StableHLO, and back."""

from ferrule import ops
from ferrule._builder import XlaBuilder, XlaComputation
from ferrule._shape import Shape

__all__ = ["mlir_module_to_xla_computation", "xla_computation_to_mlir_module"]


def xla_computation_to_mlir_module(computation: XlaComputation) -> str:
    """Return a computation as StableHLO text. Tuples in its signature become their members."""
    if not isinstance(computation, XlaComputation):
        raise TypeError(f"expected an XlaComputation, but got {type(computation).__name__}")
    return computation._handle.text()


def mlir_module_to_xla_computation(
    mlir_module: str | bytes, use_tuple_args: bool = False, return_tuple: bool = False
) -> XlaComputation:
    """Read StableHLO. Several results become a tuple, and with ``return_tuple`` so does one.

    With ``use_tuple_args``, the parameters become one tuple.
    """
    computation = XlaComputation(mlir_module)
    signature = computation.program_shape()
    wraps_result = return_tuple and not signature.result_shape().is_tuple()
    if not (use_tuple_args or wraps_result):
        return computation
    builder, shapes = XlaBuilder(computation.name()), signature.parameter_shapes()
    if use_tuple_args:
        arguments = list(ops.Parameter(builder, 0, Shape.tuple_shape(shapes)))
    else:
        arguments = [ops.Parameter(builder, *parameter) for parameter in enumerate(shapes)]
    result = ops.Call(builder, computation, arguments)
    return builder.build(ops.Tuple(builder, [result]) if wraps_result else result)
