import asyncio
import gc
import math
import operator
import pickle
import sys
import threading
import time
import traceback

import numpy as np
import pytest
import remote
from jobs import fails, together, until
from remote import echo, new_key, run

from ferrule import rpc

pytestmark = pytest.mark.usefixtures("trio")

WAYS = {
    "rpc_sync": rpc.rpc_sync,
    "rpc_async": lambda *args, **kwargs: rpc.rpc_async(*args, **kwargs).wait(),
    "remote": lambda *args, **kwargs: rpc.remote(*args, **kwargs).to_here(),
}
each_way = pytest.mark.parametrize("call", WAYS.values(), ids=WAYS)


def test_nothing_imports_torch_or_jax():
    assert rpc.rpc_sync("a", run, ("{'torch', 'jax'} & set(sys.modules)",)) == set()


@each_way
def test_a_worker_is_named_in_three_ways_and_may_be_oneself(call):
    for rank, name in enumerate(["main", "a", "b"]):
        info = rpc.get_worker_info(name)
        assert info == rpc.WorkerInfo(name, rank) == rpc.get_worker_infos()[rank]
        assert [call(to, remote.name) for to in (name, rank, np.int64(rank), info)] == [name] * 4
        assert call(info, echo, (info,)) == info
    assert call("a", sorted, ([1, 3, 2],), {"reverse": True}) == [3, 2, 1]
    assert call("a", "-".join, args=["xy"]) == "x-y"


@each_way
def test_bad_calls_are_refused_at_once(call):
    with fails("NOT_FOUND", '"c"', "main, a, b"):
        call("c", echo, (1,))
    for rank in -1, 3:
        with fails("NOT_FOUND", f"rank {rank}"):
            call(rank, echo, (1,))
    with pytest.raises(ValueError, match=r"1\.5"):
        call(1.5, echo, (1,))
    with pytest.raises(TypeError, match="callable"):
        call("a", "echo")
    with pytest.raises(TypeError, match=r"args=\(x,\)"):
        call("a", echo, np.ones((1, 3)))
    for timeout in -2, math.nan:
        with fails("INVALID_ARGUMENT", "timeout"):
            call("a", echo, (1,), timeout=timeout)
    with pytest.raises(TypeError, match="lock"):
        call("a", echo, (threading.Lock(),))
    with pytest.raises(RuntimeError, match="future cannot be pickled"):
        call("a", echo, (rpc.Future(),))


def test_many_threads_call_at_once():
    def calls(thread):
        return [rpc.rpc_sync(at % 3, operator.add, (thread, at)) for at in range(200)]

    assert together(range(8), calls) == [list(range(it, it + 200)) for it in range(8)]


@pytest.mark.parametrize("how", ["rpc_sync", "remote", "callbacks"])
@pytest.mark.parametrize("names", [("a", "b", "main"), ("a",)])
def test_calls_nest_deeper_than_there_are_threads(how, names):
    assert remote.bounce(names, 60, how) == 60


def test_busy_threads_hold_up_only_other_calls():
    key, before = new_key(), rpc.rpc_sync("a", remote.count, ("num_owner_rrefs",))
    rref = rpc.remote("a", echo, (1,))
    rref.to_here()
    # The gate is opened by a callback, which needs a thread beyond the four that block.
    source = "rpc.rpc_async('main', wait_at, (key,)).then(lambda _: open_gate(key)) and None"
    rpc.rpc_sync("a", run, (source,), {"key": key})
    blocked = [rpc.rpc_async("a", remote.wait_at, (key, at)) for at in range(6)]
    with fails("DEADLINE_EXCEEDED"):
        rpc.rpc_sync("a", echo, (1,), timeout=0.3)
    assert rpc.rpc_sync("b", rpc.RRef.confirmed_by_owner, (rref,))
    remote.open_gate(key)
    assert [future.wait() for future in blocked] == list(range(6))
    del rref
    until(lambda: rpc.rpc_sync("a", remote.count, ("num_owner_rrefs",)) <= before)


