"""Parameters under ``DistributedDataParallel``, whose gradients must pass through its hooks.

Those hooks run only when torch adds to a ``.grad``, which a pass across workers otherwise never
does. Without this, the replicas would drift apart with no error.
"""

import gc
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.weak import WeakIdKeyDictionary

Gradients = dict[torch.Tensor, torch.Tensor]

_surveyed = WeakIdKeyDictionary()
"""Whether each parameter that has been met is under a wrapper."""
_lock = threading.Lock()


def average(gradients: Gradients) -> Gradients:
    """Replace the gradients of replicated parameters with what their wrappers make of them."""
    replicated = _find_replicated(gradients)
    if not replicated:
        return gradients
    saved = [parameter.grad for parameter in replicated]
    # The parameters' own hooks have run already.
    hooks = [(table, dict(table)) for it in replicated if (table := it._backward_hooks)]
    try:
        for table, _ in hooks:
            table.clear()
        for parameter in replicated:
            parameter.grad = None
        torch.autograd.backward(replicated, [gradients[parameter] for parameter in replicated])
        return gradients | {parameter: parameter.grad for parameter in replicated}
    finally:
        for table, entries in hooks:
            table.update(entries)
        for parameter, gradient in zip(replicated, saved, strict=True):
            parameter.grad = gradient


def _find_replicated(leaves: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    if not (dist.is_available() and dist.is_initialized()):
        return []
    parameters = [leaf for leaf in leaves if isinstance(leaf, torch.nn.Parameter)]
    with _lock:
        if any(parameter not in _surveyed for parameter in parameters):
            for parameter in (it for wrapper in _wrappers() for it in wrapper.parameters()):
                _surveyed[parameter] = True
        return [parameter for parameter in parameters if _surveyed.setdefault(parameter, False)]


def _wrappers() -> list[Any]:
    """torch keeps no list of them and leaves no mark on their parameters, so this is a search."""
    found = gc.get_referrers(*_family(DistributedDataParallel))
    return [it for it in found if issubclass(type(it), DistributedDataParallel)]


def _family(kind: Any) -> Iterator[type]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
