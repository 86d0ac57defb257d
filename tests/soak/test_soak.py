"""Long runs, in which memory, threads and descriptors must level off. `make soak` runs them."""

import os
import random
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from jobs import lasting_address

HERE = Path(__file__).parent
# What the last quarter of a run may have beyond the second quarter.
SLACK = {"KiB": 4096, "threads": 1, "descriptors": 1, "mappings": 20}


class Watch:
    def __init__(self):
        self.samples = defaultdict(list)

    def sample(self, **processes):
        for name, process in processes.items():
            folder = Path(f"/proc/{process.popen.pid}")
            status = dict(
                line.split(":", 1) for line in (folder / "status").read_text().splitlines()
            )
            counts = {
                "KiB": sum(int(status[kind].split()[0]) for kind in ("RssAnon", "RssShmem")),
                "threads": int(status["Threads"]),
                "descriptors": len(os.listdir(folder / "fd")),
                "mappings": (folder / "maps").read_text().count("\n"),
            }
            for unit, count in counts.items():
                self.samples[name, unit].append(count)

    def growth(self):
        """What has not levelled off."""
        growing = []
        for (name, unit), counts in self.samples.items():
            quarter = len(counts) // 4
            early, late = median(counts[quarter : 2 * quarter]), median(counts[-quarter:])
            print(line := f"\n{name}: {early:.0f} then {late:.0f} {unit}", end="")
            growing += [line.strip()] * (late > early + SLACK[unit])
        return growing


def test_eight_threads_share_clients(jobs):
    watch, process = Watch(), jobs.run(sys.executable, HERE / "threads.py")
    for seed in range(100):
        process.tell(seed)
        assert process.line() == "done"
        watch.sample(process=process)
    process.popen.stdin.close()
    process.finish()
    assert watch.growth() == []


def test_a_job_under_random_kills(jobs, tmp_path):
    address, watch, chance = lasting_address(), Watch(), random.Random(0)

    def serve():
        return jobs.serve(3, "--recoverable", "--state-dir", tmp_path, bind=address)

    def start(node):
        place = {"FERRULE_COORDINATOR": address, "FERRULE_NUM_NODES": "3"}
        return jobs.run(
            sys.executable, HERE / "survivor.py", env=place | {"FERRULE_NODE_ID": str(node)}
        )

    coordinator, nodes = serve(), [start(node) for node in range(3)]
    for group in range(100):
        for node in nodes:
            node.tell(group)
        assert [node.line() for node in nodes] == ["working"] * 3
        # Node 0, and the coordinator after the first quarter, live on so that their growth shows.
        if group < 25 and chance.random() < 0.4:
            coordinator.kill()
            coordinator = serve()
        time.sleep(chance.random() / 10)
        watch.sample(survivor=nodes[0], coordinator=coordinator)
        victim = chance.choice([1, 2])
        nodes[victim].kill()
        for other in 0, 3 - victim:
            assert f"rank {victim}" in nodes[other].line()
        nodes[victim] = start(victim)
    assert watch.growth() == []


def test_a_million_calls(jobs, tmp_path):
    watch, script = Watch(), HERE / "caller.py"
    caller, callee = (jobs.run(sys.executable, script, rank, tmp_path / "meet") for rank in (0, 1))
    for _ in range(100):
        caller.tell(10_000)
        assert caller.line() == "done"
        watch.sample(caller=caller, callee=callee)
    caller.popen.stdin.close()
    assert caller.finish() == callee.finish() == []
    assert watch.growth() == []
