"""Making groups, the life of a `Work`, and calls that are wrong."""

import gc
import os
import threading
import time
import weakref
from datetime import timedelta

import numpy as np
import pytest
from jobs import until

import ferrule
from ferrule import XlaRuntimeError


def failure(work):
    with pytest.raises(XlaRuntimeError) as raised:
        work.wait()
    assert work.is_completed() and not work.is_success()
    assert str(work.exception()) == str(raised.value)
    return raised.value


def ones(count, dtype="float32"):
    return np.ones(count, dtype)


@pytest.mark.parametrize("count", [1, 1 << 20])
def test_work_completes_without_being_waited_for(ranks, transport, count):
    groups, arrays = ranks.connect(2), [ones(count), ones(count)]
    time.sleep(0.1)
    first = groups[0].allreduce(arrays[0])
    assert not first.is_completed() and not first.is_success() and first.exception() is None
    second = groups[1].allreduce(arrays[1])
    until(lambda: first.is_completed() and second.is_completed())
    assert first.is_success() and (arrays[0] == 2).all() and (arrays[1] == 2).all()


def test_work_keeps_its_arrays_and_its_group_until_it_is_done(ranks):
    def join(rank):
        return ferrule.distributed.ProcessGroup(ranks.store, rank, 2, 60)

    (dropped, kept), array, other = ranks.each(range(2), join), ones(1 << 20), ones(1 << 20)
    work, alive = dropped.allreduce(array), weakref.ref(array)
    del dropped, array
    assert alive() is not None
    assert kept.allreduce(other).wait() and work.wait() and (other == 2).all()
    assert alive() is None
    assert "rank 0 has closed the group" in str(failure(kept.barrier()))


def test_a_wait_that_times_out_leaves_the_work_running(ranks):
    groups = ranks.connect(3)
    works = [group.barrier() for group in groups[:2]]
    for timeout in 0, timedelta(milliseconds=1):
        with pytest.raises(XlaRuntimeError, match="DEADLINE_EXCEEDED"):
            works[0].wait(timeout)
    for _ in range(300):
        with pytest.raises(XlaRuntimeError) as raised:
            works[0].wait(0.2)
        if str(raised.value).endswith("waiting for rank 2"):
            break
    raised.match("waiting for rank 2$")
    assert groups[2].barrier().wait() and all(work.wait() for work in works)


def test_threads_share_a_group(ranks, transport):
    groups = ranks.connect(2)

    def chat(task):
        tag, rank = divmod(task, 2)
        group, ball = groups[rank], np.zeros(1 if tag % 2 else 20_000, np.int32)
        for turn in range(100):
            if tag == 0:
                ball += 1
                group.broadcast(ball, turn % 2).wait()
            elif turn % 2 == rank:
                ball += 1
                group.send(ball, 1 - rank, tag).wait()
            else:
                group.recv(ball, 1 - rank, tag).wait()
        return set(ball)

    assert ranks.each(range(6), chat) == [{100}] * 6


def test_messages_from_any_source_keep_each_senders_order(ranks, transport):
    groups = ranks.connect(3)
    for count in 1, 50_000:
        sends = [
            g.send(np.full(count, 10 * g.rank + n), 0, -5) for n in range(3) for g in groups[1:]
        ]
        got = {1: [], 2: []}
        for _ in sends:
            work = groups[0].recv_anysource(array := np.zeros(count, int), -5)
            work.wait()
            got[work.source_rank()].append(array[-1])
        assert got == {1: [10, 11, 12], 2: [20, 21, 22]} and all(send.wait() for send in sends)
    groups[1].close()
    work = groups[0].recv_anysource(ones(1))
    with pytest.raises(XlaRuntimeError, match="DEADLINE_EXCEEDED"):
        work.wait(0.05)
    groups[2].send(ones(1), 0).wait()
    groups[2].close()
    assert work.wait() and work.source_rank() == 2
    assert failure(groups[0].recv_anysource(ones(1))).code == "UNAVAILABLE"


