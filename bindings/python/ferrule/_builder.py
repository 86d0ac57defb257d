"""XLA's builder. The ops and their checks are in Rust; here are Python's conversions."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from ferrule import _native
from ferrule._shape import ElementType, ProgramShape, Shape, dtype_of

_PACKAGE = os.path.dirname(__file__) + os.sep
# A Python number fits an array of its own kind or a later one.
_KINDS = {bool: 0, int: 1, float: 2, complex: 3}


class XlaComputation:
    """A verified program: an argument for ``Client.compile``, or a part of another."""

    __module__ = "ferrule"

    def __init__(self, program: str | bytes) -> None:
        """Read StableHLO, as text or bytecode."""
        if not isinstance(program, str | bytes):
            raise TypeError(f"expected StableHLO as str or bytes, but got {type(program).__name__}")
        self._handle = _native.Computation(
            program.encode() if isinstance(program, str) else program
        )
        self._callbacks: list[object] = []

    def name(self) -> str:
        return self._handle.name()

    def program_shape(self) -> ProgramShape:
        """The types of its parameters and its result."""
        parameters, result = self._handle.signature()
        return ProgramShape(tuple(map(Shape._from, parameters)), Shape._from(result))

    def __repr__(self) -> str:
        return f"XlaComputation({self.name()!r}, {self.program_shape()})"


class XlaBuilder:
    """A computation under construction. The functions of ``ferrule.ops`` add to it."""

    __module__ = "ferrule"

    def __init__(self, name: str) -> None:
        self._name, self._handle = name, _native.Builder(name)
        self._callbacks: dict[object, None] = {}

    def build(self, root: "XlaOp | None" = None) -> XlaComputation:
        """Return the computation whose result is ``root``, or else the last op."""
        computation = object.__new__(XlaComputation)
        handle = None if root is None else lift(self, root)._handle
        computation._handle = self._handle.build(_caller(), handle)
        computation._callbacks = list(self._callbacks)
        return computation

    Build = build

    def get_shape(self, op: "XlaOp") -> Shape:
        """The type of a value."""
        return op._type

    GetShape = get_shape

    def get_program_shape(self, root: "XlaOp | None" = None) -> ProgramShape:
        """The signature that ``build`` would give."""
        return self.build(root).program_shape()

    def setup_alias(
        self, output_index: Sequence[int], param_number: int, param_index: Sequence[int]
    ) -> None:
        """Give a parameter's memory to a result, so that each launch consumes that argument.

        The indices are paths into tuples, and are empty for an array.
        """
        self._handle.alias(output_index, param_number, param_index)

    def add_buffer_donor(self, param_number: int, param_index: Sequence[int] = ()) -> None:
        """Offer a parameter's memory to any result that it fits."""
        self._handle.alias(None, param_number, param_index)

    def __repr__(self) -> str:
        return f"XlaBuilder({self._name!r})"


def _operators(name: str) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def apply(lhs: Any, rhs: Any) -> Any:
        from ferrule import _operators

        if lhs is None or rhs is None or isinstance(lhs, str) or isinstance(rhs, str):
            return NotImplemented
        return _operators.binary(name, lhs, rhs)

    return apply, lambda rhs, lhs: apply(lhs, rhs)


