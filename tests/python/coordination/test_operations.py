"""`ferrule status`, `ferrule launch`, `initialize` and the fault-tolerance example."""

import json
import signal
import sys
from pathlib import Path

import pytest
from jobs import WAIT_MS, fails, fetch, lasting_address, start, status, until

import ferrule

JOIN = (
    "import os, signal, subprocess, sys, time, ferrule\nclient = ferrule.distributed.initialize()\n"
)


def joined(jobs, source):
    return jobs.script(JOIN + "if True:\n" + source)


def test_status_says_who_waits_for_whom(jobs):
    server = jobs.serve(3, "--http", "127.0.0.1:0")
    a, b, _ = jobs.connect(server.address, range(3))
    start(a.wait_at_barrier, "epoch\x1b[2J", 5 * WAIT_MS)
    start(b.blocking_key_value_get, "weights", 5 * WAIT_MS)
    until(lambda: (now := status(server))["barriers"] and now["awaited_keys"])

    text = "\n".join(jobs.ferrule("status", server.address).finish())
    assert "3 nodes: 3 running" in text and "1 arrived, missing nodes 1-2" in text
    assert 'key "weights": 1 waiting' in text and "\x1b" not in text
    job = json.loads(jobs.ferrule("status", server.address, "--json").finish()[0])
    assert [(b["name"], b["missing"]) for b in job["barriers"]] == [("epoch\x1b[2J", [1, 2])]
    assert all(node["heartbeat_age_seconds"] >= 0 for node in job["nodes"])
    assert fetch(server.url + "healthz") == (200, "ok\n")
    assert fetch(server.url + "other")[0] == 404

    server.kill()
    lost = jobs.ferrule("status", server.address)
    lost.finish(1)
    assert server.address in lost.errors


def test_launch_prefixes_output_and_passes_arguments(jobs):
    source = """
        print(client.node_id, "of", client.num_nodes, sys.argv[1:])
        sys.stderr.write("no end of line")
    """
    launch = jobs.ferrule("launch", "-n", 2, joined(jobs, source), "-n", "a b", "--help")
    assert sorted(launch.finish()) == [f"[{n}] {n} of 2 ['-n', 'a b', '--help']" for n in (0, 1)]
    assert "[1] no end of line\n" in launch.errors


def test_launch_returns_the_first_failure_even_if_a_peer_exits_sooner(jobs):
    source = """
        if client.node_id == 2:
            client._node.leave()
            time.sleep(2)
            sys.exit(7)
        client.wait_at_barrier("step", 60_000)
    """
    launch = jobs.ferrule("launch", "-n", 3, "--grace", 60, joined(jobs, source))
    launch.finish(7)
    assert "node 2 has shut down" in launch.errors


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except OSError:
        return False


# `timeout` and `setsid` move the worker to a process group of its own.
@pytest.mark.parametrize("wrapper", [(), ("timeout", 600), ("setsid",)])
@pytest.mark.parametrize("victim", ["launcher", "worker"])
def test_launch_leaves_no_orphan(jobs, victim, wrapper):
    stubborn = "trap '' TERM; sleep 600 & echo $$ $!; wait"
    launch = jobs.ferrule("launch", "-n", 2, "--grace", 0.1, *wrapper, "sh", "-c", stubborn)
    pids = [int(pid) for _ in "ab" for pid in launch.line().split()[1:]]
    assert all(map(is_alive, pids))
    if victim == "launcher":
        launch.kill()
    else:
        jobs.run("sh", "-c", f"kill -s KILL {pids[0]}").finish()
        launch.finish(128 + signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))


def test_launch_does_not_wait_for_a_daemon_that_keeps_printing(jobs, tmp_path):
    # The daemon ends by SIGPIPE once the launcher has.
    daemon = 'touch "$0"; while echo tick; do sleep 0.1; done'
    script = 'setsid sh -c "$0" "$1" & until [ -e "$1" ]; do sleep 0.1; done; echo last'
    launch = jobs.ferrule("launch", "-n", 1, "sh", "-c", script, daemon, tmp_path / "started")
    assert "[0] last" in launch.finish()


