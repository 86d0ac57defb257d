"""Running one request, and answering it now or later."""

import threading
from collections.abc import Callable, Coroutine
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrule import _native
from ferrule.rpc import _contexts, _state, internal
from ferrule.rpc._failures import Failure
from ferrule.rpc._futures import Cell, Future, is_future
from ferrule.rpc._pickling import DeviceMap, pack, unpack
from ferrule.rpc.functions import _MARK

if TYPE_CHECKING:
    import asyncio

    from ferrule.rpc._agent import Agent


class Later(NamedTuple):
    """What a function returns when its caller is to get the result of a future."""

    future: Any


def as_arguments(args: Any) -> tuple[Any, ...]:
    # With its comma forgotten, `args=(array)` would pass each row as an argument.
    if hasattr(args, "shape") and not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, as in args=(x,), not {type(args).__name__}")
    return () if args is None else tuple(args)


def invoke(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    result = func(*args, **kwargs) if kwargs else func(*args)
    if not hasattr(func, _MARK) or type(result) is CoroutineType:
        return result
    if not is_future(result):
        raise RuntimeError(
            f"a function with @async_execution must return a future, not {type(result).__name__}"
        )
    return Later(result)


def invoke_serialized(data: bytes, beside: list[Any]) -> Any:
    """Run a call that the caller's own pickler made."""
    return invoke(*internal.deserialize(data, beside))


def serve(
    agent: "Agent",
    caller: int,
    call: int,
    creates: bool,
    blobs: list[_native.RpcBlob] | Exception,
    references: list[_native.RpcReference],
) -> None:
    answer = _Answer(agent, caller, call, references[-1].cell(Cell) if creates else None)
    token = None
    try:
        if isinstance(blobs, Exception):
            raise blobs
        try:
            func, args, kwargs, autograd, answer.device_map = unpack(blobs, references)
        except (AttributeError, ImportError) as error:
            raise RuntimeError(
                f"the call cannot be unpickled: {error}. Functions and classes travel by name, so "
                "the callee must be able to import them, and must define them before init_rpc"
            ) from error
        if autograd is not None:
            context_id, is_recorded = autograd
            context = agent.contexts.join(context_id)
            answer.context = context if is_recorded else None
            token = _contexts.current.set(context)
        result = invoke(func, args, kwargs)
        if type(result) is Later:
            result.future.add_done_callback(answer.follow)
        elif type(result) is CoroutineType:
            agent.loop.start(answer.run(result))
        else:
            answer.succeed(result)
    except BaseException as error:
        answer.fail(error)
    finally:
        if token is not None:
            _contexts.current.reset(token)


class _Answer:
    __slots__ = ("agent", "call", "caller", "cell", "context", "device_map")

    def __init__(self, agent: "Agent", caller: int, call: int, cell: Cell | None) -> None:
        self.agent, self.caller, self.call, self.cell = agent, caller, call, cell
        self.context: _contexts.Context | None = None
        self.device_map: DeviceMap = None

    def succeed(self, result: object) -> None:
        """Raises if the result cannot be sent, and then nothing was."""
        if self.cell is not None:
            self.cell._complete((result, None))
            result = None
        self._send(result)

    def fail(self, error: BaseException) -> None:
        failure = Failure.capture(error, f"On {self.agent.info}")
        if not self.agent.is_closed:
            _state.log.error("a call from %s failed. %s", self._caller_name(), failure.note)
        self._pass_on(failure)

    def follow(self, future: Any) -> None:
        try:
            if isinstance(future, Future) and isinstance(future._outcome[1], Failure):
                future._mark_seen()
                self._pass_on(future._outcome[1])
            else:
                self.succeed(future.value())
        except Exception as error:
            self.fail(error)

    async def run(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        try:
            self.succeed(await coroutine)
        except BaseException as error:
            self.fail(error)

    def _pass_on(self, failure: Failure) -> None:
        if self.cell is not None and not self.cell.done():
            self.cell._complete((None, failure))
        self._send(failure)

    def _send(self, value: object) -> None:
        native, to = self.agent.native, self.caller
        parts, references = pack(native, to, value, self.context, self.device_map)
        native.reply(to, self.call, parts, references)

    def _caller_name(self) -> str:
        return self.agent.native.member(self.caller)[1]


class EventLoop:
    """Runs each ``async def`` that is called here, on a thread that starts with the first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopped = False
        self.thread: threading.Thread | None = None

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        import asyncio

        with self._lock:
            if self._is_stopped:
                raise RuntimeError("RPC has been shut down on this worker")
            if self._loop is None:
                loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=self._run, args=(loop,), name="ferrule-rpc-async", daemon=True
                )
                self.thread.start()
                self._loop = loop
            self._loop.call_soon_threadsafe(self._spawn, self._loop, coroutine)

    def stop(self) -> None:
        with self._lock:
            if self._loop is not None and not self._is_stopped:
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._is_stopped = True

    def _spawn(
        self, loop: "asyncio.AbstractEventLoop", coroutine: Coroutine[Any, Any, None]
    ) -> None:
        task = loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _run(self, loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        # Leaving the runner cancels the tasks that are left, and closes the loop.
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()
