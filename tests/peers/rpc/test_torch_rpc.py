"""ferrule.rpc with torch and JAX, under real torchrun. Importing them is slow, so it is one job."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("rpc_job.py")
CASES = re.findall(r"^@case\ndef (\w+)", JOB.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rpc")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {
        "FERRULE_TOKEN": "for this test",
        "GLOO_SOCKET_IFNAME": "lo",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_PLATFORMS": "cpu",
        "OMP_NUM_THREADS": "1",
        "TMPDIR": str(folder),
    }
    done = subprocess.run(
        [*command, JOB, folder / "report.json"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_under_torchrun(report, name):
    assert not report[name], report[name]
