"""Forming a group, losing workers, and leaving."""

import os
import signal
import socket
import time

import numpy as np
import pytest
import remote
from jobs import fails, lasting_address, start, until
from remote import Counter, echo, run

import ferrule
from ferrule import rpc

PAIR = """
    import sys, remote
    from ferrule import rpc
    rpc.init_rpc(sys.argv[1], rpc_backend_options=remote.options(sys.argv[2]))
    print(rpc.rpc_sync(1 - rpc.get_worker_info().id, remote.name))
    rpc.shutdown()
"""


def status(key):
    return rpc.rpc_sync("a", run, ("state.get(key)",), {"key": key})


@pytest.mark.parametrize("scheme", ["env", "tcp", "file"])
def test_each_rendezvous(group, scheme, tmp_path):
    # The port only names the job: a process group may have it.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, workers = taken.getsockname()[1], []
        for rank in 1, 0:
            query = f"?rank={rank}&world_size=2"
            url = {"tcp": f"tcp://localhost:{port}{query}", "file": f"file://{tmp_path}/a b{query}"}
            env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
            env |= {"RANK": str(rank), "WORLD_SIZE": "2"}
            arguments = f"w{rank}", url.get(scheme, "env://")
            workers.append(group.python(PAIR, *arguments, env=env if scheme == "env" else None))
        assert [worker.finish() for worker in workers] == [["w0"], ["w1"]]
    assert not list(tmp_path.glob("a b*"))


def test_under_ferrule_launch(group):
    source = PAIR.replace("sys.argv[1]", "'w' + remote.os.environ['FERRULE_NODE_ID']")
    launcher = group.ferrule("launch", "-n", 2, group.script(source), "", "env://")
    assert sorted(line.split()[-1] for line in launcher.finish()) == ["w0", "w1"]


def test_what_is_missing_or_wrong_is_named(group):
    def init(url, rank=0, size=2, name="main", **settings):
        rpc.init_rpc(name, None, rank, size, remote.options(url, **settings))

    for arguments, words in [
        (("env://",), "MASTER_ADDR"),
        (("env://", -1), "RANK"),
        (("tcp://127.0.0.1",), "port"),
        (("udp://x:1",), "must start with"),
        (("file://relative/path",), "ABSOLUTE"),
        ((group.init_method, 2), "no rank 2"),
    ]:
        with pytest.raises(ValueError, match=words):
            init(*arguments)
    with pytest.raises(RuntimeError, match="letters"):
        init(group.init_method, name="a b")
    with fails("UNAVAILABLE", "/no/such"):
        init("file:///no/such/file")
    with fails("DEADLINE_EXCEEDED", "rank 1, rank 2 did not join"):
        init(group.init_method, 0, 3, init_timeout=0.1)
    with fails("DEADLINE_EXCEEDED", "rank 0"):
        init(f"tcp://{lasting_address()}", 1, init_timeout=0.1)
    with pytest.raises(RuntimeError, match="init_rpc"):
        rpc.RRef(1)
    init(group.init_method, 0, 1)
    with pytest.raises(RuntimeError, match="already"):
        init(group.init_method, 0, 1)


@pytest.mark.parametrize(
    ("other", "words"),
    [(("main", 1, 2), "name is not"), (("a", 0, 2), "rank is not"), (("a", 1, 3), "world size")],
)
def test_workers_that_disagree_all_fail(group, other, words):
    worker = group.start(*other)
    with pytest.raises(ferrule.XlaRuntimeError, match=words):
        group.join(2)
    worker.finish(1)
    assert words in worker.errors


def test_a_dynamic_worker_cannot_join_a_static_group(group):
    group.form("a")
    late = group.start("late", 2)
    late.finish(1)
    assert "the world size is none" in late.errors
    assert rpc.rpc_sync("a", remote.name) == "a"


@pytest.mark.parametrize("scheme", ["tcp", "file"])
def test_a_peer_without_the_secret_is_refused_before_anything_is_unpickled(group, scheme):
    if scheme == "tcp":
        group.init_method = f"tcp://{lasting_address()}"
    group.join()
    for transport in "auto", "tcp":
        env = {"FERRULE_TOKEN": "a guess", "FERRULE_TRANSPORT": transport}
        stranger = group.start("stranger", 1, env=env)
        stranger.finish(1)
        assert "UNAUTHENTICATED" in stranger.errors and "FERRULE_TOKEN" in stranger.errors
    assert remote.count("agent.bytes_received") == 0 and len(rpc.get_worker_infos()) == 1
    assert group.start("friend", 1).line() == "joined"
    assert rpc.rpc_sync("friend", remote.name) == "friend"


