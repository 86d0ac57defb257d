"""The key-value stores through which ranks can meet, behind one interface."""

from typing import Any, Protocol

from ferrule._coordination import DistributedRuntimeClient


class Store(Protocol):
    host: str | None
    """Where the store is, if that is known. It tells which interface to use."""

    def set(self, key: str, value: bytes) -> None: ...

    def try_get(self, key: str) -> bytes | None: ...


class _CoordinationStore:
    def __init__(self, client: DistributedRuntimeClient) -> None:
        self._node = client._node
        self.host: str | None = client.address.rpartition(":")[0].rpartition("/")[2]

    def set(self, key: str, value: bytes) -> None:
        self._node.set(key, value, False)

    def try_get(self, key: str) -> bytes | None:
        return self._node.try_get(key)


class _TorchStore:
    def __init__(self, store: Any) -> None:
        self._store = store
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        self.host: str | None = getattr(store, "host", None)

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)

    def try_get(self, key: str) -> bytes | None:
        return bytes(self._store.get(key)) if self._store.check([key]) else None


def adapt(store: object) -> Store:
    if isinstance(store, DistributedRuntimeClient):
        return _CoordinationStore(store)
    if all(hasattr(store, method) for method in ("set", "get", "check")):
        return _TorchStore(store)
    raise TypeError(
        "the store must be a DistributedRuntimeClient or a torch.distributed.Store, "
        f"not {type(store).__name__}"
    )
