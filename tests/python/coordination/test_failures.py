"""Workers and connections that die, freeze and come back."""

import queue
import signal

import pytest
from jobs import PATIENCE, WAIT_MS, fails, lasting_address, start, status, together, until

HTTP = "127.0.0.1:0"
IDLE = "print('joined'); sys.stdin.readline()"


def test_a_killed_worker_is_named_and_the_survivors_can_save(jobs):
    service, told = jobs.service(3, http=HTTP), queue.Queue()
    victim = jobs.worker(IDLE, service.address, 2)
    a, b = jobs.connect(service.address, [0, 1], missed_heartbeat_callback=lambda *x: told.put(x))
    waits = [
        start(a.wait_at_barrier, "step", WAIT_MS),
        start(b.blocking_key_value_get, "from node 2", WAIT_MS),
    ]
    until(lambda: (now := status(service))["barriers"] and now["awaited_keys"])
    victim.kill()
    for wait in waits:
        with fails("UNAVAILABLE", "node 2 is dead", "connection closed"):
            wait.result()
    for _ in "ab":
        error, is_reported = told.get(timeout=PATIENCE)
        assert (error.code, is_reported) == ("UNAVAILABLE", True) and "node 2" in str(error)
    with fails("UNAVAILABLE", "node 2 is dead"):
        b.wait_at_barrier("later", WAIT_MS)

    saved = start(b.blocking_key_value_get, "checkpoint", WAIT_MS)
    until(lambda: status(service)["awaited_keys"])
    a.key_value_set("checkpoint", "step 7")
    assert saved.result() == "step 7"
    together([a, b], lambda client: client.wait_at_barrier("saved", WAIT_MS, [0, 1]))
    assert together([a, b], lambda client: sorted(client.get_live_nodes([0, 1, 2]))) == [[0, 1]] * 2
    together([a, b], lambda client: client.shutdown())


def test_a_get_that_starts_after_a_death_still_learns_of_it(jobs):
    service = jobs.service(2, http=HTTP)
    a, b = jobs.connect(service.address, [0, 1])
    b._node.close()
    until(lambda: status(service)["nodes"][1]["state"] == "dead")
    with fails("UNAVAILABLE", "node 1 is dead"):
        a.blocking_key_value_get("from node 1", WAIT_MS)


def test_a_frozen_worker_is_found_by_heartbeats(jobs):
    service = jobs.service(2, heartbeat_interval=1, max_missing_heartbeats=4)
    source = """
        print("joined"); sys.stdin.readline()
        try:
            client.wait_at_barrier("thawed", 60_000)
        except ferrule.XlaRuntimeError as error:
            print(error)
    """
    victim = jobs.worker(source, service.address, 1)
    (client,) = jobs.connect(service.address, [0])
    victim.line()
    victim.signal(signal.SIGSTOP)
    with fails("UNAVAILABLE", "node 1 is dead", "no heartbeat for 4s"):
        client.wait_at_barrier("step", WAIT_MS)
    victim.signal(signal.SIGCONT)
    victim.tell()
    assert "node 1 is dead" in victim.finish()[0]


def test_a_forked_child_gets_an_error_and_does_not_hide_its_parents_death(jobs):
    service = jobs.service(2)
    source = """
        manager = ferrule.create_preemption_sync_manager()
        manager.initialize(client)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        if (child := os.fork()) == 0:
            time.sleep(600)
        os.kill(child, signal.SIGTERM)
        print(os.waitstatus_to_exitcode(os.wait()[1]), client.key_value_increment("n", 1))
        if os.fork() == 0:
            for call, argument in (client.key_value_delete, "k"), (manager.reached_sync_point, 0):
                try:
                    call(argument)
                except ferrule.XlaRuntimeError as error:
                    print(error)
        sys.stdin.readline()
    """
    victim = jobs.worker(source, service.address, 1)
    (client,) = jobs.connect(service.address, [0])
    assert victim.line() == "-15 1"
    assert "fork" in victim.line() and "fork" in victim.line()
    victim.signal(signal.SIGKILL)
    with fails("UNAVAILABLE", "node 1 is dead", "connection closed"):
        client.wait_at_barrier("step", WAIT_MS)


def test_nothing_takes_effect_twice_when_replies_are_lost(jobs):
    server = jobs.serve(2, "--reconnect-grace", PATIENCE, "--http", HTTP)
    relay = jobs.relay(server.address)
    a, b = clients = [jobs.client(relay.address, 0), jobs.client(server.address, 1)]
    together(clients, lambda client: client.connect())
    b.key_value_set("old/key", "first")

    relay.lose_replies()
    calls = [
        start(a.key_value_increment, "n", 5),
        start(a.key_value_set, "mine", "a"),
        start(a.key_value_delete, "old"),
        start(a.wait_at_barrier, "b", WAIT_MS),
        start(a.get_live_nodes, [0, 1]),
    ]
    assert b.blocking_key_value_get("n", WAIT_MS) == "5"
    assert b.blocking_key_value_get("mine", WAIT_MS) == "a"
    until(lambda: not b.key_value_dir_get("old"))
    b.key_value_set("old/key", "second")
    b.wait_at_barrier("b", WAIT_MS)
    alive = b.get_live_nodes([0, 1])
    next_use = start(b.wait_at_barrier, "b", WAIT_MS)
    until(lambda: status(server)["barriers"])
    relay.cut()

    assert [call.result() for call in calls] == [5, None, None, None, alive]
    assert (a.key_value_try_get("n"), a.key_value_try_get("old/key")) == ("5", "second")
    assert not next_use.done()
    a.wait_at_barrier("b", WAIT_MS)
    next_use.result()


