"""Ops that make arrays, move their elements, or combine them."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ferrule._builder import XlaBuilder, XlaComputation, XlaOp, emit, lift, lifted, unified
from ferrule._shape import ElementType, Shape, dtype_of, require_shape
from ferrule.ops._numbers import (
    ConvolutionDimensionNumbers,
    DotDimensionNumbers,
    FftType,
    GatherDimensionNumbers,
    RandomAlgorithm,
    ScatterDimensionNumbers,
    TriangularSolveOptions_Transpose,
    lettered,
)

Ints: TypeAlias = Sequence[int]
Padding: TypeAlias = Sequence[Sequence[int]]


def Parameter(
    builder: XlaBuilder,
    parameter_number: int,
    shape: Shape,
    name: str = "",
    replicated_at_leaf_buffers: Sequence[bool] = (),
) -> XlaOp:
    """The computation's parameter of this number. Numbers start at 0 and leave no gap."""
    return emit("Parameter", builder, parameter_number, require_shape(shape))


def Constant(builder: XlaBuilder, value: object) -> XlaOp:
    """A copy of an array, or of anything that NumPy can make one of."""
    return lift(builder, np.asarray(value))


ConstantLiteral = Constant


def Iota(builder: XlaBuilder, shape: Shape | ElementType, iota_dimension: int) -> XlaOp:
    """An array that counts along an axis; or, given an element type and a size, a vector."""
    if isinstance(shape, Shape):
        return emit("Iota", builder, shape, iota_dimension)
    return emit("Iota", builder, Shape.array_shape(shape, [iota_dimension]), 0)


def RngBitGenerator(algorithm: RandomAlgorithm, initial_state: XlaOp, shape: Shape) -> XlaOp:
    """A tuple of the next state, and random bits of this shape."""
    return emit("RngBitGenerator", algorithm, initial_state, require_shape(shape))


def RngUniform(a: object, b: object, shape: Shape) -> XlaOp:
    """Numbers from ``a`` up to but not including ``b``."""
    return emit("RngUniform", *unified(a, b), require_shape(shape))


def RngNormal(mu: object, sigma: object, shape: Shape) -> XlaOp:
    """Numbers with this mean and standard deviation."""
    return emit("RngNormal", *unified(mu, sigma), require_shape(shape))


def Broadcast(operand: XlaOp, sizes: Ints) -> XlaOp:
    """Repeat an array along new leading axes."""
    return emit("Broadcast", operand, sizes)


def BroadcastInDim(operand: XlaOp, shape: Ints, broadcast_dimensions: Ints) -> XlaOp:
    """Repeat an array to these sizes, where its axis i becomes ``broadcast_dimensions[i]``."""
    return emit("BroadcastInDim", operand, shape, broadcast_dimensions)


def Reshape(operand: XlaOp, dimensions: Ints | None = None, new_sizes: Ints | None = None) -> XlaOp:
    """``Reshape(operand, new_sizes)``; or with ``dimensions``, of the operand so transposed."""
    if new_sizes is None or dimensions is None:
        return emit("Reshape", operand, dimensions if new_sizes is None else new_sizes)
    return emit("Reshape", Transpose(operand, dimensions), new_sizes)


def Collapse(operand: XlaOp, dimensions: Ints) -> XlaOp:
    """Make one axis of several that follow each other."""
    return emit("Collapse", operand, dimensions)


def Transpose(operand: XlaOp, permutation: Ints) -> XlaOp:
    """The array whose axis i is the operand's ``permutation[i]``."""
    return emit("Transpose", operand, permutation)


def Rev(operand: XlaOp, dimensions: Ints) -> XlaOp:
    """Reverse some axes."""
    return emit("Rev", operand, dimensions)


def Slice(
    operand: XlaOp, start_indices: Ints, limit_indices: Ints, strides: Ints | None = None
) -> XlaOp:
    """A block, with a start, a limit and a stride for each axis."""
    strides = [1] * len(start_indices) if strides is None else strides
    return emit("Slice", operand, start_indices, limit_indices, strides)


def SliceInDim(
    operand: XlaOp, start_index: int, limit_index: int, stride: int = 1, dimno: int = 0
) -> XlaOp:
    """A slice along one axis."""
    return emit("SliceInDim", operand, start_index, limit_index, stride, dimno)


def GetDimensionSize(operand: XlaOp, dimension: int) -> XlaOp:
    """The size of an axis, as an int32."""
    return emit("GetDimensionSize", operand, dimension)


def Pad(operand: XlaOp, padding_value: object, padding_config: Any) -> XlaOp:
    """Pad each axis by (low, high, interior) elements, or as XLA's PaddingConfig says."""
    if hasattr(padding_config, "dimensions"):
        fields = operator.attrgetter("edge_padding_low", "edge_padding_high", "interior_padding")
        padding_config = map(fields, padding_config.dimensions)
    return emit("Pad", *unified(operand, padding_value), [*map(tuple, padding_config)])