@each_way
@pytest.mark.parametrize("to", ["a", "main"])
def test_an_exception_keeps_its_type_and_has_the_remote_traceback(call, to):
    with pytest.raises(remote.Refusal) as caught:
        call(to, remote.refuse)
    assert (str(caught.value), caught.value.status) == ("404: gone", 404)
    printed = "".join(traceback.format_exception(caught.value))
    assert f"name={to}" in printed and 'raise Refusal(404, reason="gone")' in printed
    with pytest.raises(FileNotFoundError) as caught:
        call(to, open, ("/no/such/file",))
    assert caught.value.filename == "/no/such/file"
    with pytest.raises(remote.Refusal, match="in refuse"):
        call(to, remote.forward, ("b", remote.refuse))


@each_way
def test_what_cannot_travel_back_is_still_an_error(call):
    with pytest.raises(ValueError, match="lock"):
        call("a", run, ("raise ValueError(threading.Lock())",))
    with pytest.raises(RuntimeError, match="Local: oh"):
        call("a", run, ("class Local(Exception): pass\nraise Local('oh')",))
    with pytest.raises(RuntimeError, match="SystemExit: 3"):
        call("a", sys.exit, (3,))
    with pytest.raises(TypeError, match="pickle"):
        call("a", run, ("threading.Lock()",))


@each_way
def test_a_function_that_the_callee_lacks_is_named(call, monkeypatch):
    only_here = type("OnlyHere", (), {"__module__": "remote"})
    monkeypatch.setattr(remote, "OnlyHere", only_here, raising=False)
    with pytest.raises(RuntimeError, match=r"OnlyHere.*must be able to import"):
        call("a", only_here)


def test_a_failure_that_nobody_waits_for_is_logged(caplog):
    seen, unseen = rpc.rpc_async("a", int, ("seen",)), rpc.rpc_async("a", int, ("unseen",))
    with pytest.raises(ValueError):
        seen.wait()
    until(unseen.done)
    del seen, unseen
    until(lambda: gc.collect() >= 0 and "'unseen'" in caplog.text)
    assert "'seen'" not in caplog.text and "name=a" in caplog.text


def test_timeouts():
    key = new_key()
    with fails("DEADLINE_EXCEEDED", '"a"', "50ms"):
        rpc.rpc_sync("a", remote.promise, (key,), timeout=0.05)
    rpc._set_rpc_timeout(0.05)
    try:
        assert rpc.get_rpc_timeout() == 0.05
        patient = [rpc.rpc_async("a", remote.promise, (key,), timeout=it) for it in (0, 100)]
        default = rpc.rpc_async("a", remote.promise, (key,), timeout=-1)
        rref = rpc.remote("a", remote.promise, (key,))
    finally:
        rpc._set_rpc_timeout(remote.PATIENCE)
    for wait in default.wait, rref._get_future().wait, rref.to_here:
        with fails("DEADLINE_EXCEEDED"):
            wait()
    assert not any(future.done() for future in patient)
    rpc.rpc_sync("a", run, ("promise(key).set_result(7)",), {"key": key})
    assert [future.wait() for future in patient] == [7, 7]


@each_way
def test_functions_that_answer_later(call):
    assert call("a", remote.add_there, ("b", 1, 2)) == 3
    assert call("a", remote.sum_from, ("b", range(10))) == 45
    with pytest.raises(remote.Refusal):
        call("a", remote.refuse_later)
    with pytest.raises(RuntimeError, match="must return a future"):
        call("a", remote.not_a_future)


def test_a_function_that_answers_later_takes_no_thread():
    key = new_key()
    futures = [rpc.rpc_async("b", remote.promise, (key,)) for _ in range(50)]
    until(lambda: rpc.rpc_sync("b", remote.count, ("agent.server_active_async_calls",)) == 50)
    rpc.rpc_sync("b", run, ("promise(key).set_exception(KeyError(5))",), {"key": key})
    for future in futures:
        with pytest.raises(KeyError):
            future.wait()


