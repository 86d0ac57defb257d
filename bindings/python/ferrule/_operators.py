"""Python's operators on the values of a builder, with NumPy's meanings."""

import operator
from typing import Any

import numpy as np

from ferrule._builder import XlaOp, elementwise, emit, kind_of, unified


def binary(name: str, left: object, right: object) -> XlaOp:
    """Applies the op that XLA calls `name`, or an operator that XLA has no one op for."""
    lhs, rhs = unified(left, right)
    if name == "@":
        return _matmul(lhs, rhs)
    rank = max(lhs.ndim, rhs.ndim)
    lhs, rhs = (_with_rank(it, rank) if it.ndim else it for it in (lhs, rhs))
    is_integer = kind_of(lhs.dtype) < 2
    if name == "/" and is_integer:
        if not (lhs._is_number and rhs._is_number):
            raise TypeError(f"/ needs floats, not {lhs.dtype}: use //, or convert with astype")
        return binary("/", lhs * 1.0, rhs)
    if name == ">>":
        name = "ShiftRightLogical" if lhs.dtype.name.startswith("u") else "ShiftRightArithmetic"
    if name in ("%", "//"):
        result = _floored(name, lhs, rhs, is_integer)
        result._is_number = lhs._is_number and rhs._is_number
        return result
    return elementwise("Div" if name == "/" else name, lhs, rhs)


def _floored(name: str, lhs: XlaOp, rhs: XlaOp, is_integer: bool) -> XlaOp:
    """XLA rounds a quotient towards zero, and NumPy rounds it down and has its own zeros."""

    def select(condition: XlaOp, on_true: object, on_false: XlaOp) -> XlaOp:
        return emit("Select", condition, *unified(on_true, on_false))

    rest = emit("Rem", lhs, rhs)
    is_short = (rest != 0) & ((rest < 0) != (rhs < 0))
    if name == "%":
        result = select(is_short, rest + rhs, rest)
    else:
        quotient = emit("Div", lhs, rhs) if is_integer else emit("Round", (lhs - rest) / rhs)
        result = select(is_short, quotient - 1, quotient)
    if is_integer:
        return select(rhs == 0, 0, result)
    if name == "%":
        return select(rest == 0, emit("Sign", rhs) * 0, result)
    exact = lhs / rhs
    return select(rhs == 0, exact, select(result == 0, exact * 0, result))


def _with_rank(value: XlaOp, rank: int) -> XlaOp:
    ones = (1,) * (rank - value.ndim)
    return emit("Reshape", value, ones + value.shape) if ones else value


def _matmul(lhs: XlaOp, rhs: XlaOp) -> XlaOp:
    from ferrule.ops import DotGeneral

    if 0 in (lhs.ndim, rhs.ndim):
        raise TypeError(f"@ needs arrays with axes, not {lhs} and {rhs}")
    if rhs.ndim <= 2 or lhs.ndim == 1:
        return DotGeneral(lhs, rhs, (([lhs.ndim - 1], [max(rhs.ndim - 2, 0)]), ([], [])))
    batch = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    count = len(batch)
    lhs, rhs = (
        emit("BroadcastInDim", it, batch + it.shape[-2:], range(count + 2 - it.ndim, count + 2))
        for it in (lhs, rhs)
    )
    return DotGeneral(lhs, rhs, (([count + 1], [count]), (range(count), range(count))))


def subscript(value: XlaOp, index: Any) -> XlaOp:
    if not value._type.is_array():
        return emit("GetTupleElement", value, range(len(value))[operator.index(index)])
    items = list(index) if isinstance(index, tuple) else [index]
    rest = value.ndim - sum(item is not None and item is not ... for item in items)
    gaps = [at for at, item in enumerate(items) if item is ...]
    if rest < 0 or len(gaps) > 1:
        raise IndexError(f"{index} is too many indices for {value}")
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * rest

    sizes, spans, shape = iter(value.shape), [], []
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            spans.append(range(next(sizes))[item] or range(0))
            shape.append(len(spans[-1]))
        elif hasattr(item, "__index__") and not isinstance(item, bool | XlaOp):
            size = next(sizes)
            if not -size <= operator.index(item) < size:
                raise IndexError(f"the index {item} is out of range for an axis of size {size}")
            spans.append(range(size)[item:][:1])
        else:
            raise TypeError(f"cannot index with {item!r}: use ops.DynamicSlice or ops.Gather")
    rising = [span if span.step > 0 else span[::-1] for span in spans]
    starts, strides = [it.start for it in rising], [it.step for it in rising]
    value = emit("Slice", value, starts, [it[-1] + 1 if it else 0 for it in rising], strides)
    if falling := [axis for axis, span in enumerate(spans) if span.step < 0]:
        value = emit("Rev", value, falling)
    return value if value.shape == tuple(shape) else emit("Reshape", value, shape)