@pytest.mark.parametrize("size", [1, 2])
def test_a_rank_may_send_to_itself(ranks, size):
    group = ranks.connect(size)[-1]
    own, counts = group.rank, [50_000, 1, 70_000, 2]
    sent = [np.arange(2 * count)[::2] + count for count in counts]

    def send():
        return [group.send(array, own, 3) for array in sent]

    def receive():
        first = group.recv_anysource(got[0], 3)
        return [first] + [group.recv(array, own, 3) for array in got[1:]]

    for is_send_first in True, False:
        got = [np.zeros(count, int) for count in counts]
        sends, receives = (send(), receive()) if is_send_first else (receive(), send())[::-1]
        assert all(work.wait() for work in sends + receives)
        assert all(map(np.array_equal, got, sent))
        assert {work.source_rank() for work in receives} == {own}

    assert group.send(ones(1), own).wait()
    unmatched = group.send(ones(50_000), own, 1)
    for work in group.send(ones(50_000), own, 2), group.recv(ones(3), own, 2), unmatched:
        assert f"send(50000 x f32, tag 2), but rank {own} called recv(3 x" in str(failure(work))


def test_a_message_to_oneself_has_a_deadline(ranks):
    for call in (lambda it: it.send(ones(50_000), 0)), (lambda it: it.recv_anysource(ones(1))):
        group = ranks.join(0, 1)
        group._group.set_timeout(0.05)
        assert str(failure(call(group))).endswith("on rank 0 waited 50ms for rank 0")


def test_split(ranks, transport):
    def body(group):
        part = group.split(None if group.rank == 4 else group.rank % 2 - 1, key=-group.rank)
        if part is None:
            return None
        with part:
            members = np.empty(part.size, int)
            part.allgather_into(members, np.array([group.rank])).wait()
            assert members[part.rank] == group.rank and transport in part.transports
            return list(members)

    assert ranks.each(ranks.connect(5), body) == [[2, 0], [3, 1], [2, 0], [3, 1], None]


DISAGREEMENTS = {
    "operation": (
        lambda g, odd, x: g.broadcast(x) if odd else g.allreduce(x),
        ["called allreduce(8 x f32, sum)", "rank 2 called broadcast(8 x f32, root 0)"],
    ),
    "reduction": (
        lambda g, odd, x: g.allreduce(x, "max" if odd else "sum"),
        ["allreduce(8 x f32, sum)", "rank 2 called allreduce(8 x f32, max)"],
    ),
    "length": (
        lambda g, odd, x: g.allreduce(ones(1 << 20) if odd else x),
        ["allreduce(8 x f32, sum)", "rank 2 called allreduce(1048576 x f32, sum)"],
    ),
    "type": (
        lambda g, odd, x: g.allreduce(x.view(np.int32) if odd else x),
        ["8 x f32", "rank 2 called allreduce(8 x i32, sum)"],
    ),
    "root": (
        lambda g, odd, x: g.broadcast(x, 2 if odd else 0),
        ["root 0)", "rank 2 called broadcast(8 x f32, root 2)"],
    ),
    "coalesced lengths": (
        lambda g, odd, x: g.allreduce_coalesced(np.split(x, [3 if odd else 4])),
        ["rank 2 called allreduce_coalesced(8 x f32, sum) on arrays of other lengths"],
    ),
    "one pair's splits": (
        lambda g, odd, x: g.alltoall(x[:6], ones(6 + odd), [2, 2, 2], [2, 2 + odd, 2]),
        ["rank 2 called alltoall(f32) with 3 elements for rank 1", "room for 2 from rank 2"],
    ),
}


@pytest.mark.parametrize("kind", DISAGREEMENTS)
def test_ranks_that_disagree_all_see_both_calls(ranks, transport, kind):
    call, phrases = DISAGREEMENTS[kind]
    groups, arrays = ranks.connect(3), np.arange(24, dtype="float32").reshape(3, 8)
    for work in [call(group, group.rank == 2, arrays[group.rank]) for group in groups]:
        error = failure(work)
        assert error.code == "INVALID_ARGUMENT"
        assert all(phrase in str(error) for phrase in phrases), error
    assert list(arrays.flat) == list(range(24))
    assert all(failure(group.barrier()).code == "INVALID_ARGUMENT" for group in groups)