@pytest.mark.parametrize("scheme", ["tcp", "file"])
def test_workers_join_and_leave_a_dynamic_group(group, scheme):
    if scheme == "tcp":
        group.init_method = f"tcp://{lasting_address()}"
    group.join()
    a, b = group.start("a", 1), group.start("b", 5)
    assert (a.line(), b.line()) == ("joined", "joined")
    assert rpc.rpc_sync("b", remote.forward, ("a", remote.name)) == "a"
    twin = group.start("a", 2)
    twin.finish(1)
    assert "name is not unique" in twin.errors

    old, slow = rpc.remote("a", echo, (1,)), rpc.rpc_async("a", time.sleep, (0.5,))
    a.tell()
    assert a.finish() == ["left"] and slow.wait() is None
    assert [info.name for info in rpc.get_worker_infos()] == ["main", "b"]
    with fails("UNAVAILABLE", '"a"', "left"):
        rpc.rpc_sync("a", remote.name)

    b.kill()
    until(lambda: len(rpc.get_worker_infos()) == 1)
    assert (group.start("a", 1).line(), group.start("b", 5).line()) == ("joined", "joined")
    assert rpc.rpc_sync(5, remote.forward, ("a", remote.name)) == "a"
    with fails("UNAVAILABLE", '"a"'):
        old.to_here()
    rpc.shutdown()


def test_a_worker_that_joins_again_meets_the_others_at_a_barrier(group):
    group.join()
    for _ in range(2):
        worker = group.start("a", 1)
        assert worker.line() == "joined"
        theirs = rpc.rpc_async("a", rpc._all_gather, (1,))
        assert rpc._all_gather(0, timeout=remote.PATIENCE) == theirs.wait() == {"a": 1, "main": 0}
        worker.tell()
        assert worker.finish() == ["left"]


def test_a_context_ends_behind_a_worker_that_has_died(group):
    a, _ = group.form("a", "b")
    with rpc.autograd.context():
        assert rpc.rpc_sync("a", remote.forward, ("b", remote.count, "num_autograd_contexts")) == 1
        a.kill()
        with fails("UNAVAILABLE"):
            rpc.rpc_sync("a", remote.name)
    until(lambda: rpc.rpc_sync("b", remote.count, ("num_autograd_contexts",)) == 0)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_death_is_named_and_frees_its_holds_and_others_go_on(group, transport, monkeypatch):
    monkeypatch.setenv("FERRULE_TRANSPORT", transport)
    a, b = group.form("a", "b")
    rpc.rpc_sync("b", remote.keep, ("x", rpc.remote("a", Counter, ("only b",))))
    shared = rpc.rpc_sync("b", rpc.remote, ("a", Counter, ("shared",)))
    rpc.rpc_sync("b", remote.keep, ("y", shared))
    owned, array = rpc.remote("b", echo, (1,)), rpc.rpc_sync("b", np.ones, (1 << 16,))
    waiting = [
        rpc.rpc_async("b", remote.wait_at, ("never",), timeout=0),
        rpc.rpc_async("a", rpc._barrier, (["a", "b"],)),
    ]
    until(lambda: status("only b") == "alive")
    b.kill()
    late = rpc.rpc_async("b", echo, (1,))
    for wait in *(it.wait for it in (*waiting, late)), owned.to_here, owned.rpc_sync().bit_length:
        with fails("UNAVAILABLE", '"b"', "died"):
            wait()
    with fails("UNAVAILABLE", '"b"'):
        rpc.rpc_sync("a", remote.fetch, (owned,))
    with fails("UNAVAILABLE", '"b"'):
        rpc.remote("b", echo, (1,)).to_here()
    until(lambda: status("only b") == "freed")
    assert shared.rpc_sync().add() == 1 and array.min() == 1
    del shared
    until(lambda: status("shared") == "freed")
    rpc.shutdown()
    assert a.finish() == ["left"] and 'worker "b" (rank 2) has died' in a.errors


def test_a_reference_outlives_the_worker_that_was_forwarding_it(group):
    a, b = group.form("a", "b")
    source = "state['held'] = rpc.remote('a', Counter, ('x',)); state['held']._get_future().wait()"
    rpc.rpc_sync("b", run, (source,))
    # The owner can hear of the new holder only together with the death of the old.
    a.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, a.popen.pid, os.WSTOPPED)
    rref = rpc.rpc_sync("b", run, ("state['held']",))
    assert not rref.confirmed_by_owner()
    b.kill()
    a.signal(signal.SIGCONT)
    assert rref.rpc_sync().add() == 1
    del rref
    until(lambda: status("x") == "freed")


def test_a_server_in_shutdown_serves_the_living_and_returns_when_they_die(group):
    group.start("server", 0, 2)
    source = f"""
        import time, remote
        from ferrule import rpc
        rpc.init_rpc("client", None, 1, 2, remote.options({group.init_method!r}))
        rpc.rpc_sync("server", rpc._set_rpc_timeout, (0.1,))
        time.sleep(1)
        rpc.rpc_async("server", remote.promise, ("never kept",))
        rpc.rpc_async("server", remote.wait_at, ("never opened",))
        print(rpc.rpc_sync("server", remote.name)); input()
    """
    client, server = group.python(source), group.workers["server"]
    assert client.line() == "server" and server.popen.poll() is None
    client.kill()
    server.popen.wait(60)
    assert server.finish() == ["joined", "left"]


def test_shutdown_waits_for_calls_that_nobody_waits_for(group):
    a, b = group.form("a", "b")
    rpc.rpc_async("a", remote.relay, (["b", "main", "a"] * 4, 0.03))
    rpc.shutdown()
    assert (a.finish(), b.finish()) == (["the chain ended", "left"], ["left"])


