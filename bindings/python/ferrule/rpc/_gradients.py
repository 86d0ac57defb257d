"""The backward pass across workers. Only a process with torch imports this.

Each tensor that crosses in a context is a *send* on one worker and a *receipt* on the other. A pass
first walks the graph from the roots, across workers, and counts for each receipt the sends that
reach it. Then gradients flow: a receipt passes its sum on when the last of those has reported, so
each crossing carries one gradient, once.

A hook need not be linear, so no node may see a part of its gradient. An end that lies behind a node
that several sends reach is therefore *held* until all of them have reported. Other leaves add up
their parts as they come, which saves a pipeline from going through its graph twice.
"""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ferrule.rpc import _replicas, _state
from ferrule.rpc._contexts import Context
from ferrule.rpc._pickling import Packer

Link = tuple[int, int, int]
"""A context, a sender, and the sender's key for the tensor."""
Node = Any


class _Send(NamedTuple):
    edge: GradientEdge
    device: torch.device


class _Receipt(NamedTuple):
    sender: int
    key: int


@dataclass
class _Pass:
    reach: dict[int, list[Node]] = field(default_factory=dict)
    """For each send that has yet to run, the ends that it depends on: receipts and leaves."""
    sources: dict[Node, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each end, the sends that reach it."""
    awaited: Counter[Node] = field(default_factory=Counter)
    """How many of those have yet to report."""
    inner: set[Node] = field(default_factory=set)
    held: set[Node] = field(default_factory=set)
    reported: dict[int, torch.Tensor | None] = field(default_factory=dict)
    """The gradients of the sends that reach a held end."""
    leaves: dict[torch.Tensor, torch.Tensor] = field(default_factory=dict)
    """The gradients that go to the context when the pass ends here."""


class _Arrival(torch.autograd.Function):  # type: ignore[misc]
    """Makes a tensor the result of an op, which unlike a leaf may be changed in place."""

    @staticmethod
    def forward(_: Any, anchor: torch.Tensor, boxed: list[torch.Tensor]) -> torch.Tensor:
        return boxed[0]

    @staticmethod
    def backward(*_: Any) -> None:
        raise RuntimeError(
            "this tensor came from another worker, so its gradient needs "
            "ferrule.rpc.autograd.backward"
        )


with torch.inference_mode(False):
    _ANCHOR = torch.empty(0, device="cpu", requires_grad=True)


def _add_send(context: Context, tensor: torch.Tensor) -> int:
    key = next(context.keys)
    with torch.inference_mode(False), torch.enable_grad():
        context.sends[key] = _Send(get_gradient_edge(tensor), tensor.device)
    return key


def record_send(packer: Packer, tensor: torch.Tensor) -> Link | None:
    context = packer.context
    if context is None or context.is_released or not tensor.requires_grad:
        return None
    return context.id, packer.agent.id, _add_send(context, tensor)


def receive(
    data: torch.Tensor, is_parameter: bool, requires_grad: bool, link: Link | None
) -> torch.Tensor:
    context = None if link is None else _state.require_agent().contexts.join(link[0])
    with torch.inference_mode(False), torch.enable_grad():
        if is_parameter:
            # It stays a leaf, or no optimizer would take it.
            tensor = torch.nn.Parameter(data, requires_grad)
        elif context is None or context.is_released:
            tensor = data.requires_grad_()
        else:
            tensor = _Arrival.apply(_ANCHOR, [data])
        if link is not None and context is not None:
            context.receipts[get_gradient_edge(tensor).node] = _Receipt(*link[1:])
    return tensor


def backward(context: Context, roots: Sequence[torch.Tensor]) -> None:
    if isinstance(roots, torch.Tensor):
        raise TypeError("roots must be a list of tensors, as in backward(context_id, [loss])")
    roots = list(roots)
    if not roots:
        raise RuntimeError("backward needs at least one root")
    for root in roots:
        if not isinstance(root, torch.Tensor):
            raise TypeError(f"a root must be a tensor, not {type(root).__name__}")
        if not root.requires_grad:
            raise RuntimeError("a root of backward does not require gradients")
        if root.numel() != 1:
            raise RuntimeError(f"a root of backward must be a scalar, not {tuple(root.shape)}")
    number = secrets.randbits(63)
    seeds = {_add_send(context, root): torch.ones_like(root) for root in roots}
    try:
        _explore(context.id, number, seeds)
        _propagate(context.id, number, seeds)
    finally:
        for key in seeds:
            del context.sends[key]


def _walk(context: Context, starts: Iterable[Node]) -> tuple[list[Node], set[Node]]:
    """The ends behind some nodes, and the nodes on the way there."""
    stack = list(starts)
    ends, seen = [], set(stack)
    while stack:
        node = stack.pop()
        if node in context.receipts or hasattr(node, "variable"):
            ends.append(node)
            continue
        if isinstance(node, _Arrival._backward_cls):
            raise RuntimeError(
                "the result depends on a tensor that arrived in another autograd context; "
                "detach it, or send it again"
            )
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return ends, seen.difference(ends)


def _explore(context_id: int, number: int, keys: Iterable[int]) -> None:
    context = _state.require_agent().contexts.get(context_id)
    walks = {key: _walk(context, [context.sends[key].edge.node]) for key in keys}
    further: dict[int, list[int]] = defaultdict(list)
    with context.lock:
        state = context.passes.setdefault(number, _Pass())
        for key, (ends, inner) in walks.items():
            state.reach[key] = ends
            state.held.update(_walk(context, inner & state.inner)[0])
            state.inner |= inner
            for node in ends:
                receipt = context.receipts.get(node)
                if receipt is not None and not state.awaited[node]:
                    further[receipt.sender].append(receipt.key)
                if receipt is not None or node.variable._backward_hooks:
                    state.held.add(node)
                state.sources[node].append(key)
                state.awaited[node] += 1
    _on_senders(_explore, context_id, number, further)


def _propagate(context_id: int, number: int, gradients: dict[int, torch.Tensor | None]) -> None:
    context = _state.require_agent().contexts.get(context_id)
    state = context.passes[number]
    with context.lock:
        free, complete = _report(state, gradients)
        whole = {key: state.reported[key] for node in complete for key in state.sources[node]}
    if whole.keys() <= gradients.keys():
        found = _differentiate(context, gradients, free + complete)
    else:
        found = _differentiate(context, gradients, free) | _differentiate(context, whole, complete)
    onward: dict[int, dict[int, torch.Tensor | None]] = defaultdict(dict)
    for node in complete:
        if (receipt := context.receipts.get(node)) is not None:
            # No device map need lead this way.
            onward[receipt.sender][receipt.key] = found[node].cpu() if node in found else None
    with context.lock:
        for node, gradient in found.items():
            if hasattr(node, "variable"):
                state.leaves[node.variable] = _sum(state.leaves.get(node.variable), gradient)
        for key in gradients:
            del state.reach[key]
        is_last = not state.reach
    _on_senders(_propagate, context_id, number, onward)
    if is_last:
        del context.passes[number]
        _accumulate(context, _replicas.average(state.leaves))


def _report(
    state: _Pass, gradients: dict[int, torch.Tensor | None]
) -> tuple[list[Node], list[Node]]:
    """The ends of these sends that are not held, and the held ones that waited only for them."""
    free, complete = [], []
    for key, gradient in gradients.items():
        for node in state.reach[key]:
            state.awaited[node] -= 1
            if node not in state.held:
                free.append(node)
                continue
            state.reported[key] = gradient
            if not state.awaited[node]:
                complete.append(node)
    return list(dict.fromkeys(free)), complete


def _accumulate(context: Context, gradients: dict[torch.Tensor, torch.Tensor]) -> None:
    with context.lock:
        for leaf, gradient in gradients.items():
            # torch gives the same tensor, or a broadcast one, to several leaves.
            earlier = context.gradients.get(leaf)
            context.gradients[leaf] = (
                gradient.clone() if earlier is None else _sum(earlier, gradient)
            )


def _differentiate(
    context: Context, gradients: dict[int, torch.Tensor | None], ends: list[Node]
) -> dict[Node, torch.Tensor]:
    given = {key: gradient for key, gradient in gradients.items() if gradient is not None}
    if not (given and ends):
        return {}
    # Another send may need the same part of the graph later.
    found = torch.autograd.grad(
        [context.sends[key].edge for key in given],
        [GradientEdge(node, 0) for node in ends],
        [gradient.to(context.sends[key].device) for key, gradient in given.items()],
        retain_graph=True,
        allow_unused=True,
    )
    return {node: it for node, it in zip(ends, found, strict=True) if it is not None}


def _sum(total: torch.Tensor | None, addend: torch.Tensor) -> torch.Tensor:
    if total is None:
        return addend
    return addend + total if total.is_sparse else total + addend


def _on_senders(
    step: Callable[..., None], context_id: int, number: int, work: dict[int, Any]
) -> None:
    agent = _state.require_agent()
    futures = [agent._call_async(to, step, (context_id, number, it)) for to, it in work.items()]
    for future in futures:
        future.wait()
