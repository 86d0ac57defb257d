"""Ctrl-C, SIGTERM and preemption."""

import itertools
import signal
import sys

import pytest
from jobs import WAIT_MS, fails, start, status, together, until

import ferrule

HTTP = "127.0.0.1:0"


def test_ctrl_c_ends_every_wait(jobs):
    service = jobs.service(2, http=HTTP)
    source = f"""
        import signal, ferrule
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = ferrule.get_distributed_runtime_client({service.address!r}, 0)
        def interrupted(call, *arguments):
            try:
                call(*arguments)
            except KeyboardInterrupt:
                print("interrupted")
            input()
        interrupted(client.connect)
        client.connect()
        interrupted(client.blocking_key_value_get, "never", 1e9)
        interrupted(client.wait_at_barrier, "alone", 1e9)
        interrupted(client.get_live_nodes, [0, 1])
        manager = ferrule.create_preemption_sync_manager()
        manager.initialize(client)
        client.key_value_set("RECEIVED_PREEMPTION_NOTICE", "2026-01-02T03:04:05Z")
        interrupted(lambda: any(manager.reached_sync_point(step) for step in range(10**12)))
        interrupted(client.shutdown)
    """
    worker = jobs.run(sys.executable, jobs.script(source))
    for doing in "to join", "never", "alone", "get_live_nodes", "PREEMPTION", "shut down":
        until(lambda doing=doing: doing in status(service)["nodes"][0]["detail"])
        worker.signal(signal.SIGINT)
        assert worker.line() == "interrupted"
        if doing == "to join":
            until(lambda: status(service)["nodes"][0]["state"] == "never_started")
            start(jobs.client(service.address, 1).connect)
        worker.tell()
    worker.finish()


@pytest.mark.parametrize("install", ["before", "after"])
def test_sigterm_stops_all_at_one_step_and_the_users_handler_runs(jobs, install):
    service = jobs.service(2)
    source = f"""
        handled = []
        manager = ferrule.create_preemption_sync_manager()
        steps = [
            lambda: signal.signal(signal.SIGTERM, lambda *_: handled.append(1)),
            lambda: manager.initialize(client),
        ]
        for step in steps[::{1 if install == "before" else -1}]:
            step()
        for step in range(10**9):
            if manager.reached_sync_point(step):
                break
            client.wait_at_barrier("step", {WAIT_MS})
            if step == 3:
                print("training")
        print(step, len(handled))
    """
    a, b = (jobs.worker(source, service.address, node) for node in (0, 1))
    assert a.line() == b.line() == "training"
    b.signal(signal.SIGTERM)
    (step_a, handled_a), (step_b, handled_b) = (w.finish()[0].split() for w in (a, b))
    assert step_a == step_b and (handled_a, handled_b) == ("0", "1")


def test_sigterm_has_its_old_meaning_after_shutdown(jobs):
    source = """
        manager = ferrule.create_preemption_sync_manager()
        manager.initialize(client)
        manager.shutdown()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(600)
    """
    jobs.worker(source, jobs.service(1).address, 0).finish(-signal.SIGTERM)


@pytest.fixture
def pair(jobs):
    service = jobs.service(2)
    clients = jobs.connect(service.address, [0, 1])
    managers = [ferrule.create_preemption_sync_manager() for _ in clients]
    for manager, client in zip(managers, clients, strict=True):
        manager.initialize(client)
    yield service, clients[0], managers
    for manager in managers:
        manager.shutdown()


def await_agreement(client):
    for node in 0, 1:
        client.blocking_key_value_get(f"PREEMPTION_CURRENT_COUNTER/{node}", WAIT_MS)


def test_ferrule_preempt_stops_one_step_after_the_furthest(jobs, pair):
    service, client, (slow, fast) = pair
    assert not slow.reached_sync_point(8) and not fast.reached_sync_point(16)
    assert "now has" in jobs.ferrule("preempt", service.address).finish()[0]
    await_agreement(client)
    assert [step for step in range(9, 30) if slow.reached_sync_point(step)] == [17]
    assert [step for step in range(17, 30) if fast.reached_sync_point(step)] == [17]
    assert "already had" in jobs.ferrule("preempt", service.address).finish()[0]


def test_a_notice_before_the_first_step_of_a_resumed_job_is_not_lost(pair):
    _, client, managers = pair
    client.key_value_set("RECEIVED_PREEMPTION_NOTICE", "2026-01-02T03:04:05.123456789+00:00")
    await_agreement(client)
    assert together(managers, lambda manager: manager.reached_sync_point(500)) == [True, True]


def test_a_notice_that_is_no_time_is_an_error_once(pair):
    _, client, (manager, _) = pair
    client.key_value_set("RECEIVED_PREEMPTION_NOTICE", "soon")
    steps = itertools.count()
    with fails("INVALID_ARGUMENT", "soon"):
        until(lambda: manager.reached_sync_point(next(steps)))
    assert not manager.reached_sync_point(next(steps))
