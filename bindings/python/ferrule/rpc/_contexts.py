"""Autograd contexts: what each worker remembers of one forward pass."""

import itertools
import sys
import threading
from contextvars import ContextVar
from typing import Any

# A request can overtake the release of its context only by the requests that are queued.
_RELEASES_REMEMBERED = 1 << 14


class Context:
    def __init__(self, id: int) -> None:
        self.id = id
        self.is_released = False
        self.lock = threading.Lock()
        self.callees: set[int] = set()
        self.keys = itertools.count()
        self.sends: dict[int, Any] = {}
        """The tensors that went out and require gradients, by their keys."""
        self.receipts: dict[Any, Any] = {}
        """Those that came in, by their nodes in torch's graph."""
        self.passes: dict[int, Any] = {}
        self.gradients: dict[Any, Any] = {}


current: ContextVar[Context | None] = ContextVar("ferrule.rpc.autograd", default=None)


def is_recording() -> bool:
    """False under ``torch.no_grad``, where no gradient may flow back through a call."""
    return bool(getattr(sys.modules.get("torch"), "is_grad_enabled", lambda: True)())


def _prefix(worker: int) -> int:
    return worker & 0x7FFF_FFFF


class Contexts:
    """One worker's contexts. The upper half of an id comes from the worker that opened it."""

    def __init__(self, worker: int) -> None:
        self._ids = itertools.count(_prefix(worker) << 32)
        self._lock = threading.Lock()
        self._open: dict[int, Context] = {}
        self._released: dict[int, None] = {}
        self._dead: set[int] = set()

    def open(self) -> Context:
        return self.join(next(self._ids))

    def join(self, id: int) -> Context:
        """The context with this id. A message that comes after its release does not revive it."""
        with self._lock:
            context = self._open.get(id) or Context(id)
            if id in self._released or id >> 32 in self._dead:
                context.is_released = True
            else:
                self._open[id] = context
        return context

    def get(self, id: int) -> Context:
        context = self._open.get(id)
        if context is None:
            raise RuntimeError(f"there is no autograd context {id} on this worker, or it has ended")
        return context

    def peek(self, id: int) -> dict[Any, Any]:
        """The gradients in a context, of which there are none if it never reached this worker."""
        context = self._open.get(id)
        return {} if context is None else context.gradients

    def release(self, id: int) -> list[int]:
        """Forget a context, and return the workers that heard of it from this one."""
        with self._lock:
            context = self._open.pop(id, None)
            self._released[id] = None
            if len(self._released) > 2 * _RELEASES_REMEMBERED:
                self._released = dict.fromkeys(list(self._released)[-_RELEASES_REMEMBERED:])
        if context is None:
            return []
        context.is_released = True
        return list(context.callees)

    def mourn(self, worker: int) -> None:
        self._dead.add(_prefix(worker))
        for id in list(self._open):
            if id >> 32 == _prefix(worker):
                self.release(id)

    def metrics(self) -> dict[str, int]:
        contexts = list(self._open.values())
        return {
            "num_autograd_contexts": len(contexts),
            "num_current_backward_passes": sum(len(context.passes) for context in contexts),
        }
