"""A coordinator with a state directory, killed and started again."""

import itertools
import os
import random
import resource
import signal
import threading
import time

from jobs import WAIT_MS, fails, lasting_address, start, status, until


def test_sigkill_at_any_moment_loses_nothing_and_repeats_nothing(jobs, tmp_path):
    address, stop, progress = lasting_address(), threading.Event(), [0, 0]

    def serve():
        return jobs.serve(2, "--state-dir", tmp_path, "--reconnect-grace", 60, bind=address)

    def work(client):
        me, sums = client.node_id, []
        for step in itertools.count():
            sums.append(client.key_value_increment("sum", 1))
            client.key_value_set(f"step/{step}/{me}", str(int(stop.is_set())))
            # Large enough that some kills land in a rewrite of the file.
            client.key_value_set_bytes(f"blob/{me}", bytes(200_000), allow_overwrite=True)
            client.wait_at_barrier("again", 5 * WAIT_MS)
            progress[me] = step
            if "1" in [client.key_value_try_get(f"step/{step}/{node}") for node in (0, 1)]:
                return sums

    server, moments = serve(), random.Random(3)
    clients = jobs.connect(address, [0, 1], heartbeat_timeout=600)
    pending_get = start(clients[0].blocking_key_value_get, "last", 10 * WAIT_MS)
    workers = [start(work, client) for client in clients]
    for _ in range(6):
        goal = min(progress) + 3
        until(lambda goal=goal: min(progress) >= goal or any(w.done() for w in workers))
        time.sleep(moments.random() / 50)
        server.kill()
        server = serve()
    stop.set()

    sums = sorted(n for worker in workers for n in worker.result())
    assert sums == list(range(1, len(sums) + 1))
    assert clients[0].key_value_try_get("sum") == str(len(sums))
    assert len(clients[0].key_value_dir_get("step")) == len(sums)
    clients[1].key_value_set("last", "there")
    assert pending_get.result() == "there"


def test_a_waiting_barrier_outlasts_a_clean_restart(jobs, tmp_path):
    address, flags = lasting_address(), ("--state-dir", tmp_path, "--http", "127.0.0.1:0")
    server = jobs.serve(2, *flags, bind=address)
    a, b = jobs.connect(address, [0, 1])
    waiting = start(a.wait_at_barrier, "b", 5 * WAIT_MS)
    until(lambda: status(server)["barriers"])
    server.signal(signal.SIGTERM)
    server.finish()
    jobs.serve(2, *flags, bind=address)
    b.wait_at_barrier("b", WAIT_MS)
    waiting.result()


def test_a_torn_tail_is_recovered_and_damage_is_left_untouched(jobs, tmp_path):
    options, journal = {"state_dir": tmp_path, "recoverable": True}, tmp_path / "journal"
    with jobs.service(1, **options) as service:
        (client,) = jobs.connect(service.address, [0])
        client.key_value_set("first", "whole")
        client.key_value_set("second", "torn")
        whole = journal.read_bytes()
        with fails("FAILED_PRECONDITION", "another coordinator"):
            jobs.service(1, **options)
    client._node.close()

    for content, nodes, code, words in [
        (whole.replace(b"whole", b"wh0le"), 1, "DATA_LOSS", "damaged at byte"),
        (b"somebody's notes, and not a journal at all", 1, "DATA_LOSS", "does not start like"),
        (whole[:8] + b"\2" + whole[9:], 1, "FAILED_PRECONDITION", "format version 2"),
        (whole, 3, "FAILED_PRECONDITION", "1 nodes, not 3"),
    ]:
        journal.write_bytes(content)
        with fails(code, str(journal), words):
            jobs.service(nodes, **options)
        assert journal.read_bytes() == content and os.listdir(tmp_path) == ["journal"]

    journal.write_bytes(whole[:-3])
    (client,) = jobs.connect(jobs.service(1, **options).address, [0])
    assert client.key_value_try_get("first") == "whole"
    with fails("NOT_FOUND"):
        client.key_value_try_get("second")


def test_the_stored_size_follows_the_state_and_not_the_history(jobs, tmp_path):
    (client,) = jobs.connect(jobs.service(1, state_dir=tmp_path).address, [0])
    for step in range(100):
        client.key_value_set_bytes("same", bytes([step]) * 100_000, allow_overwrite=True)
        assert (tmp_path / "journal").stat().st_size < 1_400_000
    client.key_value_set_bytes("large", bytes(8_000_000))
    client.key_value_delete("large")
    assert (tmp_path / "journal").stat().st_size < 1_400_000


def test_a_write_that_cannot_be_stored_is_not_acknowledged(jobs, tmp_path):
    address = lasting_address()
    server = jobs.serve(1, "--state-dir", tmp_path, bind=address)
    (client,) = jobs.connect(address, [0])
    resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    writing = start(client.key_value_set_bytes, "large", bytes(100_000))
    server.finish(1)
    assert "cannot write to" in server.errors and not writing.done()
    jobs.serve(1, "--state-dir", tmp_path, bind=address)
    writing.result()
    assert len(client.key_value_try_get_bytes("large")) == 100_000
