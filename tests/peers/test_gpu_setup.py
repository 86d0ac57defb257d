"""A rehearsal of the command for a real GPU, for the steps that no other test runs."""

import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, Path(__file__).parents[1] / "gpu" / "run.py"]


def test_the_command_for_a_real_gpu_runs_on_the_simulated_one():
    steps = ["info", "dlpack", "workloads"]
    done = subprocess.run([*COMMAND, "--simulated", *steps], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| tiny_add |" in done.stdout and "Simulated GPU" in done.stdout
