"""Hands what programs put in their outfeed to a function, in the background."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule import _native, ops
from ferrule._builder import XlaBuilder, XlaOp
from ferrule._native import Client, Device

__all__ = ["OutfeedReceiver", "start"]

Consumer: TypeAlias = Callable[[Device, int, tuple[NDArray[Any], ...]], object]

# The first number of an entry's first array, whose second is the consumer's id.
_MARK = 0xFE_44_1E
# What an entry counts for beyond its elements, so that empty ones are bounded too.
_ENTRY_BYTES = 256
# What a device's own queue holds, counted in the same way.
_FEED_BYTES = 256 << 20
# How long an exit waits for the entries that are left.
_GRACE = 2.0

_log = logging.getLogger("ferrule")
_pumps: "weakref.WeakSet[_Pump]" = weakref.WeakSet()


class _Pump:
    """One device's entries: a thread takes them into a queue, and another hands them on."""

    def __init__(self, device: Device, consumer: Consumer, limit: int) -> None:
        self.device, self.consumer, self.limit = device, consumer, limit
        self.changed, self.entries, self.size = threading.Condition(), deque[Any](), 0
        self.is_stopping = False
        self.threads = [
            threading.Thread(target=work, name="ferrule-outfeed", daemon=True)
            for work in (self.listen, self.deliver)
        ]

    def listen(self) -> None:
        # A program may go on for ever, so a stop takes no more than the device's queue can hold.
        since_stop = 0
        try:
            while since_stop < _FEED_BYTES:
                with self.changed:
                    self.changed.wait_for(lambda: self.size < self.limit)
                was_stopping = self.is_stopping
                arrays = _native.take_outfeed(self.device, False, linger=not was_stopping)
                if arrays is not None:
                    size = _ENTRY_BYTES + sum(array.nbytes for array in arrays)
                    self.put(arrays, size)
                    since_stop += size if was_stopping else 0
                elif was_stopping:
                    return
        finally:
            self.put(None, 0)

    def put(self, arrays: list[NDArray[Any]] | None, size: int) -> None:
        with self.changed:
            self.entries.append((arrays, size))
            self.size += size
            self.changed.notify_all()

    def deliver(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.entries)
                arrays, size = self.entries.popleft()
            if arrays is None:
                return
            try:
                if not arrays or arrays[0].shape != (2,) or arrays[0][0] != _MARK:
                    raise ValueError("the entry was not made by add_outfeed")
                self.consumer(self.device, int(arrays[0][1]), tuple(arrays[1:]))
            except BaseException:
                _log.exception("the receiver could not hand on an outfeed of %s", self.device)
            with self.changed:
                self.size -= size
                self.changed.notify_all()


def _stop(pumps: Sequence[_Pump], seconds: float | None) -> None:
    for pump in pumps:
        pump.is_stopping = True
    deadline, threads = time.monotonic() + (seconds or 0), [t for it in pumps for t in it.threads]
    # A consumer that stops its own receiver cannot wait for itself.
    for thread in () if threading.current_thread() in threads else threads:
        thread.join(None if seconds is None else max(deadline - time.monotonic(), 0))


class OutfeedReceiver:
    """What ``start`` returns. It stops when it is dropped, or at the end of a ``with`` block."""

    def __init__(self, pumps: list[_Pump]) -> None:
        self._pumps = pumps
        weakref.finalize(self, _stop, pumps, _GRACE)

    def add_outfeed(
        self,
        builder: XlaBuilder,
        token: XlaOp,
        consumer_id: int,
        arrays: Sequence[object],
        device_idx: int = 0,
    ) -> XlaOp:
        """Add an outfeed of these arrays, from whichever device runs it, and return its token."""
        header = np.array([_MARK, consumer_id], np.uint32)
        return ops.OutfeedWithToken(ops.Tuple(builder, [header, *arrays]), token)

    def stop(self) -> None:
        """Hand on all that the devices have put out so far, and then stop."""
        _stop(self._pumps, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def start(
    callback: Consumer, clients: Sequence[Client], max_queue_size_bytes: int = 256 << 20
) -> OutfeedReceiver:
    """Call ``callback(device, consumer_id, arrays)`` for each ``add_outfeed`` that a device runs.

    Each device's calls come in order, on a thread of their own. An exception is logged. Once a
    device has ``max_queue_size_bytes`` waiting, no more is taken, and in the end its program waits.
    """
    if not callable(callback) or max_queue_size_bytes < 1:
        raise ValueError("expected a function, and a positive max_queue_size_bytes")
    devices = dict.fromkeys(device for client in clients for device in client.local_devices())
    for pump in _pumps:
        if pump.device in devices and pump.threads[0].is_alive():
            raise RuntimeError(f"{pump.device} has an outfeed receiver already")
    pumps = [_Pump(device, callback, max_queue_size_bytes) for device in devices]
    for pump in pumps:
        _pumps.add(pump)
        for thread in pump.threads:
            thread.start()
    return OutfeedReceiver(pumps)