def test_shutdown_gives_up_after_its_timeout_and_names_who_is_late(group):
    (a,) = group.form("a")
    rpc.rpc_sync("a", echo, (1,))
    a.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, a.popen.pid, os.WSTOPPED)
    with fails("DEADLINE_EXCEEDED", '"a"'):
        rpc.shutdown(timeout=0.3)
    a.signal(signal.SIGCONT)
    assert a.finish() == ["left"] and not rpc._is_current_rpc_agent_set()


def test_leaked_references_can_be_reported(group):
    group.form("a")
    rpc.rpc_sync("a", echo, (rpc.RRef("returned"),))
    rpc.rpc_sync("a", remote.keep, ("leak", [rpc.RRef({}), rpc.RRef({})]))
    theirs = rpc.remote("a", echo, (1,))
    with fails("FAILED_PRECONDITION", "2 values", "2 x dict, held by a"):
        rpc.shutdown(report_leaks=True)
    with fails("FAILED_PRECONDITION", "shut down"):
        theirs.to_here()
    group.join(1)
    with fails("FAILED_PRECONDITION", "before shutdown"):
        rpc.rpc_sync(0, echo, (theirs,))
    rpc.shutdown(report_leaks=True)


def test_an_abrupt_shutdown_fails_the_calls_in_flight(group):
    (a,) = group.form("a")
    future = rpc.rpc_async("a", remote.promise, ("never",))
    blocked = start(rpc.rpc_sync, "a", remote.promise, ("never",))
    own = rpc.remote("main", remote.promise, (remote.new_key(),))
    until(lambda: remote.count("agent.client_active_calls") == 3)
    rpc.shutdown(graceful=False)
    for wait in future.wait, blocked.result, own.local_value:
        with fails("CANCELLED", "shut down"):
            wait()
    assert a.finish() == ["left"] and not a.errors


def test_exit_with_calls_in_flight_is_clean(group):
    source = f"""
        import numpy, remote
        from ferrule import rpc
        rpc.init_rpc("brief", None, 1, None, remote.options({group.init_method!r}))
        rpc.rpc_async("brief", remote.run, ("while True: pass",))
        rpc.rpc_async("brief", remote.run, ("asyncio.sleep(1000)",))
        kept = [rpc.remote("main", remote.echo, (rpc.RRef(at),)) for at in range(100)]
        kept += [rpc.rpc_async("main", remote.echo, (numpy.ones(1 << 16),)) for _ in range(100)]
    """
    group.join()
    worker = group.python(source)
    assert worker.finish() == [] and "Traceback" not in worker.errors
    until(lambda: remote.count("num_owner_rrefs") == remote.count("num_user_rrefs") == 0)


@pytest.mark.parametrize("scheme", ["tcp", "file"])
def test_init_and_shutdown_20_times_leaks_nothing(group, scheme):
    source = """
        import sys, time, numpy, remote
        from ferrule import rpc
        rank, kept = int(sys.argv[1]), []
        before = remote.resources()
        for _ in range(20):
            rpc.init_rpc(f"w{rank}", None, rank, 2, remote.options(sys.argv[2]))
            kept.append(rpc.remote(1 - rank, remote.sum_from, (rank, [numpy.ones(1 << 16)])))
            assert kept[-1].to_here().min() == 1
            rpc._get_current_rpc_agent().join()
            rpc.shutdown()
        deadline = time.monotonic() + 30
        while remote.resources() != before and time.monotonic() < deadline:
            time.sleep(0.01)
        print(remote.resources() == before, remote.shared_mappings())
    """
    url = f"tcp://{lasting_address()}" if scheme == "tcp" else group.init_method
    workers = [group.python(source, rank, url) for rank in range(2)]
    assert [(worker.finish(), worker.errors) for worker in workers] == [(["True 0"], "")] * 2


def test_ctrl_c_interrupts_every_wait(group):
    source = f"""
        import remote
        from ferrule import rpc
        def interrupted(wait):
            try:
                print("waiting"); wait()
            except KeyboardInterrupt:
                print("interrupted")
        options = remote.options({group.init_method!r})
        interrupted(lambda: rpc.init_rpc("w", None, 1, 2, options))
        rpc.init_rpc("w", None, 1, 2, options)
        future = rpc.rpc_async("main", remote.promise, ("kept late",))
        interrupted(lambda: rpc.rpc_sync("main", remote.promise, ("kept late",)))
        interrupted(future.wait)
        interrupted(rpc.Future().wait)
        rpc.rpc_sync("main", remote.run, ("state.pop('kept late').set_result(5)",))
        print(future.then(lambda it: it.value()).wait())
        interrupted(rpc.shutdown)
    """
    worker = group.python(source)

    def interrupt():
        assert worker.line() == "waiting"
        time.sleep(0.3)
        worker.signal(signal.SIGINT)
        assert worker.line() == "interrupted"

    interrupt()
    group.join(2)
    interrupt(), interrupt(), interrupt()
    assert worker.line() == "5"
    interrupt()
    worker.finish()