def test_a_message_must_fit_its_receive(ranks):
    sender, receiver = ranks.connect(2)
    for work in sender.send(ones(50_000), 1, 7), receiver.recv(ones(3, "int8"), 0, 7):
        text = "rank 0 called send(50000 x f32, tag 7), but rank 1 called recv(3 x i8, tag 7)"
        assert text in str(failure(work))


def test_wrong_arguments_raise_at_once_and_leave_the_group_working(ranks):
    group, other = ranks.connect(2)
    x, frozen = ones(4), np.broadcast_to(ones(1), 4)
    buffer = ferrule.get_interpreter_client().buffer_from_pyval(x)
    for call, text in [
        (lambda: group.allreduce(x, "mean"), "no reduction"),
        (lambda: group.allreduce(x, "xor"), "not defined for f32"),
        (lambda: group.allreduce(ones(1, "complex64"), "max"), "not defined for complex"),
        (lambda: group.allreduce(ones(1, bool), "average"), "not defined for i1"),
        (lambda: group.allreduce(frozen), "read-only"),
        (lambda: group.allreduce(buffer), "read-only"),
        (lambda: group.allreduce(ones(1, ">f4")), "byte order"),
        (lambda: group.allreduce(ones(1, object)), "dtype object"),
        (lambda: group.allreduce_coalesced([]), "no arrays"),
        (lambda: group.allreduce_coalesced([x, ones(1, int)]), "one element type"),
        (lambda: group.broadcast(x, 2), "root is rank 2"),
        (lambda: group.broadcast(x, -1), "no rank -1"),
        (lambda: group.allgather([x], x), "needs 2 arrays"),
        (lambda: group.allgather_into(ones(7), x), "equal parts"),
        (lambda: group.allgather_into(ones(6), x), "4 elements in the input, but 3"),
        (lambda: group.gather(None, x, 0), "must give the outputs"),
        (lambda: group.scatter(x, [x, x], 1), "must give the inputs"),
        (lambda: group.alltoall(x, ones(4), [1, 2], [2, 2]), "do not add up"),
        (lambda: group.alltoall(x, ones(4), [5, -1], [2, 2]), "negative"),
        (lambda: group.recv(x, 5), "rank 5"),
        (lambda: group.allreduce(np.broadcast_to(x, (1 << 58, 4))), "cannot allocate"),
    ]:
        with pytest.raises(XlaRuntimeError, match=text):
            call()
    with pytest.raises(TypeError, match="list"):
        group.allreduce([1.0])
    work, got = group.broadcast(buffer), np.zeros(4, "float32")
    assert other.broadcast(got).wait() and work.wait() and (got == 1).all()
    with pytest.raises(XlaRuntimeError, match="not a receive"):
        work.source_rank()


def test_abort_fails_every_rank_and_a_new_group_works(ranks, transport):
    groups = ranks.connect(3)
    works = [groups[0].allreduce(ones(1 << 20)), groups[1].recv(ones(1), 0)]
    groups[1].abort()
    assert works[1].is_completed()
    for work in [*works, groups[2].allreduce(ones(1 << 20))]:
        assert str(failure(work)) == "ABORTED: rank 1 aborted the group"
    assert all(ranks.each(ranks.connect(3), lambda group: group.barrier().wait()))


def test_short_sends_hear_of_an_abort(ranks):
    groups = ranks.connect(3)
    groups[1].abort()
    with pytest.raises(ferrule.XlaRuntimeError, match="rank 1 aborted the group"):
        for _ in range(200):
            groups[0].send(ones(1), 2).wait()
            time.sleep(0.05)


def test_groups_leave_no_thread_or_descriptor(ranks):
    def counts():
        gc.collect()
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    before = counts()
    for _ in range(10):
        for group in ranks.connect(3):
            group.close()
    del group
    ranks.close()
    until(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)))


def test_a_rank_that_never_joins_is_named_and_a_second_try_works(ranks):
    for rank in 0, 1:
        with pytest.raises(XlaRuntimeError, match=f"DEADLINE.*rank {1 - rank} did not join"):
            ranks.join(rank, 2, timeout=0.2)
    with pytest.raises(XlaRuntimeError, match="rank 1 did not join"):
        ranks.join(0, 2, timeout=0.1)
    late = threading.Timer(0.2, ranks.join, (0, 2))
    late.start()
    assert ranks.join(1, 2).size == 2
    late.join()