def test_futures_chain_and_can_be_awaited():
    first = last = rpc.Future()
    for _ in range(3000):
        last = last.then(lambda future: future.value() + 1)
    with pytest.raises(RuntimeError, match="not done"):
        last.value()
    first.set_result(0)
    assert last.done() and last.value() == 3000
    with pytest.raises(RuntimeError, match="only once"):
        first.set_result(0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        rpc.rpc_async("a", echo, (0,)).then(lambda future: 1 / future.wait()).wait()

    def call_again(future):
        return rpc.rpc_async("b", echo, (future.wait(),)).then(lambda it: it.wait() + 1).wait()

    assert rpc.rpc_async("a", echo, (1,)).then(call_again).wait() == 2
    assert asyncio.run(remote.sum_from("a", [1, 2])) == 3


def test_a_callback_that_exits_leaves_no_future_waiting():
    first = rpc.Future()
    exited, other = first.then(lambda _: sys.exit(3)), first.then(rpc.Future.value)
    with pytest.raises(SystemExit):
        first.set_result(1)
    assert other.value() == 1
    with pytest.raises(RuntimeError, match="SystemExit: 3"):
        exited.value()


def test_wait_all_and_sync():
    with rpc._wait_all():
        futures = [rpc.rpc_async("a", time.sleep, (0.05,)) for _ in range(3)]
    assert all(future.done() for future in futures)
    with pytest.raises(remote.Refusal), rpc._wait_all():
        rpc.rpc_async("a", remote.refuse)
    rpc.rpc_async("a", time.sleep, (0.05,))
    rpc._get_current_rpc_agent().sync()
    assert remote.count("agent.client_active_calls") == 0


def test_gathering():
    others = [rpc.rpc_async(name, rpc._all_gather, (name * 2,)) for name in "ab"]
    everything = {"a": "aa", "b": "bb", "main": 0}
    assert [rpc._all_gather(0), *(future.wait() for future in others)] == [everything] * 3
    waiting = rpc.rpc_async("b", rpc._barrier, (["b", "main"],))
    time.sleep(0.1)
    assert not waiting.done()
    rpc._barrier(["main", "b"])
    waiting.wait()


def test_a_pickler_of_ones_own():
    pickler, rref = rpc.internal._InternalRPCPickler(), rpc.RRef(5)
    pickler._dispatch_table[type(threading.Lock())] = lambda _: (str, ("a lock",))
    with rpc._use_rpc_pickler(pickler):
        lock, array, back = rpc.rpc_sync("a", echo, ([threading.Lock(), np.arange(3), rref],))
        assert rpc.rpc_sync("a", remote.add_there, ("b", 1, 2)) == 3
    assert (lock, array.tolist(), back.local_value()) == ("a lock", [0, 1, 2], 5)
    with pytest.raises((TypeError, pickle.PicklingError)):
        rpc.rpc_sync("a", echo, (threading.Lock(),))


def test_a_reducer_registered_with_the_default_pickler_applies_to_every_message():
    pickler, kind = rpc.internal._internal_rpc_pickler, type(threading.Lock())
    pickler._register_reducer(kind, lambda _: (str, ("a lock",)))
    try:
        assert rpc.rpc_sync("a", echo, (threading.Lock(),)) == "a lock"
        assert rpc.rpc_sync("main", run, ("threading.Lock()",)) == "a lock"
    finally:
        del pickler._dispatch_table[kind]


def test_metrics_are_counts():
    before = rpc.get_metrics()
    assert before["agent.thread_pool_size"] == "4"
    for _ in range(5):
        rpc.rpc_sync("a", echo, (bytes(1000),))
    with fails("DEADLINE_EXCEEDED"):
        rpc.rpc_sync("a", remote.promise, (new_key(),), timeout=0.01)
    change = {key: int(value) - int(before[key]) for key, value in rpc.get_metrics().items()}
    assert (change["agent.calls_sent"], change["agent.calls_timed_out"]) == (6, 1)
    assert 5000 < change["agent.bytes_received"] < change["agent.bytes_sent"] < 6000


def test_gil_waits_are_measured_when_asked_for():
    key = "agent.gil_average_wait_time_us"
    assert key not in rpc.get_metrics()
    interval = sys.getswitchinterval()
    rpc.enable_gil_profiling(True)
    sys.setswitchinterval(0.2)
    try:
        for _ in range(3):
            future = rpc.rpc_async("a", time.sleep, (0.02,))
            while not future.done():
                pass
        metrics = rpc.get_debug_info()
    finally:
        sys.setswitchinterval(interval)
        rpc.enable_gil_profiling(False)
    assert float(metrics[key]) * int(metrics["agent.gil_waits"]) > 200_000
