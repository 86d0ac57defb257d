"""`initialize` under real launchers."""

import os
import sys

from jobs import lasting_address

WORKER = """
    import os, ferrule

    client = ferrule.distributed.initialize()
    client.key_value_set(f"here/{client.node_id}", "")
    client.wait_at_barrier("all", 180_000)
    found = len(client.key_value_dir_get("here"))
    host = client.address.split(":")[0]
    os.write(1, f"{client.node_id} of {client.num_nodes} found {found} at {host}\\n".encode())
"""
EXPECTED = [f"{node} of 3 found 3 at 127.0.0.1" for node in range(3)]


def test_torchrun(jobs):
    host, port = lasting_address().split(":")
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 3
    flags = "--master-addr", host, "--master-port", port
    assert sorted(jobs.run(*torchrun, *flags, jobs.script(WORKER)).finish()) == EXPECTED


def test_mpirun(jobs):
    flags = ["--oversubscribe", "--host", "localhost:3", "--mca", "oob_tcp_if_include", "lo"]
    flags += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    mpirun = jobs.run("mpirun", *flags, "-n", 3, sys.executable, jobs.script(WORKER))
    assert sorted(mpirun.finish()) == EXPECTED