def test_a_rank_that_gives_up_while_the_group_is_being_made_is_named(ranks, transport):
    own, linked = threading.local(), threading.Event()

    def check(keys):
        # A rank looks for word of a failure only once it has reached the lower ranks.
        if own.rank == 1 and "/failed/" in keys[0]:
            linked.set()
        if own.rank == 0 and linked.is_set():
            raise OSError("the store broke")
        return all(key in ranks.store for key in keys)

    def body(rank):
        own.rank = rank
        with pytest.raises((OSError, XlaRuntimeError)) as raised:
            ranks.join(rank, 3)
        return str(raised.value)

    ranks.store.check = check
    first, second = ranks.each(range(2), body)
    assert first == "the store broke"
    assert second.startswith("UNAVAILABLE: rank 0 ended or gave up") and "rank 2" in second


def test_names_keep_groups_in_one_store_apart(ranks):
    def body(task):
        array = np.array([task])
        ranks.join(task % 2, 2, name=f"pair {task // 2}").allreduce(array).wait()
        return array[0]

    assert ranks.each(range(4), body) == [1, 1, 5, 5]


def test_ranks_with_different_secrets_are_told_how_to_share_one(ranks, transport):
    def body(rank):
        with pytest.raises(XlaRuntimeError, match=r"UNAUTHENTICATED: rank 1 .* FERRULE_TOKEN"):
            ranks.join(rank, 2, token=f"secret {rank}")

    ranks.each(range(2), body)
    assert not any(b"secret 0" in value or b"secret 1" in value for value in ranks.store.values())


def refusal(ranks, rank, size, **options):
    with pytest.raises(XlaRuntimeError) as raised:
        ranks.join(rank, size, **options)
    return str(raised.value)


@pytest.mark.parametrize("odd", [0, 1, 3])
def test_one_wrong_secret_is_told_to_every_rank_even_a_late_one(ranks, transport, odd):
    def body(rank):
        return refusal(ranks, rank, 5, token=f"secret {rank == odd}")

    for error in [*ranks.each(range(4), body), body(4)]:
        assert error.startswith("UNAUTHENTICATED") and "FERRULE_TOKEN" in error
    assert all(ranks.each(ranks.connect(5), lambda group: group.barrier().wait()))


def test_ranks_that_disagree_on_the_size_are_both_told(ranks, transport):
    errors = ranks.each(range(2), lambda rank: refusal(ranks, rank, 2 + rank))
    assert errors == ["INVALID_ARGUMENT: rank 1 is in a group of 3, but rank 0 in one of 2"] * 2


def test_the_users_secret_is_made_once_and_kept_private(ranks, home, monkeypatch):
    ranks.connect(4)
    path = home / ".ferrule/token"
    assert path.stat().st_mode & 0o777 == 0o600
    tokens = [None, path.read_text()]
    ranks.each(range(2), lambda rank: ranks.join(rank, 2, token=tokens[rank]))
    path.chmod(0o644)
    with pytest.raises(XlaRuntimeError, match="chmod 600"):
        ranks.join(0, 1)
    monkeypatch.setenv("FERRULE_TOKEN", "given")
    ranks.each(range(2), lambda rank: ranks.join(rank, 2, token=[None, "given"][rank]))


def test_wrong_settings_are_named(ranks, monkeypatch):
    for arguments, text in [((2, 2), "no rank 2"), ((0, 1, 0), "timeout"), ((0, 1, -1), "timeout")]:
        with pytest.raises(XlaRuntimeError, match=text):
            ranks.join(*arguments)
    with pytest.raises(TypeError, match="store"):
        ferrule.distributed.ProcessGroup("127.0.0.1:1", 0, 1)
    monkeypatch.setenv("FERRULE_INTERFACE", "nonesuch0")
    with pytest.raises(XlaRuntimeError, match=r"nonesuch0.*lo \(127.0.0.1\)"):
        ranks.join(0, 1)
    assert all(ranks.join(0, 1, interface=name).size == 1 for name in ("lo", "127.0.0.1"))
    monkeypatch.setenv("FERRULE_TRANSPORT", "pigeon")
    with pytest.raises(XlaRuntimeError, match="pigeon"):
        ranks.join(0, 1)
