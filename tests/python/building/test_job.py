"""Traces and pmap across processes."""

import collections
import contextlib
import json
import sys

import pytest
from jobs import LAUNCHER_VARIABLES, Jobs

from ferrule import profiler

WORKER = """
    import math, sys
    import numpy as np
    import ferrule
    from ferrule import distributed, ops, profiler, rpc

    job = distributed.initialize()
    rank, folder = job.node_id, sys.argv[1]
    group = distributed.ProcessGroup(job, rank, 2)
    client = ferrule.get_cpu_client(num_devices=2, distributed_client=job)
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/meeting")
    with profiler.trace(f"{folder}/worker{rank}.json"):
        total = ferrule.pmap(ops.CrossReplicaSum, client=client)(np.array([1, 2]) * 10**rank)
        assert np.asarray(total).tolist() == [33, 33]
        group.allreduce(np.ones(3, np.float32)).wait()
        rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
        if rank == 0:
            assert rpc.rpc_sync("worker1", math.hypot, (3, 4)) == 5
            assert rpc.rpc_async("worker1", int, ("11",), {"base": 2}).wait() == 3
            assert rpc.remote("worker1", list).to_here() == []
        rpc.shutdown()
    job.shutdown()
"""


@pytest.fixture
def events(tmp_path, monkeypatch):
    for name in LAUNCHER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as stack:
        jobs = Jobs(stack, tmp_path)
        command = sys.executable, "-m", "ferrule", "launch", "-n", 2, jobs.script(WORKER), tmp_path
        jobs.run(*command, env={"FERRULE_INTERFACE": "lo"}).finish()
    profiler.merge([tmp_path / f"worker{rank}.json" for rank in (0, 1)], tmp_path / "job.json")
    return json.loads((tmp_path / "job.json").read_text())["traceEvents"]


def test_traces_merge_and_calls_are_linked(events):
    def matching(**fields):
        return [event for event in events if fields.items() <= event.items()]

    names = {event["pid"]: event["args"]["name"] for event in matching(name="process_name")}
    assert names == {1: "worker0", 2: "worker1"}
    for pid in names:
        assert len(matching(pid=pid, name="all_reduce")) == 2
        begin, end = matching(pid=pid, name="allreduce(3 x f32, sum)")
        assert (begin["ph"], end["ph"], begin["id2"]) == ("b", "e", end["id2"])

    for kind, function in (("rpc_sync", "hypot"), ("rpc_async", "int"), ("remote", "list")):
        (call,) = matching(pid=1, ph="X", name=f"{kind} {function}", args={"to": "worker1"})
        (served,) = matching(pid=2, ph="X", name=f"serve {function}")
        (tail,) = matching(pid=1, ph="s", tid=call["tid"], ts=call["ts"])
        assert matching(pid=2, ph="f", tid=served["tid"], ts=served["ts"], id=tail["id"])
        assert call["ts"] < served["ts"]
        if kind == "rpc_sync":
            assert served["ts"] + served["dur"] < call["ts"] + call["dur"]
    assert matching(ph="e", name="rpc_async int")

    # A viewer drops a span that ends after the one around it on its thread.
    open_ends = collections.defaultdict(list)
    for span in sorted(matching(ph="X"), key=lambda span: (span["ts"], -span["dur"])):
        ends, end = open_ends[span["pid"], span["tid"]], span["ts"] + span["dur"]
        ends[:] = [it for it in ends if it > span["ts"]]
        assert all(end <= it for it in ends), span
        ends.append(end)
