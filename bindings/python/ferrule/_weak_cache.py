"""A cache that does not keep its keys alive."""

import functools
import operator
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
_MISSING: Any = object()


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int | None
    currsize: int


class _Entry:
    __slots__ = ("thread", "turn", "value")

    def __init__(self) -> None:
        # The thread that makes it holds `turn` until the value exists.
        self.thread, self.turn, self.value = threading.get_ident(), threading.Lock(), _MISSING
        self.turn.acquire()


class WeakrefLRUCache(Generic[T]):
    """What ``weakref_lru_cache`` returns.

    A key can die between any two instructions, and comparing keys runs the user's code. So no lock
    covers the tables: each change to them is one call that the interpreter does not interrupt.
    """

    def __init__(
        self, context: Callable[[], Hashable], function: Callable[..., T], maxsize: int | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._context, self._function = context, function
        self._maxsize = None if maxsize is None else max(operator.index(maxsize), 0)
        self._entries: dict[Hashable, _Entry] = {}
        # The key of each entry that has its value, the most recently used last.
        self._order: OrderedDict[_Entry, tuple[Hashable, object]] = OrderedDict()
        self._hits = self._misses = 0

    def __call__(self, weak_key: object, /, *args: Hashable, **kwargs: Hashable) -> T:
        key = weakref.ref(weak_key), self._context(), args, frozenset(kwargs.items())
        while True:
            if (entry := self._entries.get(key)) is None:
                entry = self._entries.setdefault(key, new := _Entry())
                if entry is new:
                    return self._fill(entry, key, weak_key, args, kwargs)
            if entry.value is _MISSING:
                if entry.thread == threading.get_ident():
                    raise RecursionError("a cached function called itself with the same arguments")
                with entry.turn:
                    pass
            # If the other thread failed, this one tries for itself.
            if entry.value is not _MISSING:
                self._hits += 1
                try:  # noqa: SIM105, since this is the fast path
                    self._order.move_to_end(entry)
                except KeyError:
                    pass
                value: T = entry.value
                return value

    def _fill(self, entry: _Entry, key: Hashable, weak_key: object, args: Any, kwargs: Any) -> T:
        self._misses += 1
        try:
            value = entry.value = self._function(weak_key, *args, **kwargs)
        except BaseException:
            del self._entries[key]
            raise
        finally:
            entry.turn.release()
        on_death = functools.partial(_forget, weakref.ref(self), key)
        self._order[entry] = key, weakref.ref(weak_key, on_death)
        self._shrink(self._maxsize)
        return value

    def _shrink(self, size: int | None) -> None:
        while size is not None and len(self._order) > size:
            try:
                _, (key, _) = self._order.popitem(last=False)
            except KeyError:
                return
            self._entries.pop(key, None)

    def cache_info(self) -> CacheInfo:
        """Return the counts of hits and misses, the limit, and how many results are kept."""
        return CacheInfo(self._hits, self._misses, self._maxsize, len(self._order))

    def cache_clear(self) -> None:
        """Forget every result, and the counts."""
        self._shrink(0)
        self._hits = self._misses = 0


def _forget(cache: "weakref.ref[WeakrefLRUCache[Any]]", key: Hashable, _: object) -> None:
    if (alive := cache()) is not None and (entry := alive._entries.pop(key, None)) is not None:
        alive._order.pop(entry, None)


def weakref_lru_cache(
    cache_context_fn: Callable[[], Hashable], fn: Callable[..., T], maxsize: int | None = 2048
) -> WeakrefLRUCache[T]:
    """Cache ``fn`` by its arguments and by ``cache_context_fn()``, holding its first one weakly.

    A result goes when that argument dies, or when ``maxsize`` others have been used since. Threads
    that ask for the same result together share one call. An exception is not cached.
    """
    return WeakrefLRUCache(cache_context_fn, fn, maxsize)
