"""With only their imports changed, the examples give the same results on torch's RPC."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[3] / "examples/rpc").glob("*.py"))
IMPORTS = {
    "import ferrule.rpc as": "import torch.distributed.rpc as",
    "import ferrule.rpc.autograd as": "import torch.distributed.autograd as",
    "from ferrule.rpc.optim import": "from torch.distributed.optim import",
}
# Importing torch is slow, so it is done once and each script runs in a fork.
DRIVER = """
import os, runpy, sys, torch, torch._dynamo
for script in sys.argv[1:]:
    if (child := os.fork()) == 0:
        os.dup2(os.open(script + ".out", os.O_WRONLY | os.O_CREAT), 1)
        runpy.run_path(script, run_name="__main__")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, script
"""


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for example in EXAMPLES:
        source = example.read_text()
        (folder / f"ferrule_{example.name}").write_text(source)
        for ours, theirs in IMPORTS.items():
            source = source.replace(ours, theirs)
        assert "ferrule" not in source
        (folder / f"torch_{example.name}").write_text(source)
    settings = {"FERRULE_TOKEN": "for this test", "OMP_NUM_THREADS": "1"}
    settings |= {"GLOO_SOCKET_IFNAME": "lo", "TP_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", DRIVER, *folder.glob("*.py")]
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stderr
    return {path.stem: path.read_text() for path in folder.glob("*.out")}


@pytest.mark.parametrize("name", [example.name for example in EXAMPLES])
def test_an_example_learns_just_as_it_does_on_torch(outputs, name):
    output = outputs[f"ferrule_{name}"]
    before, after = map(float, re.search(r"(\S+) -> (\S+)", output).groups())
    assert after < 0.7 * before
    assert output == outputs[f"torch_{name}"]
