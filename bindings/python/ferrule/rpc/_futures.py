"""Futures. They need no lock: each step that two threads can race for is one atomic operation."""

import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator
from typing import Any, Generic, Self, TypeVar

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule.rpc import _contexts, _pickling, _state
from ferrule.rpc._failures import Failure

T = TypeVar("T")
S = TypeVar("S")

Outcome = tuple[Any, Failure | Exception | None]
"""A value, or else why there is none."""
_Callback = tuple[Callable[[Any], Any], "Future[Any] | None", _contexts.Context | None]


class Future(Generic[T]):
    """A value that comes later. It can be awaited.

    If torch has been imported, every future made since is also a ``torch.futures.Future``.
    ``devices`` has no effect: an array has arrived on its device when its future completes.
    """

    __module__ = "ferrule.rpc"

    _outcome: Outcome
    _gates: "list[threading.Lock] | None" = None
    _callbacks: "deque[_Callback] | None" = None
    _call: tuple[_native.RpcAgent, _native.RpcCall] | None = None
    _unseen: "_Unseen | None" = None

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        kind: Any = future_class() if cls is Future else cls
        future: Self = super(Future, kind).__new__(kind)
        return future

    def __init__(self, *, devices: object = None) -> None:
        pass

    def done(self) -> bool:
        """Whether there is a result or an exception."""
        return "_outcome" in self.__dict__

    def wait(self) -> T:
        """Block until the future is done, and return its result or raise its exception."""
        if "_outcome" not in self.__dict__:
            self._block()
        return self.value()

    def value(self) -> T:
        """Like ``wait``, for a future that is done."""
        if "_outcome" not in self.__dict__:
            raise RuntimeError("the future is not done; wait() blocks until it is")
        value: T
        value, failure = self._outcome
        if failure is None:
            return value
        self._mark_seen()
        raise _exception(failure)

    def then(self, callback: "Callable[[Future[T]], S]") -> "Future[S]":
        """Return a future for ``callback(self)``, which is called when this one is done.

        As in torch, an exception from the callback becomes a ``RuntimeError``.
        """
        follower: Future[S] = Future()
        self._add(callback, follower)
        return follower

    def add_done_callback(self, callback: "Callable[[Future[T]], object]") -> None:
        """Call ``callback(self)`` when this future is done. An exception from it is logged."""
        self._add(callback, None)

    def set_result(self, result: T) -> None:
        """Complete the future, and run its callbacks on this thread."""
        self._complete((result, None))

    def set_exception(self, result: Exception) -> None:
        """Complete the future with an exception, which its waiters raise."""
        if not isinstance(result, Exception):
            raise TypeError(f"expected an exception, not {type(result).__name__}")
        self._complete((None, result))

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done():
            import asyncio

            loop, event = asyncio.get_running_loop(), asyncio.Event()
            self.add_done_callback(
                lambda _: loop.is_closed() or loop.call_soon_threadsafe(event.set)
            )
            yield from event.wait().__await__()
        return self.value()

    def __reduce__(self) -> Any:
        raise RuntimeError("a future cannot be pickled or sent; send its result")

    def _block(self, timeout: float = -1) -> None:
        # Reading the reply here saves waking a thread, but callbacks must not hold up a waiter.
        source = self._call
        if source is not None and self._callbacks is None and source[1].take_listener():
            agent, call = source
            try:
                agent.wait(call)
            except BaseException:
                agent.listen(call, self)
                raise
            self._settle(call)
            return
        gate = threading.Lock()
        gate.acquire()
        self.__dict__.setdefault("_gates", []).append(gate)
        if not self.done():
            if _state.agent is not None:
                _state.agent.native.step_aside()
            gate.acquire(timeout=min(timeout, threading.TIMEOUT_MAX))

    def _settle(self, call: _native.RpcCall) -> None:
        """Take the outcome of a call that has ended."""
        self._call = None
        try:
            value = _pickling.unpack(*call.take_reply())
            outcome: Outcome = (None, value) if type(value) is Failure else (value, None)
        except BaseException as error:
            where = None if type(error) is XlaRuntimeError else "While the result was unpickled"
            outcome = None, Failure.capture(error, where)
            if not isinstance(error, Exception):
                self._complete(outcome)
                raise
        if self._record(outcome):
            self._run_callbacks()

    def _add(self, callback: Callable[[Any], Any], follower: "Future[Any] | None") -> None:
        if not callable(callback):
            raise TypeError(f"a callback must be callable, not {type(callback).__name__}")
        entry = callback, follower, _contexts.current.get()
        self.__dict__.setdefault("_callbacks", deque()).append(entry)
        if self.done():
            self._run_callbacks()

    def _complete(self, outcome: Outcome) -> None:
        if not self._record(outcome):
            raise RuntimeError("a future can be completed only once")
        self._run_callbacks()

    def _record(self, outcome: Outcome) -> bool:
        """Set the outcome and wake the waiters, unless there is one already."""
        unseen = None if outcome[1] is None else self.__dict__.setdefault("_unseen", _Unseen())
        if self.__dict__.setdefault("_outcome", outcome) is not outcome:
            return False
        if unseen is not None:
            unseen.failure = outcome[1]
        self._mirror(outcome)
        for gate in self._gates or ():
            gate.release()
        return True

    def _mirror(self, outcome: Outcome) -> None:
        pass

    def _mark_seen(self) -> None:
        if self._unseen is not None:
            self._unseen.is_seen = True

    def _run_callbacks(self) -> None:
        # A loop, since a chain may be longer than the stack is deep.
        done: list[Future[Any]] = [self] if self._callbacks else []
        interruption = None
        while done:
            future = done[-1]
            try:
                callback, follower, context = (future._callbacks or deque()).popleft()
            except IndexError:
                done.pop()
                continue
            token = _contexts.current.set(context)
            try:
                outcome: Outcome = callback(future), None
            except BaseException as error:
                outcome = None, _callback_failure(error)
                if not isinstance(error, Exception):
                    # It is raised last, so that nothing is left waiting for the other callbacks.
                    interruption = error
                elif follower is None:
                    _state.log.exception("a future's callback raised an exception")
            finally:
                _contexts.current.reset(token)
            if follower is not None and follower._record(outcome):
                done.append(follower)
        if interruption is not None:
            raise interruption


