"""As much of a real GPU's setup as can be tried without one."""

import os
import subprocess
import sys
from pathlib import Path

import simulator

COMMAND = [sys.executable, Path(__file__).parents[1] / "gpu" / "run.py"]


def test_the_command_for_a_real_gpu_runs_on_the_simulated_one():
    # Other tests cover its other steps.
    steps = ["info", "dlpack", "workloads"]
    done = subprocess.run([*COMMAND, "--simulated", *steps], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| tiny_add |" in done.stdout and "Simulated GPU" in done.stdout


def test_nvidias_wheels_are_found_and_have_every_function(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(simulator.folder() / "libcuda.so.1")
    environment = os.environ | {"FERRULE_CUDA_PATH": str(tmp_path)}
    command = [sys.executable, "-m", "ferrule", "info"]
    report = subprocess.check_output(command, env=environment, text=True)
    assert "missing" not in report
    for library in "cu13/lib/libnvrtc.so.13", "cu13/lib/libcublasLt.so.13", "nccl/lib/libnccl.so.2":
        assert f"/nvidia/{library}" in report
