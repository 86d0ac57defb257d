"""The manual's commands run as they are written, but for their ports."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import lasting_address
from manual import ROOT, SNIPPETS, snippet

# These build, install or time the project, or run its tests, so another step runs them.
ELSEWHERE = {
    ("README.md", "make demo"): ".ci/run",
    ("docs/gpu.md", "pip install"): "a machine with a GPU",
    ("docs/gpu.md", "make test-gpu"): "a machine with a GPU",
    ("docs/jax.md", "lax_test.py"): "JAX's own repository",
    ("docs/jax.md", "saxpy"): "bindings/pjrt/library/tests",
    ("docs/numerics.md", "FERRULE_MATH_SAMPLES"): "make test, with fewer samples",
    ("docs/numerics.md", "special_functions"): "make test",
    ("docs/numerics.md", "FERRULE_SEEDS"): "make test, with fewer seeds",
    ("docs/performance.md", "compare.py"): "a benchmark",
    ("examples/fault_tolerance/README.md", "run.py"): "tests/python/coordination",
    ("examples/gpt2/README.md", "generate.py"): "tests/peers/test_gpt2.py",
    ("examples/rpc/README.md", "parameter_server.py"): "tests/peers/rpc",
}
HERE = {
    "jax": ("README.md", "JAX_PLATFORMS"),
    "jax again": ("docs/jax.md", "python train.py"),
    "run": ("docs/cli.md", "ferrule run"),
    "simulator": ("docs/gpu.md", "ferrule-gpu-simulator"),
    "serve jax": ("docs/coordination.md", "ferrule serve"),
    "serve": ("docs/coordinator-operations.md", "ferrule serve"),
    "status": ("docs/coordinator-operations.md", "ferrule status"),
    "launch": ("docs/coordination.md", "ferrule launch"),
    "relaunch": ("docs/coordinator-operations.md", "ferrule launch"),
}
DOUBLE = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.add %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}"""


def lines(name):
    return [line.removeprefix("$ ") for line in snippet(*HERE[name]).text.splitlines()]


@pytest.fixture
def shell(jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("double.mlir").write_text(DOUBLE)
    np.save("x.npy", np.float32([1, 2, 3]))
    return lambda line, **variables: jobs.run("bash", "-c", line, env=variables)


@pytest.mark.parametrize("name", ["jax", "jax again"])
def test_jax_takes_ferrule(name, shell):
    Path("train.py").write_text("import jax; print(jax.numpy.ones(2).sum().device.platform)")
    assert shell(*lines(name)).finish() == ["ferrule"]


def test_run(shell):
    command, *printed = lines("run")
    assert shell(command).finish() == printed
    assert np.load("results/output_0.npy").tolist() == [2, 4, 6]


def test_run_on_the_simulator(shell):
    files = shlex.join([str(Path("double.mlir").resolve()), "-i", str(Path("x.npy").resolve())])
    command = f"cd {shlex.quote(str(ROOT))} && " + lines("simulator")[0].replace("PROGRAM …", files)
    assert shell(command, FERRULE_CACHE_DIR="").finish() == lines("run")[1:]


@pytest.mark.parametrize("name", ["launch", "relaunch"])
def test_launch(name, shell):
    Path("train.py").write_text("import ferrule; print(ferrule.distributed.initialize().node_id)")
    assert sorted(line[-1] for line in shell(*lines(name)).finish()) == list("0123")


def test_serve_and_status(shell):
    command, *printed = lines("serve")
    server = shell(command.replace(":8477", ":0"))
    said = [server.line() for _ in printed]
    assert [re.sub(r":\d+", "", it) for it in said] == [re.sub(r":\d+", "", it) for it in printed]
    status = lines("status")[0].replace(printed[0].split()[-1], said[0].split()[-1])
    assert shell(status).finish()[0].startswith("4 nodes")


def test_serve_for_jax(shell):
    Path("train.py").write_text(
        "import jax, os\n"
        "jax.distributed.initialize(num_processes=2, process_id=int(os.environ['NODE']),"
        " cluster_detection_method='deactivate')\n"
        "print(sorted(jax._src.distributed.global_state.client.get_live_nodes([0, 1])))\n"
    )
    address = lasting_address()
    serve, train = (line.replace("127.0.0.1:8476", address) for line in lines("serve jax"))
    server = shell(serve)
    server.line()
    for worker in [shell(train, NODE=node) for node in "01"]:
        assert "[0, 1]" in worker.finish()[-1]


def test_none_is_left_out():
    # Blocks of C show a signature.
    assert {it.language for it in SNIPPETS} <= {"python", "rust", "sh", "console", "c", "text"}
    known = {snippet(*place) for place in (*HERE.values(), *ELSEWHERE)}
    assert {it for it in SNIPPETS if it.language in ("sh", "console")} == known


def test_the_rust_snippets_are_those_of_a_rust_test():
    test = re.sub(r"(?m)^ +", "", (ROOT / "bindings/rust/tests/manual.rs").read_text())
    shown = [re.sub(r"(?m)^ +", "", it.text) for it in SNIPPETS if it.language == "rust"]
    assert shown and [text for text in shown if text not in test] == []
