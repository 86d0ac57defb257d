"""Real processes, clients and connections for the coordination tests, all on loopback."""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule

# Long enough for a loaded machine, and far below the default heartbeat timeout.
PATIENCE = 60
WAIT_MS = PATIENCE * 1000
FERRULE = [sys.executable, "-m", "ferrule"]
LAUNCHER_VARIABLES = ("FERRULE_COORDINATOR", "FERRULE_NODE_ID", "FERRULE_NUM_NODES", "RANK")


class Process:
    """A child whose standard output is read by lines, and whose standard error is kept."""

    def __init__(self, command, env=None):
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            process_group=0,
        )
        self.errors = ""
        self._lines = queue.Queue()
        readers = self._read_output, self._read_errors
        self._readers = [threading.Thread(target=read, daemon=True) for read in readers]
        for reader in self._readers:
            reader.start()

    def _read_output(self):
        with self.popen.stdout as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def _read_errors(self):
        with self.popen.stderr as lines:
            for line in lines:
                self.errors += line

    def line(self):
        try:
            line = self._lines.get(timeout=3 * PATIENCE)
        except queue.Empty:
            pytest.fail(f"no output; standard error:\n{self.errors}")
        if line is None:
            self._readers[1].join(5)
            pytest.fail(f"it ended with {self.popen.wait()}; standard error:\n{self.errors}")
        return line

    def tell(self, line=""):
        print(line, file=self.popen.stdin, flush=True)

    def signal(self, number):
        self.popen.send_signal(number)

    def finish(self, status=0):
        """Waits for the exit, checks its status, and returns the lines not yet read."""
        actual = self.popen.wait(3 * PATIENCE)
        for reader in self._readers:
            reader.join(PATIENCE)
        assert actual == status, self.errors
        return [line for line in self._lines.queue if line is not None]

    def kill(self):
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.close()


class Server(Process):
    def __init__(self, num_nodes, *flags, bind="127.0.0.1:0", within=()):
        command = ["serve", "--bind", bind, "--num-nodes", num_nodes, *flags]
        super().__init__([*within, *FERRULE, *command])

    def await_start(self):
        line = self.line()
        assert line.startswith("listening on ")
        self.address = line.removeprefix("listening on ")
        if "--http" in self.popen.args:
            self.url = self.line().removeprefix("status page on ")
        return self


class Jobs:
    """Ends all that it started."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder

    def _own(self, process):
        self._stack.callback(process.kill)
        return process

    def run(self, *command, env=None):
        return self._own(Process(command, env))

    def ferrule(self, *arguments, env=None):
        return self.run(*FERRULE, *arguments, env=env)

    def script(self, source):
        path = self._folder / f"script{len(list(self._folder.iterdir()))}.py"
        path.write_text(textwrap.dedent(source))
        return path

    def worker(self, source, address, node_id, within=(), **options):
        """A process that runs `source` with a connected `client`."""
        start = f"""
            import os, signal, sys, time, ferrule
            client = ferrule.get_distributed_runtime_client({address!r}, {node_id}, **{options!r})
            client.connect()
        """
        script = self.script(textwrap.dedent(start) + textwrap.dedent(source))
        return self.run(*within, sys.executable, script)

    def serve(self, *arguments, **keywords):
        return self._own(Server(*arguments, **keywords)).await_start()

    def service(self, num_nodes, address="127.0.0.1:0", **options):
        service = ferrule.get_distributed_runtime_service(address, num_nodes, **options)
        return self._stack.enter_context(service)

    def client(self, address, node_id, **options):
        options = {"init_timeout": 3 * PATIENCE, "shutdown_on_destruction": False, **options}
        client = ferrule.get_distributed_runtime_client(address, node_id, **options)
        self._stack.callback(lambda: client._node.close())
        return client

    def connect(self, address, node_ids, **options):
        clients = [self.client(address, node_id, **options) for node_id in node_ids]
        together(clients, lambda client: client.connect())
        return clients

    def relay(self, address):
        return self._stack.enter_context(contextlib.closing(Relay(address)))


@pytest.fixture
def jobs(tmp_path_factory, monkeypatch):
    for name in (*LAUNCHER_VARIABLES, "FERRULE_TOKEN", "FERRULE_LOG"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as stack:
        yield Jobs(stack, tmp_path_factory.mktemp("scripts"))


class Relay:
    """A TCP hop that can lose the replies on its connections, and cut them."""

    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests = bytearray()
        self._pairs, self._muted = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._target)
                self._pairs.append((near, far))
                for ends in (near, far, self.requests), (far, near, bytearray()):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, record):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                record += data
                if sink not in self._muted:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def lose_replies(self):
        self._muted.update(near for near, _ in self._pairs)

    def cut(self):
        pairs, self._pairs = self._pairs, []
        for end in (end for pair in pairs for end in pair):
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()


def start(call, *arguments):
    """Runs a call on a thread, and returns its future."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call, *arguments)
    pool.shutdown(wait=False)
    return future


def together(items, call):
    return [future.result(4 * PATIENCE) for future in [start(call, item) for item in items]]


def until(condition):
    deadline = time.monotonic() + 3 * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def fails(code, *words):
    with pytest.raises(ferrule.XlaRuntimeError) as caught:
        yield
    assert caught.value.code == code, caught.value
    assert all(word in str(caught.value) for word in words), caught.value


def fetch(url, headers=None, context=None):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(url, headers=headers or {})
    try:
        response = urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def status(coordinator):
    url = getattr(coordinator, "url", None) or f"http://{coordinator.http_address}/"
    return json.loads(fetch(url + "status.json")[1])


def lasting_address():
    """A free address below the ports that the kernel hands out, so it stays free for a restart."""
    for port in range(10_000 + os.getpid() % 9_000, 20_000):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"
    raise AssertionError("no free port")
