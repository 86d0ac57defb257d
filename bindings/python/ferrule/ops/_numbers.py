"""The attributes of ops, under XLA's names."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


class FftType(enum.IntEnum):
    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


class RandomAlgorithm(enum.IntEnum):
    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2


class CustomCallSchedule(enum.IntEnum):
    SCHEDULE_NONE = 0
    SCHEDULE_LATEST = 1
    SCHEDULE_EARLIEST = 2


class CustomCallApiVersion(enum.IntEnum):
    API_VERSION_ORIGINAL = 1
    API_VERSION_STATUS_RETURNING = 2
    API_VERSION_STATUS_RETURNING_UNIFIED = 3


class TriangularSolveOptions_Transpose(enum.IntEnum):
    NO_TRANSPOSE = 1
    TRANSPOSE = 2
    ADJOINT = 3


def _axes() -> Any:
    return field(default_factory=list)


@dataclass(slots=True)
class DotDimensionNumbers:
    lhs_contracting_dimensions: Sequence[int] = _axes()
    rhs_contracting_dimensions: Sequence[int] = _axes()
    lhs_batch_dimensions: Sequence[int] = _axes()
    rhs_batch_dimensions: Sequence[int] = _axes()


@dataclass(slots=True)
class GatherDimensionNumbers:
    offset_dims: Sequence[int] = _axes()
    collapsed_slice_dims: Sequence[int] = _axes()
    start_index_map: Sequence[int] = _axes()
    index_vector_dim: int = 0
    operand_batching_dims: Sequence[int] = _axes()
    start_indices_batching_dims: Sequence[int] = _axes()


@dataclass(slots=True)
class ScatterDimensionNumbers:
    update_window_dims: Sequence[int] = _axes()
    inserted_window_dims: Sequence[int] = _axes()
    scatter_dims_to_operand_dims: Sequence[int] = _axes()
    index_vector_dim: int = 0
    input_batching_dims: Sequence[int] = _axes()
    scatter_indices_batching_dims: Sequence[int] = _axes()


@dataclass(slots=True)
class ConvolutionDimensionNumbers:
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: Sequence[int] = _axes()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: Sequence[int] = _axes()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: Sequence[int] = _axes()


def lettered(layouts: Sequence[str] | None, rank: int) -> ConvolutionDimensionNumbers:
    """Reads layouts such as ("NHWC", "HWIO", "NHWC"). None means ("NCHW", "OIHW", "NCHW")."""
    if layouts is None:
        spatial = range(2, rank)
        return ConvolutionDimensionNumbers(0, 1, spatial, 1, 0, spatial, 0, 1, spatial)
    letters = [letter for letter in layouts[1] if letter not in "IO"] if len(layouts) == 3 else []
    fields: list[Any] = []
    for layout, named in zip(layouts, ("NC", "IO", "NC"), strict=False):
        if len(layouts) != 3 or sorted(layout) != sorted([*named, *letters]):
            raise ValueError(f"{layouts} are not layouts such as ('NHWC', 'HWIO', 'NHWC')")
        fields += [*map(layout.index, named), [*map(layout.index, letters)]]
    return ConvolutionDimensionNumbers(*fields)
