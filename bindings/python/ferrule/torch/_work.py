"""Ferrule's work as torch's, with the futures that DDP needs."""

import atexit
import contextlib
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from ferrule import _native
from ferrule._errors import XlaRuntimeError
from ferrule._group import _close_groups

Tensors = list[torch.Tensor]
Task = Callable[[], None]


class Courier:
    """Runs tasks in order on a thread that it starts when it first has one."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_started = False
        weakref.finalize(self, self._tasks.put, None)

    def post(self, task: Task) -> None:
        with self._lock:
            if not self._is_started:
                thread = threading.Thread(
                    target=_serve, args=(self._tasks,), name="ferrule-futures", daemon=True
                )
                thread.start()
                _threads[thread] = self._tasks
                self._is_started = True
        self._tasks.put(task)


_threads: "weakref.WeakKeyDictionary[threading.Thread, queue.SimpleQueue[Task | None]]"
_threads = weakref.WeakKeyDictionary()


def _serve(tasks: "queue.SimpleQueue[Task | None]") -> None:
    while task := tasks.get():
        task()
        del task


@atexit.register
def _join_couriers() -> None:
    # A thread that is inside torch when the interpreter ends would abort the process.
    _close_groups()
    for thread, tasks in list(_threads.items()):
        tasks.put(None)
        thread.join()


class Work(dist.Work):
    """Operations that complete in order, and the tensors that they fill."""

    def __init__(
        self, parts: Sequence[_native.Work], outputs: Tensors, courier: Courier | None
    ) -> None:
        super().__init__()
        self._parts = parts
        self._outputs = outputs
        self._courier = courier
        self._future: torch.futures.Future[Tensors] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        for part in self._parts:
            part.wait(timeout or None)
        return True

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def source_rank(self) -> int:
        return self._parts[0].source_rank()

    def result(self) -> Tensors:
        self.wait()
        return self._outputs

    def get_future(self) -> "torch.futures.Future[Tensors]":
        if self._future is None:
            ended: torch.futures.Future[None] = torch.futures.Future()
            parts, outputs = self._parts, self._outputs

            def report(_: object) -> Tensors:
                for part in parts:
                    part.wait()
                return outputs

            # Only an exception from a callback is an error to C++, which would take the argument of
            # `set_exception` for a value. Messages end in any order, so each gets its own courier.
            self._future = ended.then(report)
            if self.is_completed():
                ended.set_result(None)
            else:
                # A callback may wait for this future, and so hold up the courier that runs it.
                courier = None if threading.current_thread() in _threads else self._courier
                (courier or Courier()).post(lambda: _complete(parts, ended))
        return self._future


def _complete(parts: Sequence[_native.Work], ended: "torch.futures.Future[None]") -> None:
    with contextlib.suppress(XlaRuntimeError):
        for part in parts:
            part.wait()
    ended.set_result(None)
