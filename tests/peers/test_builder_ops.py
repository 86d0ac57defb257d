"""Each op of the builder gives what XLA gives for the text that the builder prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")

SCRIPT = Path(__file__).parent / "builder_ops.py"
NEWEST = os.environ.get("FERRULE_TEST_PYTHON312")


@pytest.mark.parametrize("python", [sys.executable, NEWEST] if NEWEST else [sys.executable])
def test_every_op_agrees_with_xla(python):
    import ferrule

    # The wheel is for any Python from 3.11, but its folder also has this one's NumPy.
    command = [python, SCRIPT, Path(ferrule.__file__).parent]
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\d+ ops are tried", done.stdout)
