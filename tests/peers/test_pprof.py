"""Heap profiles, as Go's pprof reads and writes them."""

import json
import re
import subprocess

import numpy as np

import ferrule


def pprof(*arguments):
    command = ["go", "tool", "pprof", "-symbolize=none", *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_pprof_reads_a_heap_profile(request, tmp_path):
    ferrule.Traceback.enabled = True
    request.addfinalizer(lambda: setattr(ferrule.Traceback, "enabled", False))
    client = ferrule.get_cpu_client()

    def load_weights():
        return [client.buffer_from_pyval(np.ones(1000, np.float32)) for _ in range(3)]

    def load_batch():
        return client.buffer_from_pyval(np.ones(50, np.uint8))

    kept = load_weights(), load_batch(), client.compile("func.func @main() { return }")
    kept[0][0].delete()
    (path := tmp_path / "heap.prof").write_bytes(client.heap_profile())
    top = pprof("-top", "-unit=B", "-nodefraction=0", "-tagfocus=kind=buffer", path).decode()
    assert re.search(r" 8000B +\S+ +load_weights\n", top) and re.search(r"50B.* load_batch\n", top)
    assert re.search(
        "executable.*|cpu:0", pprof("-tags", "-sample_index=allocations", path).decode()
    )

    # pprof writes it again in its own way: packed, and compressed.
    theirs = json.loads(ferrule.pprof_profile_to_json(pprof("-proto", path)))
    assert ["2", "8000"] in [sample["value"] for sample in theirs["sample"]]
    path.write_bytes(ferrule.json_to_pprof_profile(json.dumps(theirs)))
    assert b"load_weights" in pprof("-top", path)