class XlaOp:
    """A value of a computation under construction. Its operators follow NumPy's."""

    __module__ = "ferrule"
    __slots__ = ("_handle", "_is_number", "_type", "builder")
    # NumPy then leaves its side of an operator to us.
    __array_ufunc__ = None

    def __init__(self, builder: XlaBuilder, handle: _native.Value) -> None:
        self.builder, self._handle, self._type = builder, handle, Shape._from(handle.shape())
        # Whether it stands for a Python number, and so takes the type of an array that it meets.
        self._is_number = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.dimensions()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.element_type()

    @property
    def ndim(self) -> int:
        return self._type.rank()

    @property
    def T(self) -> "XlaOp":
        return emit("Transpose", self, range(self.ndim)[::-1])

    def astype(self, dtype: ElementType) -> "XlaOp":
        return emit("ConvertElementType", self, dtype_of(dtype))

    __add__, __radd__ = _operators("Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __pow__, __rpow__ = _operators("Pow")
    __matmul__, __rmatmul__ = _operators("@")
    __and__, __rand__ = _operators("And")
    __or__, __ror__ = _operators("Or")
    __xor__, __rxor__ = _operators("Xor")
    __lshift__, __rlshift__ = _operators("ShiftLeft")
    __rshift__, __rrshift__ = _operators(">>")
    __lt__, __le__, __eq__ = (_operators(name)[0] for name in ("Lt", "Le", "Eq"))
    __gt__, __ge__, __ne__ = (_operators(name)[0] for name in ("Gt", "Ge", "Ne"))
    __hash__ = object.__hash__

    def __pos__(self) -> "XlaOp":
        # An op of its own, since the last op is the default root.
        same = emit("Reshape", self, self.shape)
        same._is_number = self._is_number
        return same

    def __neg__(self) -> "XlaOp":
        return elementwise("Neg", self)

    def __abs__(self) -> "XlaOp":
        return +self if self.dtype.name.startswith(("uint", "bool")) else elementwise("Abs", self)

    def __invert__(self) -> "XlaOp":
        return elementwise("Not", self)

    def __getitem__(self, index: Any) -> "XlaOp":
        """An element of a tuple, or NumPy's basic indexing."""
        from ferrule import _operators

        return _operators.subscript(self, index)

    def __len__(self) -> int:
        if not (self._type.is_tuple() or self.shape):
            raise TypeError(f"{self} has no length")
        return self.shape[0] if self.shape else len(self._type.tuple_shapes())

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def _has_no_value(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{self} has no value until its program runs; branch with ops.Select or "
            "ops.Conditional, or make the argument static"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _has_no_value

    def __repr__(self) -> str:
        return f"XlaOp({self._type})"


def _caller() -> tuple[str, int]:
    """The user's line."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno or 0


def emit(name: str, *arguments: object) -> XlaOp:
    """Adds an op to the builder of its first operand."""
    builders: list[XlaBuilder] = []
    callbacks: list[object] = []

    def native(argument: object) -> object:
        if isinstance(argument, XlaOp | XlaBuilder):
            builders.append(argument.builder if isinstance(argument, XlaOp) else argument)
            return argument._handle
        if isinstance(argument, XlaComputation):
            callbacks.extend(argument._callbacks)
            return argument._handle
        if isinstance(argument, Shape):
            return argument._description()
        return [*map(native, argument)] if isinstance(argument, list) else argument

    handle = _native.build_op(_caller(), name, tuple(map(native, arguments)))
    builders[0]._callbacks.update(dict.fromkeys(callbacks))
    return XlaOp(builders[0], handle)


def elementwise(name: str, *operands: XlaOp) -> XlaOp:
    """Like `emit`, for an op that makes a number of numbers."""
    result = emit(name, *operands)
    result._is_number = all(operand._is_number for operand in operands) and result.dtype != bool
    return result


def builder_of(values: Iterable[object]) -> XlaBuilder:
    for value in values:
        if isinstance(value, XlaOp):
            return value.builder
    raise TypeError("an operand must be an XlaOp; make one with ops.Parameter or ops.Constant")


def lift(builder: XlaBuilder, value: object) -> XlaOp:
    """A value as it is, or as a constant."""
    if isinstance(value, XlaOp):
        return value
    constant = emit("Constant", builder, np.asarray(value))
    constant._is_number = type(value) in (int, float, complex)
    return constant


def lifted(*values: object) -> list[XlaOp]:
    builder = builder_of(values)
    return [lift(builder, value) for value in values]


def kind_of(dtype: np.dtype[Any]) -> int:
    """0 for booleans, 1 for integers, 2 for floats and 3 for complex numbers."""
    return next((_KINDS[kind] for kind in _KINDS if kind.__name__ in dtype.name), 3)


def unified(*values: Any, builder: XlaBuilder | None = None) -> list[XlaOp]:
    """Like `lifted`, where Python's numbers take the element type of the arrays."""
    builder = builder or builder_of(values)
    values = tuple(it if type(it) in _KINDS else lift(builder, it) for it in values)
    arrays = [it for it in values if isinstance(it, XlaOp) and not it._is_number]
    dtypes = [it.dtype if isinstance(it, XlaOp) else np.dtype(type(it)) for it in values]
    dtype = arrays[0].dtype if arrays else max(dtypes, key=kind_of)

    def adapt(value: Any, own: np.dtype[Any]) -> XlaOp:
        if isinstance(value, XlaOp) and (own == dtype or not value._is_number):
            return value
        if kind_of(own) > kind_of(dtype):
            raise TypeError(
                f"the number {value} is not of the kind of {dtype}; convert with astype"
            )
        is_op = isinstance(value, XlaOp)
        adapted: XlaOp = value.astype(dtype) if is_op else lift(builder, np.array(value, dtype))
        adapted._is_number = not arrays
        return adapted

    return [*map(adapt, values, dtypes)]
