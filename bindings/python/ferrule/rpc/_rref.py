"""References to values that some worker owns."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule.rpc import _state, _tracing, autograd
from ferrule.rpc._agent import Agent
from ferrule.rpc._futures import Cell, Future, watch
from ferrule.rpc._pickling import Packer, incoming
from ferrule.rpc._serving import Later, invoke
from ferrule.rpc._workers import WorkerInfo
from ferrule.rpc.constants import UNSET_RPC_TIMEOUT

T = TypeVar("T")


class RRef(Generic[T]):
    """A reference to a value that stays on its owner, and lives until no worker refers to it.

    ``RRef(value)`` makes this worker the owner. A reference can go to any worker inside the
    arguments or the result of a call, and in no other way. ``type_hint`` has no effect.
    """

    __module__ = "ferrule.rpc"

    _agent: Agent
    _name: tuple[int, int, int]
    # An owner has the cell itself, where the garbage collector can see it. Others have a hold.
    _cell: Cell | None = None
    _hold: _native.RpcReference | None = None
    _creation: _native.RpcCall | None = None
    _creation_future: Future[None] | None = None
    _type_future: Future[type] | None = None
    _methods: frozenset[str] = frozenset()

    def __init__(self, value: T, type_hint: object = None) -> None:
        agent, cell = _state.require_agent(), Cell()
        cell._outcome = value, None
        self._adopt(agent, agent.native.own(cell, None))

    def _adopt(self, agent: Agent, reference: _native.RpcReference) -> "RRef[T]":
        self._agent, self._name, self._cell = agent, reference.name, reference.cell(Cell)
        if self._cell is None:
            self._hold = reference
        return self

    @property
    def _owner(self) -> int:
        return self._name[0]

    def is_owner(self) -> bool:
        """Whether the value is on this worker."""
        return self._cell is not None

    def confirmed_by_owner(self) -> bool:
        """Whether the owner knows of this worker's reference. For a call's arguments it does."""
        return self._cell is not None or self._agent.native.is_confirmed(self._name)

    def owner(self) -> WorkerInfo:
        """The worker that has the value."""
        return self._agent._describe(self._owner)

    def owner_name(self) -> str:
        """The name of the worker that has the value."""
        return self.owner().name

    def to_here(self, timeout: float = UNSET_RPC_TIMEOUT) -> T:
        """Wait until the value is made, and return a copy; on the owner, the value itself."""
        self._check_creation()
        value: T
        if self._cell is None:
            value = self._agent._call(self._owner, _fetch, (self,), None, timeout)
            return value
        if not self._cell.done() and timeout is not None and timeout > 0:
            self._cell._block(timeout)
            if not self._cell.done():
                raise XlaRuntimeError(f"DEADLINE_EXCEEDED: {self} was not made in {timeout}s")
        return self.local_value()

    def local_value(self) -> T:
        """On the owner, wait until the value is made and return it."""
        if self._cell is None:
            raise RuntimeError(
                f"local_value() works only on the owner, {self.owner()}, and this is "
                f"{self._agent.info}; to_here() fetches a copy"
            )
        if not self._cell.done():
            self._check_creation()
        value: T = self._cell.wait()
        return value

    def rpc_sync(self, timeout: float = UNSET_RPC_TIMEOUT) -> Any:
        """A proxy whose methods call the value's, on the owner, and return their results."""
        return _Proxy(self, RRef._call_method, timeout)

    def rpc_async(self, timeout: float = UNSET_RPC_TIMEOUT) -> Any:
        """Like ``rpc_sync``, with methods that return futures."""
        return _Proxy(self, RRef._start_method, timeout)

    def remote(self, timeout: float = UNSET_RPC_TIMEOUT) -> Any:
        """Like ``rpc_sync``, with methods that leave their results there and return references."""
        return _Proxy(self, RRef._create_by_method, timeout)

    def backward(self, dist_autograd_ctx_id: int = -1, retain_graph: bool = False) -> None:
        """Run a backward pass from the value, a scalar tensor, in this autograd context.

        With no context it is torch's own pass, which only the owner can ask for.
        """
        if self._cell is not None:
            _backward(self, dist_autograd_ctx_id, retain_graph)
        elif dist_autograd_ctx_id == -1:
            raise RuntimeError("only the owner can call backward() without an autograd context")
        else:
            self._agent._call(self._owner, _backward, (self, dist_autograd_ctx_id, retain_graph))

    def _get_type(self, timeout: float = UNSET_RPC_TIMEOUT, blocking: bool = True) -> Any:
        """The value's type, or with ``blocking=False`` a future for it. The answer is kept."""
        future = self._type_future
        if future is None or (future.done() and future._outcome[1] is not None):
            if self._cell is None:
                future = self._agent._call_async(self._owner, _type_of, (self,), None, timeout)
            else:
                future = Future()
                future.set_result(_type_of(self))
            self._type_future = future
        return future.wait() if blocking else future

    def _get_future(self) -> Future[None]:
        """A future for the end of the ``remote`` call that made this reference here."""
        if self._creation_future is None:
            future: Future[None] = Future()
            if self.__dict__.setdefault("_creation_future", future) is future:
                if self._creation is None:
                    future.set_result(None)
                else:
                    self._agent.native.listen(self._creation, future)
        known: Future[None] = self.__dict__["_creation_future"]
        return known

    def _check_creation(self) -> None:
        if self._creation is not None:
            try:
                self._creation.check()
            except XlaRuntimeError as error:
                raise XlaRuntimeError(f"{error}, so the RRef's creation failed") from None

    def _call_method(self, name: str, args: Any, kwargs: Any, timeout: float) -> Any:
        return self._agent._call(self._owner, _invoke, (self, name, args, kwargs), None, timeout)

    def _start_method(self, name: str, args: Any, kwargs: Any, timeout: float) -> Future[Any]:
        arguments = self, name, args, kwargs
        return watch(self._agent._call_async(self._owner, _invoke, arguments, None, timeout))

    def _create_by_method(self, name: str, args: Any, kwargs: Any, timeout: float) -> "RRef[Any]":
        # The result may never be fetched, so a misspelt name is reported here.
        if name not in self._methods:
            self._agent._call(self._owner, _check_method, (self, name), None, timeout)
            self._methods |= {name}
        return create(self._agent, self._owner, _invoke, (self, name, args, kwargs), None, timeout)

    def _check_sendable(self) -> None:
        if self._agent.is_closed:
            raise XlaRuntimeError(
                "FAILED_PRECONDITION: an RRef from before shutdown() cannot be sent"
            )

    def _reduce_for(self, packer: Packer) -> Any:
        hold = self._hold
        packer.references.append(packer.agent.own(self._cell, self._name) if hold is None else hold)
        return _arrive, (len(packer.references) - 1,)

    def __reduce__(self) -> Any:
        raise RuntimeError(
            "an RRef cannot be pickled or copied: it can only be sent in a call or a result"
        )

    def __repr__(self) -> str:
        owner, creator, serial = self._name
        try:
            names = [self._agent.native.member(worker)[1] for worker in (owner, creator)]
        except XlaRuntimeError:
            names = ["?", "?"]
        role = "OwnerRRef" if self.is_owner() else "UserRRef"
        return f"{role}(owner={names[0]}, created_on={names[1]}, local_id={serial})"


