"""The methods and payloads that no client shows, sent by grpcio to both services."""

import struct
import time

import grpc
import pytest
from jobs import PATIENCE, lasting_address

PAYLOAD = b"type.googleapis.com/tensorflow."


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, bytes):
        return varint(tag << 3 | 2) + varint(len(value)) + value
    return varint(tag << 3) + varint(value)


def fixed(tag, value):
    return varint(tag << 3 | 1) + struct.pack("<Q", value)


def parse(message):
    """Field numbers and their values, which are integers or bytes."""
    data, fields = iter(message), {}

    def read_varint(byte):
        return byte if byte < 128 else byte & 127 | read_varint(next(data)) << 7

    for byte in data:
        tag, kind = divmod(read_varint(byte), 8)
        size = 8 if kind == 1 else read_varint(next(data))
        value = bytes(next(data) for _ in range(size)) if kind else size
        fields.setdefault(tag, []).append(value)
    return fields


class Node:
    def __init__(self, address, node):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, options, grpc.Compression.Gzip)
        self.node, self.start = node, b""
        self.joining = self.send("RegisterTask", fixed(3, node + 1) + field(5, node))

    def join(self):
        (job,) = struct.unpack("<Q", parse(self.joining.result())[1][0])
        self.start = field(1, field(1, self.node) + fixed(2, self.node + 1) + fixed(3, job))

    def send(self, method, *fields):
        call = self.channel.unary_unary(f"/xla.coordination.CoordinationService/{method}")
        return call.future(self.start + b"".join(fields), timeout=PATIENCE, wait_for_ready=True)


def refusal(future):
    """The code, and the payloads by name."""
    assert future.exception() is not None
    details = dict(future.trailing_metadata()).get("grpc-status-details-bin", b"")
    entries = map(parse, parse(details).get(1, []))
    payloads = {
        entry[1][0].removeprefix(PAYLOAD).decode(): entry.get(2, [b""])[0] for entry in entries
    }
    return future.code().name, {name: parse(value) for name, value in payloads.items()}


@pytest.fixture(params=["ferrule", "jaxlib"])
def nodes(request, jobs):
    if request.param == "ferrule":
        address = jobs.service(2).address
    else:
        address = lasting_address()
        source = f"""
            from jaxlib import _jax
            service = _jax.get_distributed_runtime_service({address!r}, 2)
            print("up"); input()
        """
        jobs.run(request.getfixturevalue("newer_python"), jobs.script(source)).line()
    nodes = [Node(address, node) for node in (0, 1)]
    for node in nodes:
        node.join()
    yield nodes
    for node in nodes:
        node.channel.close()


def barrier(node, name, counter):
    return node.send(
        "Barrier", field(2, name), field(3, 60_000), field(5, node.node), field(6, counter)
    )


def test_cancelled_and_mismatched_barriers(nodes):
    a, b = nodes
    assert [f.result() for f in [barrier(a, b"b", 0), barrier(b, b"b", 0)]] == [b"", b""]
    cancel = field(2, b"b"), field(3, 0), field(4, 1)
    assert refusal(b.send("CancelBarrier", *cancel))[0] == "FAILED_PRECONDITION"
    code, payloads = refusal(barrier(a, b"b", 5))
    assert (code, payloads["BarrierError"]) == ("INTERNAL", {1: [b"b"]})
    assert [f.result() for f in [barrier(a, b"b", 1), barrier(b, b"b", 1)]] == [field(1, 1)] * 2

    waiting = barrier(a, b"c", 0)
    b.send("CancelBarrier", field(2, b"c"), field(4, 1)).result()
    code, payloads = refusal(waiting)
    assert (code, sorted(payloads)) == ("CANCELLED", ["BarrierError", "CoordinationServiceError"])


def test_a_reported_error_reaches_polls_watchers_and_heartbeats(nodes):
    a, b = nodes
    b.send("Heartbeat", fixed(2, 2), field(3, 1)).result()
    before = parse(a.send("WatchTasks", field(2, -1)).result())
    assert [parse(task)[2] for task in before[1]] == [[3], [3]]
    watch, poll = a.send("WatchTasks", field(2, before[2][0])), a.send("PollForError", field(2, 0))
    # jaxlib gives another answer to a poll that the report overtakes.
    time.sleep(1)
    b.send("ReportErrorToService", field(2, 1), field(3, 15), field(4, b"bad disk")).result()

    code, payloads = refusal(poll)
    assert (code, payloads["CoordinationServiceError"]) == ("DATA_LOSS", {3: [1], 4: [1]})
    assert "bad disk" in poll.details()
    assert sorted(parse(task)[2] for task in parse(watch.result())[1]) == [[3], [4]]
    assert refusal(b.send("Heartbeat", fixed(2, 2), field(3, 1)))[0] == "ABORTED"


def test_another_job_and_another_method(nodes):
    a, _ = nodes
    job = parse(parse(a.start)[1][0])[3]
    assert refusal(a.send("NoSuchMethod"))[0] == "UNIMPLEMENTED"
    a.start = b""
    code, payloads = refusal(a.send("TryGetKeyValue", field(2, b"k")))
    assert (code, payloads["ServiceMismatchError"]) == ("INTERNAL", {1: job})