def ConcatInDim(builder: XlaBuilder, operands: Sequence[object], dimension: int) -> XlaOp:
    """Join arrays along an axis."""
    return emit("ConcatInDim", builder, [lift(builder, it) for it in operands], dimension)


def _starts(operand: XlaOp, indices: Sequence[object]) -> list[XlaOp]:
    return unified(*indices, builder=operand.builder) if len(indices) else []


def DynamicSlice(operand: XlaOp, start_indices: Sequence[object], slice_sizes: Ints) -> XlaOp:
    """A block whose start is computed, and is moved so that the block fits."""
    operand = lifted(operand, *(it for it in start_indices if isinstance(it, XlaOp)))[0]
    return emit("DynamicSlice", operand, _starts(operand, start_indices), slice_sizes)


def DynamicUpdateSlice(operand: XlaOp, update: object, start_indices: Sequence[object]) -> XlaOp:
    """The operand with a block replaced. The start is moved so that the block fits."""
    operand, block = lifted(operand, update)
    return emit("DynamicUpdateSlice", operand, block, _starts(operand, start_indices))


def Gather(
    a: object,
    start_indices: object,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Ints,
    indices_are_sorted: bool = False,
) -> XlaOp:
    """A block of ``a`` for each index."""
    return emit("Gather", *lifted(a, start_indices), dimension_numbers, slice_sizes)


