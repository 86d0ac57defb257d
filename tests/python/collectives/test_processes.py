"""Ranks as processes that die, pause, fork and live on other hosts."""

import os
import signal
import textwrap
import time

import numpy as np
import pytest

JOIN = """
import numpy as np
from ferrule.distributed import ProcessGroup
rank, size = client.node_id, {size}
{before}
group = ProcessGroup(client, rank, size, 60)
"""

LOOP = """
try:
    for turn in range(10**9):
        if turn == 3:
            print("running")
        group.allreduce(np.zeros(2_000_000, np.float32)).wait()
except ferrule.XlaRuntimeError as error:
    print(time.monotonic())
    print(error)
"""


def start(jobs, size, *sources, before="", address=None, hosts=((),)):
    address = address or jobs.service(size).address
    source = JOIN.format(size=size, before=before) + "".join(map(textwrap.dedent, sources))
    source += "\nos._exit(0)"
    return [jobs.worker(source, address, rank, hosts[rank % len(hosts)]) for rank in range(size)]


def test_a_killed_rank_is_named_at_once_and_the_rest_regroup(jobs, transport):
    regroup = """
        group = ProcessGroup(client, rank - (rank > 1), 3, 60, name="survivors")
        group.allreduce(total := np.array([rank])).wait()
        print(total[0])
    """
    before = set(os.listdir("/dev/shm"))
    ranks = start(jobs, 4, LOOP, regroup)
    assert [rank.line() for rank in ranks] == ["running"] * 4
    ranks.pop(1).kill()
    killed = time.monotonic()
    for rank in ranks:
        when, error, total = rank.finish()
        assert error.startswith("UNAVAILABLE: rank 1 is gone") and total == "5"
        assert float(when) - killed < 3
    assert not [name for name in set(os.listdir("/dev/shm")) - before if "ferrule" in name]


def test_a_death_is_noticed_despite_a_forked_child_and_a_late_rank(jobs):
    source = """
        if rank == 1 and os.fork() == 0:
            try:
                group.barrier()
            except ferrule.XlaRuntimeError as error:
                print(error)
            del group
            sys.stdin.read()
            os._exit(0)
        if rank == 2:
            sys.stdin.read()
        try:
            group.barrier().wait()
        except ferrule.XlaRuntimeError as error:
            print(error)
    """
    ranks = start(jobs, 3, source)
    assert "fork()" in ranks[1].line()
    ranks[1].signal(signal.SIGKILL)
    assert ranks[0].line().startswith("UNAVAILABLE: rank 1 is gone")


def test_a_paused_rank_is_named_by_the_deadline_and_the_group_is_rebuilt(jobs, transport):
    # The timeout is short only from the pause on, since a loaded machine may be slow before it.
    hurry = """
        import threading
        shorten = lambda group=group: (input(), group._group.set_timeout(2))
        threading.Thread(target=shorten, daemon=True).start()
    """
    rebuild = """
        group = ProcessGroup(client, rank, size, 60)
        group.allreduce(total := np.array([rank])).wait()
        print(total[0])
    """
    ranks = start(jobs, 3, hurry, LOOP, rebuild)
    assert [rank.line() for rank in ranks] == ["running"] * 3
    ranks[1].signal(signal.SIGSTOP)
    paused = time.monotonic()
    ranks[0].tell()
    for rank in ranks[0], ranks[2]:
        assert float(rank.line()) - paused < 10
        error = rank.line()
        assert (
            error.startswith("DEADLINE_EXCEEDED: allreduce(")
            and "rank 1" in error.split(" for ")[1]
        )
    ranks[1].signal(signal.SIGCONT)
    assert [rank.finish()[-1] for rank in ranks] == ["3"] * 3


def test_a_rank_that_only_waits_for_another_is_not_blamed(ranks):
    groups = ranks.connect(3)
    groups[0]._group.set_timeout(4)
    works = [groups[rank].recv(np.ones(1), rank + 1) for rank in (0, 1)]
    for work in works:
        with pytest.raises(
            RuntimeError, match=r"recv\(f64, tag 0\) on rank 0 waited 4s for rank 2$"
        ):
            work.wait()


def test_ctrl_c_interrupts_waits(jobs):
    source = """
        def interrupted(wait):
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        if rank == 0:
            interrupted(lambda: ProcessGroup(client, 0, 2, name="no dialer"))
            interrupted(lambda: ProcessGroup(client, 1, 2, name="no listener"))
            work = group.barrier()
            interrupted(work.wait)
            client.key_value_set("go", "")
            print(work.wait())
        else:
            client.blocking_key_value_get("go", 60_000)
            group.barrier().wait()
    """
    assert start(jobs, 2, source)[0].finish() == ["interrupted"] * 3 + ["True"]


def test_ranks_that_share_one_core_sleep_instead_of_spinning(jobs):
    source = """
        for _ in range(500):
            group.allreduce(total := np.array([rank])).wait()
        time.sleep(1.5 if rank == 0 else 0)
        start = time.process_time()
        group.barrier().wait()
        print(total[0], time.process_time() - start < 0.15)
    """
    pin = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    assert [rank.finish() for rank in start(jobs, 4, source, before=pin)] == [["6 True"]] * 4


def test_a_rank_that_gets_no_shared_memory_uses_tcp_and_says_so(jobs):
    source = """
        group.allreduce(total := np.array([rank])).wait()
        print(total[0], group.transports)
    """
    limit = "import resource; rank == 2 and resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    ranks = start(jobs, 3, source, before=limit)
    assert ranks[0].finish() == ["3 [None, 'shared memory', 'tcp']"]
    assert ranks[2].finish() == ["3 ['tcp', 'tcp', None]"] and "using TCP" in ranks[2].errors


def test_exit_with_work_in_flight_is_clean(jobs):
    source = """
        if rank == 0:
            group.recv(np.ones(5), 1), group.allreduce(np.ones(1 << 20))
            sys.exit()
        try:
            group.recv(np.ones(5), 0).wait()
        except ferrule.XlaRuntimeError as error:
            print(error)
        sys.exit()
    """
    leaver, other = start(jobs, 2, source)
    assert other.line().startswith("UNAVAILABLE: rank 0 has closed the group")
    assert (leaver.finish(), other.finish(), leaver.errors) == ([], [], "")


@pytest.mark.parametrize("is_alike", [False, True])
def test_a_group_spans_hosts_with_shared_memory_within_each(jobs, hosts, is_alike):
    port = jobs.serve(4, bind="0.0.0.0:0", within=hosts[0]).address.rpartition(":")[2]
    source = """
        data = np.random.default_rng(0).random((size, 1_500_000), np.float32)
        expected = (data[0] + data[2]) + (data[1] + data[3])
        group.allreduce(data[rank]).wait()
        print((data[rank] == expected).all(), group.transports)
        print(group.split(rank // 2).transports)
    """
    if is_alike:  # Like clones of one snapshot, hosts with no /proc have the same identity.
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
        hosts = [[*host, *hide] for host in hosts]
    ranks = start(jobs, 4, source, address=f"head:{port}", hosts=hosts)
    for rank, process in enumerate(ranks):
        expected = ["tcp" if (peer - rank) % 2 else "shared memory" for peer in range(4)]
        expected[rank] = None
        pair = expected[rank // 2 * 2 :][:2]
        assert process.finish() == [f"True {expected}", str(pair)]
