"""An optimizer for parameters on many workers, in place of ``torch.distributed.optim``'s."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ferrule.rpc import _state
from ferrule.rpc._futures import Future
from ferrule.rpc._rref import RRef

__all__ = ["DistributedOptimizer"]

# Optimizers of several trainers may share parameters, and each borrows their `.grad` for a step.
_stepping = threading.Lock()


class DistributedOptimizer:
    """Run an ``optimizer_class(parameters, *args, **kwargs)`` on each owner of some parameters.

    Steps on one worker take turns, but a step as a whole is not atomic across workers.
    """

    def __init__(
        self,
        optimizer_class: Callable[..., Any],
        params_rref: Iterable[RRef[Any]],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        by_owner = defaultdict(list)
        for parameter in params_rref:
            if not isinstance(parameter, RRef):
                raise TypeError(f"parameters must be RRefs, not {type(parameter).__name__}")
            by_owner[parameter._owner].append(parameter)
        agent = _state.require_agent()
        self.remote_optimizers: list[RRef[Any]] = _wait_for_all(
            agent._call_async(owner, _make, (optimizer_class, parameters, args, kwargs))
            for owner, parameters in by_owner.items()
        )

    def step(self, context_id: int) -> None:
        """Apply the gradients of an autograd context, and return when all owners have."""
        agent = _state.require_agent()
        agent.contexts.get(context_id)
        _wait_for_all(
            agent._call_async(optimizer._owner, _step, (optimizer, context_id))
            for optimizer in self.remote_optimizers
        )


def _wait_for_all(calls: Iterable[Future[Any]]) -> list[Any]:
    """Raise only when all have ended, so that no step is still under way."""
    futures = list(calls)
    for future in futures:
        future._block()
    return [future.value() for future in futures]


def _make(kind: Callable[..., Any], rrefs: list[RRef[Any]], args: Any, kwargs: Any) -> RRef[Any]:
    parameters = [rref.local_value() for rref in rrefs]
    return RRef((kind(parameters, *args, **kwargs), parameters))


def _step(rref: RRef[Any], context_id: int) -> None:
    optimizer, parameters = rref.local_value()
    gradients = _state.require_agent().contexts.peek(context_id)
    with _stepping:
        saved = [parameter.grad for parameter in parameters]
        try:
            for parameter in parameters:
                parameter.grad = gradients.get(parameter)
            optimizer.step()
        finally:
            for parameter, gradient in zip(parameters, saved, strict=True):
                parameter.grad = gradient
