"""Functions that answer later."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

__all__ = ["async_execution"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

# torch's decorator sets the same attribute, so that either one works.
_MARK = "_wrapped_async_rpc_function"


def async_execution(fn: Callable[_P, _R]) -> Callable[_P, _R]:
    """Mark a function that returns a future, Ferrule's or torch's.

    Its caller gets the future's result, and no thread is taken up meanwhile. With
    ``staticmethod`` or ``classmethod``, this must be the inner decorator.
    """

    @functools.wraps(fn)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return fn(*args, **kwargs)

    setattr(wrapper, _MARK, fn)
    return wrapper
