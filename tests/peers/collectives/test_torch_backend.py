"""The torch.distributed backend, under real torchrun. Importing torch is slow, so it is one job."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("torch_job.py")
CASES = re.findall(r"^@(?:case|like_gloo)\ndef (\w+)", JOB.read_text(), re.MULTILINE)
SIZE = 3


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={SIZE}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {
        "FERRULE_TOKEN": "for this test",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TMPDIR": str(folder),
    }
    done = subprocess.run(
        [*command, JOB, folder],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(SIZE)]


@pytest.mark.parametrize("name", CASES)
def test_under_torchrun(reports, name):
    problems = [report[name] for report in reports if report[name]]
    assert not problems, "\n".join(problems)
