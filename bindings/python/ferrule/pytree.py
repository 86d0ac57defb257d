"""Trees of containers, taken apart into leaves and put together again, as in ``jax.tree_util``.

The nodes are tuples, lists, dicts, named tuples, ``None``, dataclasses and registered types.
"""

import collections
import dataclasses
import functools
from typing import Any

from ferrule._native import PyTreeDef, flatten, register_node

__all__ = ["PyTreeDef", "flatten", "register_node"]


@functools.lru_cache(maxsize=1024)
def _dataclass_rule(cls: Any) -> tuple[Any, Any, Any]:
    """A field with ``metadata={"static": True}`` is part of the structure, as in JAX."""
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    children = [field.name for field in fields if field.name not in static]

    def to_iterable(node: object) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, it) for it in children], tuple(getattr(node, it) for it in static)

    def from_iterable(data: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
        # The fields have been through the constructor once, and need not be arrays now.
        node = cls.__new__(cls)
        for name, value in zip(static + children, data + values, strict=True):
            object.__setattr__(node, name, value)
        return node

    return cls, to_iterable, from_iterable


def _open_defaultdict(node: collections.defaultdict[Any, Any]) -> tuple[list[Any], Any]:
    keys = tuple(sorted(node))
    return [node[key] for key in keys], (node.default_factory, keys)


register_node(
    collections.OrderedDict,
    lambda node: (node.values(), tuple(node)),
    lambda keys, values: collections.OrderedDict(zip(keys, values, strict=True)),
)
register_node(
    collections.defaultdict,
    _open_defaultdict,
    lambda data, values: collections.defaultdict(data[0], zip(data[1], values, strict=True)),
)
