"""`ferrule demo`, as a user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "ferrule", "demo"]


def test_the_loss_falls_and_both_workers_stop_at_one_step():
    run = subprocess.run(COMMAND, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    rows = re.findall(r"^ *(\d+) +([\d.]+) +[\d.]+% ", run.stdout, re.M)
    assert float(rows[-1][1]) < float(rows[0][1])
    assert "Sending SIGTERM to worker 1 only" in run.stdout
    stops = re.findall(r"Worker (\d) stopped at step (\d+); .* to (\w+)", run.stdout)
    first, second = sorted(stops)
    assert (first[0], second[0]) == ("0", "1")
    assert first[1:] == second[1:]
    assert int(first[1]) > int(rows[-1][0])


@pytest.mark.parametrize("victim", ["supervisor", "worker"])
def test_an_interrupted_demo_leaves_no_process(victim):
    pipe = subprocess.PIPE
    with subprocess.Popen(COMMAND, stdout=pipe, stderr=pipe, text=True) as demo:
        workers = []
        for line in demo.stdout:
            workers += map(int, re.findall(r"\(process (\d+)\)", line))
            if len(workers) == 2:
                break
        if victim == "supervisor":
            demo.send_signal(signal.SIGINT)
        else:
            os.kill(workers[0], signal.SIGKILL)
        _, errors = demo.communicate(timeout=120)
    if victim == "supervisor":
        assert (demo.returncode, errors) == (130, "")
    else:
        assert demo.returncode == 1
        assert re.search(r"ferrule: worker \d exited with status", errors)
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