@pytest.mark.parametrize("wrapper", [(), ("setsid",)])
def test_launch_forwards_signals_and_then_does_not_restart(jobs, wrapper):
    script = (
        "trap 'echo usr1' USR1; trap 'echo term; exit 5' TERM; echo up; while :; do sleep 0.1; done"
    )
    launch = jobs.ferrule("launch", "-n", 2, "--max-restarts", 3, *wrapper, "sh", "-c", script)
    for word, next_signal in ("up", signal.SIGUSR1), ("usr1", signal.SIGTERM):
        assert {launch.line(), launch.line()} == {f"[0] {word}", f"[1] {word}"}
        launch.signal(next_signal)
    assert sorted(launch.finish(5)) == ["[0] term", "[1] term"]


@pytest.mark.parametrize(("flags", "attempts"), [((), "11"), (("--recoverable",), "01")])
def test_launch_restarts(jobs, flags, attempts):
    source = """
        attempt = os.environ["FERRULE_RESTART_COUNT"]
        if (client.node_id, attempt) == (1, "0"):
            os.kill(os.getpid(), signal.SIGKILL)
        client.wait_at_barrier("step", 180_000)
        print(attempt)
    """
    launch = jobs.ferrule("launch", "-n", 2, "--max-restarts", 1, *flags, joined(jobs, source))
    assert sorted(launch.finish()) == [f"[{node}] {n}" for node, n in enumerate(attempts)]


def test_launch_gives_up(jobs):
    launch = jobs.ferrule("launch", "-n", 1, "--max-restarts", 2, "sh", "-c", "echo try; exit 3")
    assert launch.finish(3) == ["[0] try"] * 3
    missing = jobs.ferrule("launch", "-n", 1, "no-such-program")
    missing.finish(1)
    assert "no-such-program" in missing.errors


def under_slurm(jobs, source):
    shared = {"SLURM_NTASKS": "2", "SLURM_STEP_NODELIST": "one-host", "SLURM_JOB_ID": "1"}
    shared["FERRULE_PORT"] = lasting_address().split(":")[1]
    script = joined(jobs, source)
    return [jobs.run(sys.executable, script, env={**shared, "SLURM_PROCID": n}) for n in "01"]


@pytest.mark.parametrize("ending", ["pass", "client.shutdown()"])
def test_node_0_finishes_early_and_all_exit_0(jobs, ending):
    source = f"""
        if client.node_id == 1:
            try:
                client.wait_at_barrier("until node 0 has left", 180_000)
            except ferrule.XlaRuntimeError as error:
                print(error.code)
            time.sleep(1)
            print(client.key_value_increment("still served", 1))
        {ending}
    """
    first, second = under_slurm(jobs, source)
    assert second.finish() == ["FAILED_PRECONDITION", "1"]
    first.finish()


@pytest.mark.parametrize("raiser", [0, 1])
def test_a_node_that_raises_exits_at_once_and_its_peers_learn_why(jobs, raiser):
    source = f"""
        if client.node_id == {raiser}:
            client.blocking_key_value_get("ready", 180_000)
            raise ValueError("loss is NaN")
        try:
            client.key_value_set("ready", "")
            client.wait_at_barrier("step", 180_000)
        except ferrule.XlaRuntimeError as error:
            print(error)
        input()
    """
    nodes = under_slurm(jobs, source)
    nodes[raiser].finish(1)
    peer = nodes[1 - raiser]
    assert f"node {raiser} failed: ValueError: loss is NaN" in peer.line()
    peer.tell()
    peer.finish()


def test_initialize_says_what_it_lacks(jobs, monkeypatch):
    with fails("FAILED_PRECONDITION", "ferrule launch"):
        ferrule.distributed.initialize()
    monkeypatch.setenv("JOB_COMPLETION_INDEX", "0")
    monkeypatch.setenv("HOSTNAME", "train-0")
    with fails("FAILED_PRECONDITION", "several hosts", "FERRULE_TOKEN"):
        ferrule.distributed.initialize(num_nodes=2)


def test_the_example_ends_with_the_weights_of_an_undisturbed_run(jobs):
    example = Path(__file__).parents[3] / "examples/fault_tolerance/run.py"
    lines = jobs.run(sys.executable, example).finish()
    assert sum("killing" in line for line in lines) == 2
    assert lines[-1] == "the weights are the same, bit for bit"
