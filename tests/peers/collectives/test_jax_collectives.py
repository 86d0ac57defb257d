"""Collectives that JAX lowers from `pmap` and `shard_map` give each device what XLA gives it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule

PYTHONS = [sys.executable, *filter(None, [os.environ.get("FERRULE_TEST_PYTHON312")])]


@pytest.fixture(scope="module", params=PYTHONS, ids=["jax", "newer jax"][: len(PYTHONS)])
def programs(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "programs.pickle"
    script = Path(__file__).with_name("jax_collectives.py")
    subprocess.run([request.param, script, path], check=True, timeout=400)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("make", [ferrule.get_cpu_client, ferrule.get_interpreter_client])
def test_each_device_gets_what_xla_gives_it(programs, make):
    client = make(num_devices=4)
    assert len(programs) >= 12
    for name, (text, inputs, outputs) in programs.items():
        executable = client.compile(text)
        devices = executable.local_devices()
        arguments = [list(map(client.buffer_from_pyval, shards, devices)) for shards in inputs]
        results = executable.execute_sharded_on_local_devices(arguments)
        for found, expected in zip(results, outputs, strict=True):
            np.testing.assert_allclose(found, expected, 1e-5, 1e-5, err_msg=name, strict=True)
