"""Keys, barriers and addresses in a job where nothing fails."""

import gc
import math
import os
import socket

import pytest
from jobs import WAIT_MS, fails, lasting_address, start, status, together, until

import ferrule

HTTP = "127.0.0.1:0"


@pytest.fixture
def client(jobs):
    return jobs.connect(jobs.service(1).address, [0])[0]


def test_keys(client):
    client.key_value_set("//a//b/", "één")
    client.key_value_set_bytes("a/c/d", b"\xff\0")
    client.key_value_set("a0", "beside")
    assert client.blocking_key_value_get("a/b", 0) == client.key_value_try_get("/a/b") == "één"
    assert client.key_value_dir_get_bytes("a") == [("a/b", "één".encode()), ("a/c/d", b"\xff\0")]
    with pytest.raises(UnicodeDecodeError):
        client.key_value_try_get("a/c/d")
    with fails("ALREADY_EXISTS", '"a/b"'):
        client.key_value_set("a/b", "één")
    client.key_value_set("a/b", "", allow_overwrite=True)
    assert client.key_value_try_get_bytes("a/b") == b""
    client.key_value_delete("a")
    assert (client.key_value_dir_get("a"), client.key_value_try_get("a0")) == ([], "beside")
    with fails("NOT_FOUND", "a/b"):
        client.key_value_try_get("a/b")
    with fails("DEADLINE_EXCEEDED", '"a/b"', "20ms"):
        client.blocking_key_value_get("a/b", 20)


def test_increments_have_64_bits(client):
    assert client.key_value_increment("n", 2**62) == 2**62
    with fails("OUT_OF_RANGE", "64 bits"):
        client.key_value_increment("n", 2**62)
    assert client.key_value_increment("n", -1) == 2**62 - 1
    client.key_value_set("text", "seven")
    with fails("FAILED_PRECONDITION", "integer"):
        client.key_value_increment("text", 1)


def test_threads_share_a_client(client):
    waiting = start(client.blocking_key_value_get, "last", math.inf)
    sums = together(range(8), lambda _: [client.key_value_increment("n", 1) for _ in range(50)])
    assert sorted(n for part in sums for n in part) == list(range(1, 401))
    client.key_value_set("last", "done")
    assert waiting.result() == "done"


def test_barriers(jobs):
    service = jobs.service(3, http=HTTP)
    a, b, c = clients = jobs.connect(service.address, range(3))
    for _ in range(3):
        together(clients, lambda client: client.wait_at_barrier("again", WAIT_MS))
    waiting = start(a.wait_at_barrier, "pair", WAIT_MS, [1, 0])
    until(lambda: status(service)["barriers"])
    assert not waiting.done()
    with fails("FAILED_PRECONDITION", "already waits"):
        a.wait_at_barrier("pair", WAIT_MS, [0, 1])
    b.wait_at_barrier("pair", WAIT_MS, (0, 1))
    waiting.result()
    with fails("INVALID_ARGUMENT", "node 2 is not among"):
        c.wait_at_barrier("without me", WAIT_MS, [0, 1])
    first, *others = together(clients, lambda client: client.get_live_nodes(range(3)))
    assert sorted(first) == [0, 1, 2] and others == [first, first]


def test_the_shortest_timeout_ends_a_barrier_for_all(jobs):
    service = jobs.service(3, http=HTTP)
    a, b, c = clients = jobs.connect(service.address, range(3))
    patient = start(a.wait_at_barrier, "b", math.inf)
    until(lambda: status(service)["barriers"])
    for late in (
        lambda: b.wait_at_barrier("b", 50),
        patient.result,
        lambda: c.wait_at_barrier("b", 1),
    ):
        with fails("DEADLINE_EXCEEDED", "node 2: running"):
            late()
    together(clients, lambda client: client.wait_at_barrier("b", WAIT_MS))


def test_order_of_calls(jobs):
    service = jobs.service(1)
    client = jobs.client(service.address, 0)
    with fails("FAILED_PRECONDITION", "connect()"):
        client.wait_at_barrier("early", 1)
    with client:
        with fails("FAILED_PRECONDITION", "only once"):
            client.connect()
        assert client.key_value_increment("n", 1) == 1
    client.shutdown()
    with fails("FAILED_PRECONDITION", "shut down"):
        client.key_value_try_get("n")


def test_wrong_settings_are_named(jobs):
    for address in "localhost", "::1:80", "http://a:1", "a:99999":
        with fails("INVALID_ARGUMENT", "HOST:PORT"):
            jobs.client(address, 0)
    with fails("INVALID_ARGUMENT", "1 to"):
        jobs.service(0)
    with fails("INVALID_ARGUMENT", "rpc_timeout"):
        jobs.client("127.0.0.1:1", 0, rpc_timeout=-1)
    with pytest.raises(TypeError, match="init_timeout"):
        jobs.client("127.0.0.1:1", 0, init_timeout="soon")
    with fails("INVALID_ARGUMENT", "mtls_ca_file"):
        jobs.service(1, verify_secure_credentials=True)
    with fails("INVALID_ARGUMENT", "no node 5 in a job of 1"):
        jobs.connect(jobs.service(1).address, [5])


def test_a_client_waits_for_its_coordinator(jobs):
    address = lasting_address()
    client = jobs.client(address, 0, init_timeout=0.05)
    with fails("DEADLINE_EXCEEDED", address):
        client.connect()
    joining = start(jobs.client(address, 0).connect)
    service = jobs.service(1, address, http=HTTP)
    joining.result()
    assert status(service)["started"]


def test_a_port_in_use_is_an_immediate_error(jobs):
    address = jobs.service(1).address
    assert not address.endswith(":0")
    with fails("UNAVAILABLE", address, "in use"):
        jobs.service(1, address)
    second = jobs.ferrule("serve", "--bind", address, "--num-nodes", 1)
    assert second.finish(1) == [] and address in second.errors


def test_only_what_was_asked_is_bound(jobs):
    port = int(jobs.service(1).address.split(":")[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))


def test_proxy_variables_are_ignored_and_names_are_resolved(jobs, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in "http_proxy", "https_proxy", "grpc_proxy", "all_proxy":
            for spelling in name, name.upper():
                monkeypatch.setenv(spelling, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        port = jobs.service(1, "localhost:0").address.split(":")[1]
        assert jobs.connect(f"localhost:{port}", [0])[0].key_value_increment("n", 1) == 1
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_ipv6(jobs):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        with fails("UNAVAILABLE", "[::1]:0"):
            jobs.service(1, "[::1]:0")
    else:
        address = jobs.service(1, "[::1]:0").address
        assert address.startswith("[::1]:")
        assert jobs.connect(address, [0])[0].key_value_increment("n", 1) == 1


def test_a_dropped_service_stays_for_its_nodes_and_nothing_leaks():
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    before = held()
    for _ in range(10):
        service = ferrule.get_distributed_runtime_service("127.0.0.1:0", 1)
        client = ferrule.get_distributed_runtime_client(service.address, 0)
        client.connect()
        del service
        assert client.key_value_increment("n", 1) == 1
    del client
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
