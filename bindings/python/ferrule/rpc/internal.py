"""The pickler that those given to ``_use_rpc_pickler`` derive from."""

import copyreg
import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from ferrule.rpc import _pickling

__all__ = ["PythonUDF", "deserialize", "serialize"]


class PythonUDF(NamedTuple):
    """A call, as a pickler gets it."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] | None


class _InternalRPCPickler:
    """Pickles a value but for its arrays and references, which it lists for the message to carry.

    A reducer in ``_dispatch_table`` takes over a type, even one of those.
    """

    def __init__(self) -> None:
        self._dispatch_table: dict[type, Any] = {}

    def _register_reducer(self, obj_class: type, reducer: Callable[[Any], Any]) -> None:
        self._dispatch_table.setdefault(obj_class, reducer)

    def serialize(self, obj: object) -> tuple[bytes, list[Any]]:
        file = io.BytesIO()
        pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = {**copyreg.dispatch_table, **self._dispatch_table}
        pickler.beside = []
        pickler.dump(obj)
        return file.getvalue(), pickler.beside

    def deserialize(self, binary_data: bytes, tensor_table: list[Any]) -> Any:
        unpickler = _Unpickler(io.BytesIO(binary_data))
        unpickler.beside = tensor_table
        return unpickler.load()


class _Pickler(pickle.Pickler):
    beside: list[Any]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in self.dispatch_table or _pickling.find_reducer(type(value)) is None:
            return None
        if hasattr(type(value), "_check_sendable"):
            value._check_sendable()
        self.beside.append(value)
        return len(self.beside) - 1


class _Unpickler(pickle.Unpickler):
    beside: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.beside[index]


_internal_rpc_pickler = _InternalRPCPickler()
_internal_rpc_pickler._dispatch_table = _pickling.registered
serialize = _internal_rpc_pickler.serialize
deserialize = _internal_rpc_pickler.deserialize