class _Proxy:
    __slots__ = ("__call", "__rref", "__timeout")

    def __init__(self, rref: RRef[Any], call: Callable[..., Any], timeout: float) -> None:
        self.__rref, self.__call, self.__timeout = rref, call, timeout

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.__call(self.__rref, name, args, kwargs, self.__timeout)


def create(agent: Agent, to: int, func: Any, args: Any, kwargs: Any, timeout: float) -> RRef[Any]:
    if _tracing.wanted(func):
        return _tracing.traced(
            "remote", partial(create, agent), agent, to, func, args, kwargs, timeout
        )
    parts, references = agent._pack_call(to, func, args, kwargs)
    call, reference = agent.native.create(to, parts, references, agent._limit(timeout))
    rref: RRef[Any] = RRef.__new__(RRef)
    rref._creation = call
    return rref._adopt(agent, reference)


def _arrive(index: int) -> RRef[Any]:
    rref: RRef[Any] = RRef.__new__(RRef)
    return rref._adopt(_state.require_agent(), incoming.message[1][index])


def _fetch(rref: RRef[Any]) -> Later:
    return Later(rref._cell)


def _type_of(rref: RRef[Any]) -> type:
    return type(rref.local_value())


def _check_method(rref: RRef[Any], name: str) -> None:
    getattr(rref.local_value(), name)


def _invoke(rref: RRef[Any], name: str, args: Any, kwargs: Any) -> Any:
    return invoke(getattr(rref.local_value(), name), args, kwargs)


def _backward(rref: RRef[Any], context_id: int, retain_graph: bool) -> None:
    value = rref.local_value()
    if not hasattr(value, "grad_fn"):
        raise RuntimeError(f"backward() needs an RRef to a tensor, not to {type(value).__name__}")
    if context_id == -1:
        value.backward(retain_graph=retain_graph)
    else:
        autograd.backward(context_id, [value], retain_graph)
