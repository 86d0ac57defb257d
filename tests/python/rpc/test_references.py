import copy
import gc
import pickle
import random
import time

import pytest
import remote
from jobs import fails, until
from remote import Counter, echo, new_key, run

from ferrule import rpc

pytestmark = pytest.mark.usefixtures("trio")
NAMES = ["main", "a", "b"]


def status(owner, key):
    return rpc.rpc_sync(owner, run, ("state.get(key)",), {"key": key})


def await_no_references():
    gc.collect()
    for name in NAMES:
        for key in "num_owner_rrefs", "num_forks", "num_user_rrefs", "num_pending_users":
            until(lambda: rpc.rpc_sync(name, remote.count, (key,)) == 0)  # noqa: B023


def test_owners_and_users():
    value = [1]
    mine, theirs = rpc.RRef[list](value), rpc.remote("a", echo, (value,))
    assert mine.is_owner() and mine.confirmed_by_owner() and mine.owner() == rpc.get_worker_info()
    assert mine.local_value() is mine.to_here() is value
    assert not theirs.is_owner() and (theirs.owner_name(), theirs.owner().id) == ("a", 1)
    assert theirs.to_here() == value and theirs.confirmed_by_owner()
    with pytest.raises(RuntimeError, match="only on the owner"):
        theirs.local_value()
    assert rpc.rpc_sync("a", rpc.RRef.local_value, (theirs,)) == value
    assert rpc.rpc_sync("b", echo, (mine,)).local_value() is value
    assert rpc.rpc_sync("b", remote.fetch, (theirs,)) == value
    assert rpc.rpc_sync("b", rpc.RRef.confirmed_by_owner, (rpc.remote("a", echo, (1,)),))
    assert theirs._get_type() is mine._get_type(blocking=False).wait() is list
    assert theirs._get_future().wait() is None


@pytest.mark.parametrize("function", [pickle.dumps, copy.deepcopy])
def test_pickling_outside_a_call_is_an_error(function):
    for rref in rpc.RRef(1), rpc.remote("a", echo, (1,)):
        with pytest.raises(RuntimeError, match="only be sent in a call"):
            function([rref])


@pytest.mark.parametrize("owner", ["a", "main"])
def test_proxies(owner):
    rref = rpc.remote(owner, Counter, kwargs={"total": 10})
    assert rref.rpc_sync().add() == 11
    assert rref.rpc_async().add(amount=2).wait() == 13
    assert rref.remote().add(3).to_here() == 16
    assert rref.rpc_sync().add_there("b", 1) == rref.remote().add_there("b", 1).to_here() == 17
    assert rref.rpc_async().doubled().wait() == 32
    for proxy in rref.rpc_sync(), rref.remote():
        with pytest.raises(AttributeError, match="subtract"):
            proxy.subtract()


@pytest.mark.parametrize("owner", ["a", "main"])
def test_a_value_can_be_used_before_it_is_made(owner):
    key = new_key()
    rref = rpc.remote(owner, remote.wait_at, (key, "made"))
    early = [rpc.rpc_async("b", remote.fetch, (rref,)), rref.rpc_async().upper()]
    with fails("DEADLINE_EXCEEDED"):
        rref.to_here(timeout=0.05)
    rpc.rpc_sync(owner, remote.open_gate, (key,))
    assert [future.wait() for future in early] == ["made", "MADE"]


@pytest.mark.parametrize("owner", ["a", "main"])
def test_an_infinite_timeout_is_none(owner):
    assert rpc.remote(owner, time.sleep, (0.1,)).to_here(timeout=float("inf")) is None


@pytest.mark.parametrize("owner", ["a", "main"])
def test_a_value_goes_when_its_last_holder_drops_it(owner):
    key = new_key()
    rref = rpc.remote(owner, Counter, (key,))
    rref.rpc_sync().add()
    rpc.rpc_async("a", remote.forward, ("b", remote.keep, "held", rref))
    del rref
    until(lambda: rpc.rpc_sync("b", run, ("'held' in state",)))
    time.sleep(0.1)
    assert status(owner, key) == "alive"
    assert rpc.rpc_sync("b", run, ("state['held'].rpc_sync().add()",)) == 2
    rpc.rpc_sync("b", remote.forget, ("held",))
    until(lambda: status(owner, key) == "freed")


def test_a_value_that_refers_to_itself_is_collected():
    counter = Counter(key := new_key())
    counter.rref = rpc.RRef(counter)
    assert rpc.rpc_sync("a", run, ("it.rpc_sync().add()",), {"it": counter.rref}) == 1
    del counter
    until(lambda: gc.collect() >= 0 and remote.state[key] == "freed")


def test_references_in_messages_that_fail_are_released():
    key, rref = new_key(), rpc.remote("a", echo, (1,))
    with pytest.raises(TypeError):
        rpc.rpc_sync("b", echo, ([rref, (it for it in ())],))
    with pytest.raises(TypeError):
        rpc.rpc_sync("b", abs, (rref,))
    with fails("DEADLINE_EXCEEDED"):
        rpc.rpc_sync("b", remote.wait_at, (key, [rref, rpc.RRef(2)]), timeout=0.01)
    rpc.rpc_sync("b", remote.open_gate, (key,))
    del rref
    await_no_references()


def test_references_passed_around_at_random():
    choice, held = random.Random(0).choice, []
    for value in range(300):
        held.append((value, rpc.remote(choice(NAMES), echo, (value,))))
        value, rref = held.pop(choice(range(len(held))))
        future = rpc.rpc_async(choice(NAMES), remote.forward, (choice(NAMES), echo, rref))
        del rref
        held += [(value, future.wait())] * choice([0, 1, 1, 2])
    assert held and all(rref.to_here() == value for value, rref in held)
    del held, future
    await_no_references()


def test_100000_references_made_forwarded_and_dropped(trio):
    # One transport is enough for so many.
    for _ in range(100 if trio == "auto" else 2):
        theirs = rpc.rpc_sync("a", run, ("[rpc.RRef(at) for at in range(900)]",))
        made = [rpc.remote("a", echo, (at,)) for at in range(100)]
        assert rpc.rpc_sync("b", run, ("len(it), it[-1].to_here()",), {"it": theirs + made}) == (
            1000,
            99,
        )
    assert rpc.rpc_sync("a", remote.count, ("num_owner_rrefs",)) >= 1000
    del theirs, made
    await_no_references()
