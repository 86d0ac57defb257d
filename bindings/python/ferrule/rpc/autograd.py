"""Gradients of torch tensors across calls, in place of ``torch.distributed.autograd``."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ferrule._errors import XlaRuntimeError
from ferrule.rpc import _contexts, _state

__all__ = ["backward", "context", "get_gradients", "is_available"]


class context:
    """Record the tensors that cross between workers in this block, and give its id.

    The context follows calls to other workers, and the callbacks of futures. When the block ends,
    every worker forgets its graph and gradients.
    """

    def __enter__(self) -> int:
        self._agent, outer = _state.require_agent(), _contexts.current.get()
        if outer is not None and not outer.is_released:
            raise RuntimeError("this thread is in an autograd context already")
        self._context = self._agent.contexts.open()
        self._token = _contexts.current.set(self._context)
        return self._context.id

    def __exit__(self, *_: object) -> None:
        _contexts.current.reset(self._token)
        if self._agent is _state.agent:
            _release(self._context.id)


def backward(context_id: int, roots: Sequence[Any], retain_graph: bool = False) -> None:
    """Add the gradients of the scalars in ``roots`` to the context, on every worker involved.

    No ``.grad`` changes. The graph stays until the context ends, whatever ``retain_graph`` is.
    """
    from ferrule.rpc import _gradients

    _gradients.backward(_state.require_agent().contexts.get(context_id), roots)


def get_gradients(context_id: int) -> dict[Any, Any]:
    """Map each of this worker's leaf tensors to its gradient in the context."""
    found = _state.require_agent().contexts.get(context_id)
    with found.lock:
        return dict(found.gradients)


def is_available() -> bool:
    """Always true."""
    return True


def _release(context_id: int) -> None:
    agent = _state.require_agent()
    callees = agent.contexts.release(context_id)
    try:
        for callee in callees:
            agent.native.check_present(callee)
    except XlaRuntimeError:
        # Only the worker that has gone knew whom it had told of the context.
        callees = [member[0] for member in agent.native.members()]
    for callee in callees:
        # Nothing waits for the answer, and a worker that has gone has nothing to forget.
        with contextlib.suppress(XlaRuntimeError):
            agent._start(callee, _release, (context_id,), None, 0)