def test_an_idle_client_reconnects_by_itself(jobs):
    server = jobs.serve(1, "--reconnect-grace", PATIENCE, "--http", HTTP)
    relay = jobs.relay(server.address)
    jobs.connect(relay.address, [0], heartbeat_interval=1000)
    relay.cut()
    until(lambda: relay.requests.count(b"PRI * HTTP/2.0") == 2)
    until(lambda: status(server)["nodes"][0]["detail"] == "running")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_coordinator_is_a_catchable_error(jobs, how):
    server, told = jobs.serve(1), queue.Queue()
    timeout = 4 if how == signal.SIGSTOP else 1000
    options = {"heartbeat_timeout": timeout, "missed_heartbeat_callback": lambda *x: told.put(x)}
    (client,) = jobs.connect(server.address, [0], **options)
    server.signal(how)
    with fails("UNAVAILABLE", f"the coordinator at {server.address}"):
        client.blocking_key_value_get("never", WAIT_MS)
    assert told.get(timeout=PATIENCE)[1] is False
    client.shutdown()


def test_a_replacement_rejoins_and_only_the_stale_process_is_refused(jobs):
    service = jobs.service(2, recoverable=True, http=HTTP)
    victim = jobs.worker(f"client.wait_at_barrier('step', {WAIT_MS}); {IDLE}", service.address, 1)
    (a,) = jobs.connect(service.address, [0])
    a.wait_at_barrier("step", WAIT_MS)
    a.key_value_set("kept", "yes")
    victim.kill()
    assert list(a.get_live_nodes([0, 1])) == [0]

    waiting = start(a.wait_at_barrier, "step", WAIT_MS)
    (second,) = jobs.connect(service.address, [1])
    second.wait_at_barrier("step", WAIT_MS)
    waiting.result()
    (third,) = jobs.connect(service.address, [1])
    with fails("ABORTED", "not node 1 any more"):
        second.key_value_set("stale", "write")
    assert third.key_value_try_get("kept") == "yes"
    together([a, third], lambda client: client.wait_at_barrier("step", WAIT_MS))
    assert status(service)["keys"] == 1


def test_a_job_that_is_not_recoverable_refuses_only_the_newcomer(jobs):
    service = jobs.service(2)
    clients = jobs.connect(service.address, [0, 1])
    with fails("ALREADY_EXISTS", "node 1 is already running"):
        jobs.connect(service.address, [1])
    together(clients, lambda client: client.wait_at_barrier("unharmed", WAIT_MS))


def test_a_worker_of_an_earlier_job_is_refused(jobs):
    address = lasting_address()
    earlier = jobs.serve(1, "--reconnect-grace", 10 * PATIENCE, bind=address)
    (stale,) = jobs.connect(address, [0])
    earlier.kill()
    service = jobs.service(1, address, http=HTTP)
    (current,) = jobs.connect(address, [0])
    with fails("ABORTED", "another job"):
        stale.key_value_set("stale", "write")
    current.wait_at_barrier("unharmed", WAIT_MS)
    assert status(service)["keys"] == 0


def test_timeouts_say_who_is_missing(jobs):
    with fails("DEADLINE_EXCEEDED", "node 1: never started", "node 2: never started"):
        jobs.connect(jobs.service(3, cluster_register_timeout=0.1).address, [0])

    service = jobs.service(4, recoverable=True, http=HTTP)
    a, b, c, _ = jobs.connect(service.address, range(4))
    b._node.close()
    start(c.wait_at_barrier, "other", WAIT_MS)
    until(lambda: (now := status(service))["barriers"] and now["nodes"][1]["state"] == "dead")
    missing = "node 1: dead", 'node 2: waiting at barrier "other"', "node 3: running"
    with fails("DEADLINE_EXCEEDED", *missing):
        a.wait_at_barrier("step", 50)

    a, _ = jobs.connect(jobs.service(2, shutdown_timeout=0.1).address, [0, 1])
    with fails("DEADLINE_EXCEEDED", "node 1: running"):
        a.shutdown()


def test_an_exception_in_a_with_block_reaches_the_peers(jobs):
    a, b = jobs.connect(jobs.service(2).address, [0, 1])
    with pytest.raises(ValueError, match="loss is NaN"), b:
        raise ValueError("loss is NaN")
    with fails("ABORTED", "node 1 failed: ValueError: loss is NaN"):
        a.wait_at_barrier("step", WAIT_MS)
