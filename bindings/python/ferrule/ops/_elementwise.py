"""Ops that work on each element alone."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ferrule._builder import (
    XlaBuilder,
    XlaComputation,
    XlaOp,
    builder_of,
    elementwise,
    emit,
    lift,
    lifted,
    unified,
)
from ferrule._errors import XlaRuntimeError
from ferrule._shape import ElementType, dtype_of


class _Binary(Protocol):
    def __call__(
        self, lhs: object, rhs: object, broadcast_dimensions: Sequence[int] | None = None
    ) -> XlaOp: ...


def _named(function: Any, name: str, doc: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc


def _unary(name: str) -> Callable[[XlaOp], XlaOp]:
    def apply(operand: XlaOp) -> XlaOp:
        return elementwise(name, *lifted(operand))

    _named(apply, name, f"XLA's {name} of each element.")
    return apply


def _binary(name: str) -> _Binary:
    def apply(lhs: object, rhs: object, broadcast_dimensions: Sequence[int] | None = None) -> XlaOp:
        operands = unified(lhs, rhs)
        if broadcast_dimensions is not None and len(broadcast_dimensions):
            rank = max(operand.ndim for operand in operands)
            operands = [_placed(it, list(broadcast_dimensions), rank) for it in operands]
        return elementwise(name, *operands)

    doc = f"""XLA's {name} of each pair of elements. Scalars and axes of size 1 stretch.

    ``broadcast_dimensions`` gives the axes of the operand of higher rank that the other has.
    """
    _named(apply, name, doc)
    return apply


def _placed(operand: XlaOp, axes: list[int], rank: int) -> XlaOp:
    if operand.ndim == rank and (len(axes) < rank or axes == list(range(rank))):
        return operand
    if len(axes) != operand.ndim or axes != [axis for axis in range(rank) if axis in axes]:
        raise XlaRuntimeError(
            f"INVALID_ARGUMENT: broadcast_dimensions must give each axis of {operand} a place "
            f"among {rank}, in rising order, but is {axes}"
        )
    sizes = dict(zip(axes, operand.shape, strict=True))
    return emit("Reshape", operand, [sizes.get(axis, 1) for axis in range(rank)])


Abs = _unary("Abs")
Acos = _unary("Acos")
Acosh = _unary("Acosh")
Asin = _unary("Asin")
Asinh = _unary("Asinh")
Atan = _unary("Atan")
Atanh = _unary("Atanh")
BesselI1e = _unary("BesselI1e")
Cbrt = _unary("Cbrt")
Ceil = _unary("Ceil")
Clz = _unary("Clz")
Conj = _unary("Conj")
Cos = _unary("Cos")
Cosh = _unary("Cosh")
Digamma = _unary("Digamma")
Erf = _unary("Erf")
ErfInv = _unary("ErfInv")
Erfc = _unary("Erfc")
Exp = _unary("Exp")
Exp2 = _unary("Exp2")
Expm1 = _unary("Expm1")
Floor = _unary("Floor")
Imag = _unary("Imag")
IsFinite = _unary("IsFinite")
IsInf = _unary("IsInf")
IsNegInf = _unary("IsNegInf")
IsPosInf = _unary("IsPosInf")
Lgamma = _unary("Lgamma")
Log = _unary("Log")
Log1p = _unary("Log1p")
Log2 = _unary("Log2")
Logistic = _unary("Logistic")
Neg = _unary("Neg")
Not = _unary("Not")
PopulationCount = _unary("PopulationCount")
Real = _unary("Real")
Reciprocal = _unary("Reciprocal")
Round = _unary("Round")
RoundNearestEven = _unary("RoundNearestEven")
Rsqrt = _unary("Rsqrt")
Sign = _unary("Sign")
Sin = _unary("Sin")
Sinh = _unary("Sinh")
Sqrt = _unary("Sqrt")
Square = _unary("Square")
Tan = _unary("Tan")
Tanh = _unary("Tanh")

Add = _binary("Add")
And = _binary("And")
Atan2 = _binary("Atan2")
Complex = _binary("Complex")
Div = _binary("Div")
Max = _binary("Max")
Min = _binary("Min")
Mul = _binary("Mul")
MulHi = _binary("MulHi")
NextAfter = _binary("NextAfter")
Or = _binary("Or")
Polygamma = _binary("Polygamma")
Pow = _binary("Pow")
Rem = _binary("Rem")
ShiftLeft = _binary("ShiftLeft")
ShiftRightArithmetic = _binary("ShiftRightArithmetic")
ShiftRightLogical = _binary("ShiftRightLogical")
Sub = _binary("Sub")
Xor = _binary("Xor")
Zeta = _binary("Zeta")
Eq = _binary("Eq")
Ne = _binary("Ne")
Lt = _binary("Lt")
Le = _binary("Le")
Gt = _binary("Gt")
Ge = _binary("Ge")
EqTotalOrder = _binary("EqTotalOrder")
NeTotalOrder = _binary("NeTotalOrder")
LtTotalOrder = _binary("LtTotalOrder")
LeTotalOrder = _binary("LeTotalOrder")
GtTotalOrder = _binary("GtTotalOrder")
GeTotalOrder = _binary("GeTotalOrder")


def Fma(a: object, b: object, c: object) -> XlaOp:
    """``a * b + c``, rounded once."""
    return elementwise("Fma", *unified(a, b, c))


def Select(pred: object, on_true: object, on_false: object) -> XlaOp:
    """Each element of ``on_true`` or of ``on_false``."""
    builder = builder_of((pred, on_true, on_false))
    choices = unified(on_true, on_false, builder=builder)
    result = emit("Select", lift(builder, pred), *choices)
    result._is_number = all(choice._is_number for choice in choices) and result.dtype != bool
    return result


def Clamp(min: object, operand: object, max: object) -> XlaOp:
    """Each element, moved into a range."""
    return elementwise("Clamp", *unified(min, operand, max))


def ConvertElementType(operand: XlaOp, new_element_type: ElementType) -> XlaOp:
    """The same values in another element type."""
    return emit("ConvertElementType", operand, dtype_of(new_element_type))


def BitcastConvertType(operand: XlaOp, new_element_type: ElementType) -> XlaOp:
    """The same bits in another element type. A narrower adds a last axis, and a wider takes one."""
    return emit("BitcastConvertType", operand, dtype_of(new_element_type))


def ReducePrecision(operand: XlaOp, exponent_bits: int, mantissa_bits: int) -> XlaOp:
    """Each element, rounded as if to a float with these widths."""
    return emit("ReducePrecision", operand, exponent_bits, mantissa_bits)


def Map(
    builder: XlaBuilder,
    operands: Sequence[XlaOp],
    computation: XlaComputation,
    dimensions: Sequence[int] | None = None,
    static_operands: Sequence[XlaOp] = (),
) -> XlaOp:
    """A computation of scalars, applied at each position. ``dimensions`` must be all the axes."""
    if len(static_operands):
        raise XlaRuntimeError("UNIMPLEMENTED: map: broadcast each static operand and pass it along")
    if dimensions is not None and operands and list(dimensions) != list(range(operands[0].ndim)):
        raise XlaRuntimeError(f"INVALID_ARGUMENT: map: {dimensions} must be every axis, in order")
    return emit("Map", builder, [lift(builder, it) for it in operands], computation)
