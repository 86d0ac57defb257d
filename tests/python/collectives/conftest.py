import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from jobs import jobs as jobs

from ferrule.distributed import ProcessGroup

PATIENCE = 60


class MemoryStore(dict):
    """What a group needs of a torch store."""

    host = "127.0.0.1"
    set = dict.__setitem__

    def check(self, keys):
        return all(key in self for key in keys)


class Ranks:
    """Ranks as threads, which are linked just as processes are."""

    def __init__(self, stack):
        self.store = MemoryStore()
        self._stack = stack
        self.close = stack.close

    def each(self, items, body):
        with ThreadPoolExecutor(len(items)) as pool:
            return list(pool.map(body, items))

    def join(self, rank, size, timeout=PATIENCE, **options):
        group = ProcessGroup(self.store, rank, size, timeout, **options)
        self._stack.callback(group.close)
        return group

    def connect(self, size, **options):
        return self.each(range(size), lambda rank: self.join(rank, size, **options))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "FERRULE_TOKEN", "FERRULE_TRANSPORT", "FERRULE_INTERFACE":
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def ranks():
    with contextlib.ExitStack() as stack:
        yield Ranks(stack)


@pytest.fixture(params=["shared memory", "tcp"])
def transport(request, home, monkeypatch):
    if request.param == "tcp":
        monkeypatch.setenv("FERRULE_TRANSPORT", "tcp")
    return request.param