def _several(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def Scatter(
    input: object,
    scatter_indices: object,
    updates: object,
    update_computation: XlaComputation,
    dimension_numbers: ScatterDimensionNumbers,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> XlaOp:
    """The input, or a list of them, with a block of the updates combined in at each index."""
    count = len(_several(input))
    indices, *arrays = lifted(scatter_indices, *_several(input), *_several(updates))
    inputs, blocks = arrays[:count], arrays[count:]
    return emit("Scatter", inputs, indices, blocks, update_computation, dimension_numbers)


def _preferred(element: ElementType | None) -> np.dtype[Any] | None:
    return None if element is None else dtype_of(element)


def Dot(
    lhs: object,
    rhs: object,
    precision_config: object = None,
    preferred_element_type: ElementType | None = None,
) -> XlaOp:
    """The product of vectors or matrices. Products always have the full precision of their type."""
    return emit("Dot", *lifted(lhs, rhs), _preferred(preferred_element_type))


def DotGeneral(
    lhs: object,
    rhs: object,
    dimension_numbers: DotDimensionNumbers | Sequence[Sequence[Ints]],
    precision_config: object = None,
    preferred_element_type: ElementType | None = None,
) -> XlaOp:
    """A product over any axes: ((lhs contracting, rhs contracting), (lhs batch, rhs batch))."""
    if isinstance(dimension_numbers, Sequence):
        contracting, batch = dimension_numbers
        dimension_numbers = DotDimensionNumbers(*contracting, *batch)
    preferred = _preferred(preferred_element_type)
    return emit("DotGeneral", *lifted(lhs, rhs), dimension_numbers, preferred)


def _window(strides: Ints, padding: Padding, *rest: Any) -> tuple[Any, ...]:
    base, window, reversal = (() if it is None else it for it in (*rest, None, None, None)[:3])
    return strides, [*map(tuple, padding)], base, window, [*map(bool, reversal)]


def ConvGeneralDilated(
    lhs: object,
    rhs: object,
    window_strides: Ints,
    padding: Padding,
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    dimension_numbers: ConvolutionDimensionNumbers | Sequence[str] | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision_config: object = None,
    preferred_element_type: ElementType | None = None,
    window_reversal: Sequence[bool] | None = None,
) -> XlaOp:
    """A convolution. The dimension numbers may be layouts, by default ("NCHW", "OIHW", "NCHW")."""
    operands = lifted(lhs, rhs)
    if dimension_numbers is None or isinstance(dimension_numbers, Sequence):
        dimension_numbers = lettered(dimension_numbers, operands[0].ndim)
    window = _window(window_strides, padding, lhs_dilation, rhs_dilation, window_reversal)
    counts, preferred = (feature_group_count, batch_group_count), _preferred(preferred_element_type)
    return emit("ConvGeneralDilated", *operands, window, dimension_numbers, *counts, preferred)


def Fft(operand: XlaOp, fft_type: FftType, fft_length: Ints) -> XlaOp:
    """A Fourier transform of the last axes, which have these lengths."""
    return emit("Fft", operand, fft_type, fft_length)


def Cholesky(a: XlaOp, lower: bool = True) -> XlaOp:
    """The Cholesky factors of a batch of matrices."""
    return emit("Cholesky", a, lower)


def TriangularSolve(
    a: object,
    b: object,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool = False,
    transpose_a: TriangularSolveOptions_Transpose = TriangularSolveOptions_Transpose.NO_TRANSPOSE,
) -> XlaOp:
    """The x for which ``a @ x == b``, or with ``left_side`` false, ``x @ a == b``."""
    return emit("TriangularSolve", *lifted(a, b), left_side, lower, unit_diagonal, transpose_a)


def _reduced(builder: XlaBuilder, operands: Any, initial: Any) -> tuple[list[XlaOp], list[XlaOp]]:
    arrays, values = [lift(builder, it) for it in _several(operands)], _several(initial)
    if len(arrays) != len(values):
        raise ValueError(f"{len(arrays)} operands cannot have {len(values)} initial values")
    return arrays, [unified(*pair)[1] for pair in zip(arrays, values, strict=True)]


def Reduce(
    builder: XlaBuilder,
    operands: Sequence[XlaOp],
    init_values: Sequence[object],
    computation: XlaComputation,
    dimensions_to_reduce: Ints,
) -> XlaOp:
    """Combine the elements along some axes. Several operands give a tuple."""
    arrays = _reduced(builder, operands, init_values)
    return emit("Reduce", builder, *arrays, computation, dimensions_to_reduce)


def ReduceWindowWithGeneralPadding(
    operand: XlaOp | Sequence[XlaOp],
    init_value: object,
    computation: XlaComputation,
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Padding = (),
) -> XlaOp:
    """Combine the elements in each place of a window. Several operands give a tuple."""
    builder = lifted(*_several(operand))[0].builder
    arrays = _reduced(builder, operand, init_value)
    window = _window(window_strides, padding, base_dilations, window_dilations)
    return emit("ReduceWindow", builder, *arrays, computation, window_dimensions, window)


def SelectAndScatterWithGeneralPadding(
    operand: XlaOp,
    select: XlaComputation,
    window_dimensions: Ints,
    window_strides: Ints,
    padding: Padding,
    source: object,
    init_value: object,
    scatter: XlaComputation,
) -> XlaOp:
    """Combine each element of ``source`` into the position that ``select`` picks in its window."""
    operand, *rest = unified(operand, source, init_value)
    window = _window(window_strides, padding)
    return emit("SelectAndScatter", operand, select, window_dimensions, window, *rest, scatter)


def Sort(
    builder: XlaBuilder,
    operands: Sequence[XlaOp],
    comparator: XlaComputation | None = None,
    dimension: int = -1,
    is_stable: bool = False,
    num_keys: int = 1,
) -> XlaOp:
    """Sort arrays together, always stably, by a comparator or by the first ``num_keys`` of them."""
    arrays = [lift(builder, it) for it in _several(operands)]
    dimension += arrays[0].ndim if arrays and dimension < 0 else 0
    return emit("Sort", builder, arrays, comparator, num_keys, dimension)


def TopK(input: XlaOp, k: int) -> XlaOp:
    """A tuple of the ``k`` greatest elements along the last axis, and their indices."""
    return emit("TopK", input, k)


def ApproxTopK(
    builder: XlaBuilder,
    operands: Sequence[XlaOp],
    init_values: Sequence[object],
    top_k: int,
    reduction_dim: int,
    comparator: XlaComputation,
    recall_target: float = 0.9,
    aggregate_to_topk: bool = True,
    reduction_input_size_override: int = -1,
) -> XlaOp:
    """A tuple of each operand's first ``top_k`` elements along an axis, in the comparator's order.

    It is exact, and has no further candidates even without ``aggregate_to_topk``.
    """
    arrays = [lift(builder, it) for it in _several(operands)]
    reduction_dim += arrays[0].ndim if arrays and reduction_dim < 0 else 0
    return emit("ApproxTopK", builder, arrays, top_k, reduction_dim, comparator)


def BatchNormTraining(
    operand: XlaOp, scale: object, offset: object, epsilon: float, feature_index: int
) -> XlaOp:
    """A tuple of the normalized operand, and each feature's mean and variance."""
    return emit("BatchNormTraining", *lifted(operand, scale, offset), epsilon, feature_index)


def BatchNormInference(
    operand: XlaOp,
    scale: object,
    offset: object,
    mean: object,
    variance: object,
    epsilon: float,
    feature_index: int,
) -> XlaOp:
    """The operand, normalized by a given mean and variance."""
    operands = lifted(operand, scale, offset, mean, variance)
    return emit("BatchNormInference", *operands, epsilon, feature_index)


def BatchNormGrad(
    operand: XlaOp,
    scale: object,
    batch_mean: object,
    batch_var: object,
    grad_output: object,
    epsilon: float,
    feature_index: int,
) -> XlaOp:
    """A tuple of the gradients of ``BatchNormTraining`` for its operand, scale and offset."""
    operands = lifted(operand, scale, batch_mean, batch_var, grad_output)
    return emit("BatchNormGrad", *operands, epsilon, feature_index)
