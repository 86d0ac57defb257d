"""Holds up to 10,000 simulated nodes on `ferrule serve`, and times a barrier among all of them.

Each node has its own loopback connection and does what a JAX process does: it registers, keeps a
poll and a get waiting, and sends heartbeats. The nodes speak just enough HTTP/2 to be cheap.
"""

import argparse
import resource
import select
import socket
import statistics
import struct
import subprocess
import sys
import time
from pathlib import Path

HEARTBEAT_SECONDS = 5
DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY = 0, 1, 3, 4, 6, 7
END_STREAM = ACK = 1
END_HEADERS = 4


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return bytes([tag << 3]) + varint(value)
    return bytes([tag << 3 | 2]) + varint(len(value)) + value


def fixed(tag: int, value: int) -> bytes:
    return struct.pack("<BQ", tag << 3 | 1, value)


def header_block(method: str) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": "localhost",
        ":path": f"/xla.coordination.CoordinationService/{method}",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    return b"".join(
        b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in pair)
        for pair in headers.items()
    )


METHODS = "RegisterTask", "PollForError", "GetKeyValue", "Heartbeat", "Barrier"
HEADER_BLOCKS = {method: header_block(method) for method in METHODS}


class Node:
    def __init__(self, node_id: int, port: int) -> None:
        self.id, self.identity, self.unread = node_id, b"", b""
        self.next_stream = 1
        self.calls: dict[int, str] = {}
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))

    def send(self, method: str, fields: bytes) -> None:
        stream, message = self.next_stream, self.identity + fields
        self.next_stream += 2
        self.calls[stream] = method
        self.socket.sendall(
            frame(HEADERS, END_HEADERS, stream, HEADER_BLOCKS[method])
            + frame(DATA, END_STREAM, stream, struct.pack(">BI", 0, len(message)) + message)
        )

    def receive(self, answered: dict[str, int]) -> None:
        if not (fresh := self.socket.recv(4096)):
            sys.exit(f"node {self.id} lost its connection")
        data = self.unread + fresh
        while len(data) >= 9:
            head, flags, stream = struct.unpack_from(">IBI", data)
            kind, end = head & 255, 9 + (head >> 8)
            if len(data) < end:
                break
            payload, data = data[9:end], data[end:]
            if kind == DATA:
                method = self.calls.pop(stream)
                answered[method] += 1
                if method == "RegisterTask":
                    self.settle_in(struct.unpack("<Q", payload[-8:])[0])
            elif kind in (SETTINGS, PING) and not flags & ACK:
                self.socket.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
            elif kind in (RESET, GOAWAY) or (flags & END_STREAM and stream in self.calls):
                # A call that fails ends with no message.
                sys.exit(f"node {self.id}: {self.calls.get(stream)} failed")
        self.unread = data

    def settle_in(self, job: int) -> None:
        self.identity = field(1, field(1, self.id) + fixed(2, 1) + fixed(3, job))
        self.send("PollForError", field(2, self.id))
        self.send("GetKeyValue", field(2, b"RECEIVED_PREEMPTION_NOTICE"))


class Crowd:
    def __init__(self, size: int, port: int) -> None:
        self.nodes = [Node(node_id, port) for node_id in range(size)]
        self.by_descriptor = {node.socket.fileno(): node for node in self.nodes}
        self.poller = select.epoll()
        for descriptor in self.by_descriptor:
            self.poller.register(descriptor, select.EPOLLIN)
        self.answered = dict.fromkeys(METHODS, 0)
        for node in self.nodes:
            node.send("RegisterTask", fixed(3, 1) + field(5, node.id))
        self.beats, self.joined = 0, float("inf")
        self.await_all("RegisterTask")
        self.joined = time.monotonic()

    def await_all(self, method: str) -> None:
        size = len(self.nodes)
        while self.answered[method] < size:
            while self.beats < (time.monotonic() - self.joined) * size / HEARTBEAT_SECONDS:
                node = self.nodes[self.beats % size]
                node.send("Heartbeat", fixed(2, 1) + field(3, node.id))
                self.beats += 1
            for descriptor, _ in self.poller.poll(0.01):
                self.by_descriptor[descriptor].receive(self.answered)
        self.answered[method] -= size

    def barrier(self, counter: int) -> float:
        """Seconds from the first node's call to the last node's answer."""
        start = time.perf_counter()
        shared = field(2, b"step") + field(3, 60_000) + field(6, counter)
        for node in self.nodes:
            node.send("Barrier", shared + field(5, node.id))
        self.await_all("Barrier")
        return time.perf_counter() - start


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(size: int, repeats: int) -> tuple[float, float, float]:
    """A barrier's median seconds, the service's CPU seconds for one, and its peak megabytes."""
    serve = ["serve", "--bind", "127.0.0.1:0", "--num-nodes", str(size)]
    with subprocess.Popen(
        [sys.executable, "-m", "ferrule", *serve], stdout=subprocess.PIPE
    ) as service:
        try:
            assert service.stdout is not None
            crowd = Crowd(size, int(service.stdout.readline().rsplit(b":", 1)[1]))
            crowd.await_all("Heartbeat")
            before = cpu_seconds(service.pid)
            seconds = statistics.median(crowd.barrier(counter) for counter in range(repeats))
            cpu = (cpu_seconds(service.pid) - before) / repeats
            figures = seconds, cpu, peak_megabytes(service.pid)
        finally:
            service.kill()
    for node in crowd.nodes:
        node.socket.close()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 3000, 10_000])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < max(arguments.nodes) + 100:
        sys.exit(f"this needs more open files than the hard limit of {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    print(f"{'nodes':>7}{'barrier ms':>12}{'service CPU us/node':>21}{'service MB':>12}")
    costs, is_within_bounds = [], True
    for size in arguments.nodes:
        seconds, cpu, megabytes = measure(size, arguments.repeats)
        print(f"{size:7}{seconds * 1e3:12.1f}{cpu / size * 1e6:21.1f}{megabytes:12.0f}")
        costs.append(cpu / size)
        is_within_bounds &= seconds < 1 and megabytes < 500
    if not is_within_bounds or costs[-1] > 2 * costs[0]:
        sys.exit("wanted: under 1 s, under 500 MB, and at most twice the first cost for each node")


if __name__ == "__main__":
    main()
