"""Calls in a profiler's trace. A number that travels with the call links its two ends."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule._native import Span, is_tracing
from ferrule.rpc import _serving

if TYPE_CHECKING:
    from ferrule.rpc._agent import Agent

T = TypeVar("T")


def wanted(func: object) -> bool:
    return is_tracing() and func is not _serve and callable(func)


def traced(kind: str, send: Callable[..., T], agent: "Agent", to: int, *call: Any) -> T:
    """Makes the call `func, args, kwargs, timeout` through `send(to, *call)`."""
    func, args, kwargs, timeout = call
    name = str(getattr(func, "__qualname__", type(func).__name__))
    label, details = f"{kind} {name}", dict[str, object](to=agent._describe(to).name)
    link = int.from_bytes(os.urandom(8)) >> 1
    span = Span(label, details, is_rpc=True, leads=link)
    whole = Span(label, details, is_rpc=True, is_detached=True) if kind == "rpc_async" else None
    try:
        wrapped = link, name, func, _serving.as_arguments(args), kwargs
        result: Any = send(to, _serve, wrapped, None, timeout)
    finally:
        span.end()
    if whole is not None:
        result.add_done_callback(lambda _: whole.end())
    return result  # type: ignore[no-any-return]


def _serve(link: int, name: str, func: Any, args: Any, kwargs: Any) -> Any:
    span = Span(f"serve {name}", {}, is_rpc=True, follows=link)
    try:
        return _serving.invoke(func, args, kwargs)
    finally:
        span.end()