class Cell(Future[Any]):
    """Where an owner keeps a value that may not be made yet. Only Ferrule sees it."""

    def _record(self, outcome: Outcome) -> bool:
        is_first = super()._record(outcome)
        self._mark_seen()
        return is_first


class _Unseen:
    """Logs a failure when its future is dropped, if nobody has asked for it."""

    failure: Failure | Exception | None = None
    is_seen = False
    mirrored: Exception | None = None
    """What torch's functions raise for a lost worker, which then has a traceback."""

    def unwrap(self, _: object) -> None:
        """What torch's functions call in place of ``value``."""
        self.is_seen = True
        if self.failure is not None:
            raise _exception(self.failure)

    def __del__(self) -> None:
        is_seen = self.is_seen or getattr(self.mirrored, "__traceback__", None) is not None
        if self.failure is not None and not is_seen and not sys.is_finalizing():
            text = "".join(traceback.format_exception_only(_exception(self.failure))).rstrip()
            _state.log.error("a future failed, and nothing waited for it: %s", text)


def _exception(failure: Failure | Exception) -> Exception:
    return failure.exception() if isinstance(failure, Failure) else failure


def _callback_failure(error: BaseException) -> Failure:
    failure = Failure.capture(error, "In a future's callback")
    if isinstance(error, RuntimeError):
        return failure
    return Failure(None, None, None, failure.name, failure.text, failure.note)


_torch_future: type[Future[Any]] | None = None


def future_class() -> type[Future[Any]]:
    global _torch_future
    if _torch_future is None:
        # Another thread may be halfway through importing torch.
        base = getattr(sys.modules.get("torch.futures"), "Future", None)
        if base is None:
            return Future
        _torch_future = _derive_from(base)
    return _torch_future


def _derive_from(base: Any) -> type[Future[Any]]:
    """torch's functions look past our methods at its own state, so that is kept in step."""
    core = sys.modules["torch"]._C.Future

    class TorchFuture(Future[T], base):  # type: ignore[misc]
        def __init__(self, *, devices: object = None) -> None:
            core.__init__(self, ())

        def _mirror(self, outcome: Outcome) -> None:
            value, failure = outcome
            if failure is None:
                core.set_result(self, value)
                return
            unseen, error = self.__dict__["_unseen"], _exception(failure)
            is_lost = isinstance(error, XlaRuntimeError) and error.code == "UNAVAILABLE"
            if is_lost and hasattr(core, "_set_exception"):
                # This ends `wait_all` at once: the other calls may be waiting for the lost worker.
                unseen.mirrored = error
                core._set_exception(self, error)
            else:
                # An exception that torch kept would keep its waiter's frames, out of sight of the
                # garbage collector. So each waiter gets a new one.
                core._set_unwrap_func(self, unseen.unwrap)
                core.set_result(self, error)

    TorchFuture.__name__ = TorchFuture.__qualname__ = "Future"
    TorchFuture.__module__ = "ferrule.rpc"
    return TorchFuture


def is_future(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, Future) or (torch is not None and isinstance(value, torch._C.Future))


class _Watched(threading.local):
    """The calls that this thread has started inside ``_wait_all``."""

    futures: list[Future[Any]] | None = None


watched = _Watched()


def watch(future: Future[T]) -> Future[T]:
    if watched.futures is not None:
        watched.futures.append(future)
    return future
