import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import simulator
from jobs import jobs as jobs

import ferrule

ONE_DEVICE = {"FERRULE_SIMULATOR_DEVICES": "1"}


@pytest.fixture(autouse=True)
def _gpu_environment(monkeypatch):
    for name, value in simulator.environment().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def make_client():
    def make(devices=(0,), *, allocator=None, **options):
        config = ferrule.GpuAllocatorConfig(**{"preallocate": False, **(allocator or {})})
        return ferrule.get_gpu_client(allocator_config=config, allowed_devices=devices, **options)

    return make


@pytest.fixture
def client(make_client):
    return make_client()


@pytest.fixture
def driver():
    driver = simulator.Driver()
    yield driver
    if not simulator.IS_REAL:
        driver.pause(False)


@pytest.fixture
def in_new_process(request):
    """Run a script with these variables, and return its output if it ends well."""
    # A test that also runs on a real machine can count on only one GPU.
    limits = {} if request.node.get_closest_marker("simulated") else ONE_DEVICE

    def run(script, **variables):
        imports = (
            "import ferrule, programs, simulator, numpy as np\nfrom jobs import fails, until\n"
        )
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        done = subprocess.run(
            [sys.executable, "-c", imports + textwrap.dedent(script)],
            env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(paths)} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
