"""The types of a program's values."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ferrule._errors import XlaRuntimeError
from ferrule._types import PrimitiveType

ElementType: TypeAlias = PrimitiveType | DTypeLike

_PREFIXES = {"S": "int", "U": "uint", "F": "float", "BF": "bfloat", "C": "complex"}
_DTYPE_NAMES = {PrimitiveType.PRED: "bool"} | {
    member: f"{_PREFIXES[parts[1]]}{parts[2]}{'_' if parts[3] else ''}{parts[3].lower()}"
    for member in PrimitiveType
    if (parts := re.fullmatch(r"(S|U|F|BF|C)(\d+)(.*)", member.name))
}
_PRIMITIVE_TYPES = {name: member for member, name in _DTYPE_NAMES.items()}


def dtype_of(element: ElementType) -> np.dtype[Any]:
    """The dtype, in this machine's byte order, of an element type in either form."""
    if isinstance(element, PrimitiveType):
        if element not in _DTYPE_NAMES:
            raise XlaRuntimeError(f"INVALID_ARGUMENT: {element.name} is not an element type")
        element = _DTYPE_NAMES[element]
    if isinstance(element, str) and element in _PRIMITIVE_TYPES and not hasattr(np, element):
        import ml_dtypes

        element = getattr(ml_dtypes, element, element)
    if element is None:
        raise TypeError("expected a dtype or a PrimitiveType, but got None")
    dtype = np.dtype(element)
    if dtype.name not in _PRIMITIVE_TYPES:
        raise XlaRuntimeError(f"INVALID_ARGUMENT: an array cannot hold the dtype {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Shape:
    """The type of an array, a tuple or a token. ``Shape("(f32[2,3], s32[])")`` reads XLA's text."""

    __module__ = "ferrule"
    __slots__ = ("_dims", "_dtype", "_members")
    _dims: tuple[int, ...]
    _dtype: np.dtype[Any] | None
    _members: "tuple[Shape, ...] | None"

    def __init__(self, text: str) -> None:
        words = re.findall(r"\w+\[[^\]]*\](?:\{[\d,]*\})?|\S", text)[::-1]
        try:
            shape = _read(words)
        except (IndexError, KeyError, ValueError):
            shape = None
        if shape is None or words:
            raise XlaRuntimeError(f"INVALID_ARGUMENT: {text!r} is not a shape, such as 'f32[2,3]'")
        self._dims, self._dtype, self._members = shape._dims, shape._dtype, shape._members

    @staticmethod
    def _from(description: Any) -> "Shape":
        """Takes the extension's form: (dtype, dims), a list for a tuple, or None for a token."""
        shape = object.__new__(Shape)
        shape._dtype, shape._dims = description if isinstance(description, tuple) else (None, ())
        is_tuple = isinstance(description, list)
        shape._members = tuple(map(Shape._from, description)) if is_tuple else None
        return shape

    def _description(self) -> Any:
        if self._members is not None:
            return [member._description() for member in self._members]
        return None if self._dtype is None else (self._dtype, self._dims)

    @staticmethod
    def array_shape(
        type: ElementType, dims: Iterable[int], layout: Sequence[int] | None = None
    ) -> "Shape":
        """An array's type. A ``layout``, its axes from minor to major, must be row-major."""
        sizes = tuple(map(operator.index, dims))
        if any(size < 0 for size in sizes):
            raise XlaRuntimeError(f"INVALID_ARGUMENT: the sizes {sizes} cannot be negative")
        if layout is not None and list(layout) != list(reversed(range(len(sizes)))):
            raise XlaRuntimeError(f"UNIMPLEMENTED: arrays are row-major, not laid out as {layout}")
        return Shape._from((dtype_of(type), sizes))

    @staticmethod
    def scalar_shape(type: ElementType) -> "Shape":
        """The type of an array with no axes."""
        return Shape.array_shape(type, ())

    @staticmethod
    def tuple_shape(shapes: Iterable["Shape"]) -> "Shape":
        """The type of a tuple."""
        return Shape._from([require_shape(shape)._description() for shape in shapes])

    @staticmethod
    def token_shape() -> "Shape":
        """The type of a token, which orders effects."""
        return Shape._from(None)

    def is_array(self) -> bool:
        return self._dtype is not None

    def is_tuple(self) -> bool:
        return self._members is not None

    def is_token(self) -> bool:
        return self._dtype is None and self._members is None

    def is_static(self) -> bool:
        """Whether every size is known. Only a program that was read can have one that is not."""
        return all(size >= 0 for leaf in self._leaves() for size in leaf._dims)

    def dimensions(self) -> tuple[int, ...]:
        """The size of each axis; -1 where it is unknown."""
        return self._dims

    def rank(self) -> int:
        return len(self._dims)

    def element_type(self) -> np.dtype[Any]:
        """An array's dtype, and ``object`` for a tuple or a token."""
        return np.dtype(object) if self._dtype is None else self._dtype

    numpy_dtype = element_type
    dtype = property(element_type)
    shape = property(dimensions)

    def xla_element_type(self) -> PrimitiveType:
        if self._dtype is None:
            return PrimitiveType.TUPLE if self.is_tuple() else PrimitiveType.TOKEN
        return _PRIMITIVE_TYPES[self._dtype.name]

    def tuple_shapes(self) -> list["Shape"]:
        return list(self._members or ())

    def leaf_count(self) -> int:
        """How many arrays and tokens it holds."""
        return sum(1 for _ in self._leaves())

    def with_major_to_minor_layout_if_absent(self) -> "Shape":
        """Return it as it is, since every array is row-major."""
        return self

    def _leaves(self) -> Iterator["Shape"]:
        if self._members is None:
            yield self
        for member in self._members or ():
            yield from member._leaves()

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Shape) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        if self._members is not None:
            return f"({', '.join(map(repr, self._members))})"
        sizes = ",".join("?" if size < 0 else str(size) for size in self._dims)
        return f"{self.xla_element_type().name.lower()}[{sizes}]"


def _read(words: list[str]) -> Shape:
    """Takes one shape's words from the end of the list."""
    if (word := words.pop()) == "(":
        members: list[Shape] = []
        while words[-1] != ")":
            if members and words.pop() != ",":
                raise ValueError(word)
            members.append(_read(words))
        words.pop()
        return Shape.tuple_shape(members)
    if word == "token[]":
        return Shape.token_shape()
    name, sizes, layout = re.split(r"[\[\]]", word)
    dims, order = ([int(n) for n in it.split(",")] if it else [] for it in (sizes, layout[1:-1]))
    return Shape.array_shape(PrimitiveType[name.upper()], dims, order if layout else None)


def require_shape(shape: object) -> Shape:
    if not isinstance(shape, Shape):
        raise TypeError(f"expected a Shape, but got {shape!r}")
    return shape


def shape_of(array: Any) -> Shape:
    return Shape.array_shape(array.dtype, array.shape)


@dataclass(frozen=True, slots=True)
class ProgramShape:
    """What a computation takes and gives."""

    _parameters: tuple[Shape, ...]
    _result: Shape

    def parameter_shapes(self) -> list[Shape]:
        return list(self._parameters)

    def result_shape(self) -> Shape:
        return self._result

    def __repr__(self) -> str:
        return f"{Shape.tuple_shape(self._parameters)} -> {self._result}"
