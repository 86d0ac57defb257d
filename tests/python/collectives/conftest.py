import contextlib
import subprocess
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


@pytest.fixture
def hosts(jobs, tmp_path, monkeypatch):
    """Two hosts on one wire, as command prefixes. The first takes its own name for loopback."""
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    if subprocess.run([*unshare, "ip", "link"], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    monkeypatch.setenv("FERRULE_TOKEN", "shared by both hosts")
    hosts, ids = [], []
    for number, head in enumerate(["127.0.1.1", "10.77.0.1"]):
        (names := tmp_path / f"hosts{number}").write_text(f"{head} head\n")
        script = f"mount --bind {names} /etc/hosts && ip link set lo up && echo up && exec cat"
        make = [*hosts[0], "unshare", "--net", "--mount"] if hosts else unshare
        host = jobs.run(*make, "sh", "-c", script)
        assert host.line() == "up"
        ids.append(str(host.popen.pid))
        hosts.append(["nsenter", "--preserve-credentials", "-U", "-n", "-m", "-t", ids[-1]])
    wire = f"ip link add wire type veth peer name wire netns {ids[1]}"
    subprocess.run([*hosts[0], *wire.split()], check=True)
    for number, host in enumerate(hosts, 1):
        script = f"ip address add 10.77.0.{number}/24 dev wire && ip link set wire up"
        subprocess.run([*host, "sh", "-c", script], check=True)
    return hosts
