"""Groups whose rank 0 is the test's own process, named "main"."""

import contextlib
import os
import sys
from pathlib import Path

import pytest
import remote
from jobs import LAUNCHER_VARIABLES, Jobs

from ferrule import rpc


class Group(Jobs):
    def __init__(self, stack, folder):
        super().__init__(stack, folder)
        self.init_method = f"file://{folder}/meeting"
        self.workers = {}
        stack.callback(lambda: rpc._is_current_rpc_agent_set() and rpc.shutdown(graceful=False))

    def start(self, name, rank, size=0, threads=4, env=None):
        command = sys.executable, "-c", "import remote; remote.main()"
        self.workers[name] = self.run(
            *command, name, rank, size, self.init_method, threads, env=env
        )
        return self.workers[name]

    def join(self, size=None, **settings):
        options = remote.options(self.init_method, **{"num_worker_threads": 4} | settings)
        rpc.init_rpc("main", rank=0, world_size=size, rpc_backend_options=options)

    def form(self, *names, **settings):
        """A static group, whose other workers go straight into `shutdown`."""
        workers = [self.start(name, at + 1, len(names) + 1) for at, name in enumerate(names)]
        self.join(len(names) + 1, **settings)
        assert all(worker.line() == "joined" for worker in workers)
        return workers

    def python(self, source, *arguments, env=None):
        return self.run(sys.executable, self.script(source), *arguments, env=env)


@contextlib.contextmanager
def make_group(folder, transport="auto"):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name in (*LAUNCHER_VARIABLES, "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
            patch.delenv(name, raising=False)
        patch.setenv("FERRULE_TOKEN", "for this test")
        patch.setenv("FERRULE_INTERFACE", "lo")
        patch.setenv("FERRULE_TRANSPORT", transport)
        patch.setenv("PYTHONPATH", str(Path(remote.__file__).parent), prepend=os.pathsep)
        yield Group(stack, folder)


@pytest.fixture
def group(tmp_path):
    with make_group(tmp_path) as group:
        yield group


@pytest.fixture(scope="module", params=["auto", "tcp"])
def trio(request, tmp_path_factory):
    """main, a and b, for a whole module. Gives the transport."""
    with make_group(tmp_path_factory.mktemp("trio"), request.param) as group:
        workers = group.form("a", "b")
        yield request.param
        rpc.shutdown(timeout=remote.PATIENCE)
        assert [worker.finish() for worker in workers] == [["left"]] * 2
