import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import Traceback, XlaRuntimeError, jit, ops, pmap, profiler

F32 = np.float32
EXAMPLE = Path(__file__).parents[3] / "examples/building/train.py"


@pytest.fixture
def tracebacks():
    Traceback.enabled = True
    yield
    Traceback.enabled = False


def events_of(path):
    return json.loads(path.read_text())["traceEvents"]


def test_there_are_no_tracebacks_by_default(client):
    assert (Traceback.get_traceback(), client.buffer_from_pyval(1).traceback) == (None, None)


def test_tracebacks(client, tracebacks):
    def make():
        return client.buffer_from_pyval(1), jit(lambda x: -x, client=client)(1)

    (given, computed), line = make(), make.__code__.co_firstlineno
    for traceback in (given.traceback, computed.traceback):
        assert traceback.frames[0] == (__file__, "make", line, line + 1)
        assert traceback.frames[1].function_name == "test_tracebacks"
    assert given.traceback == computed.traceback != Traceback.get_traceback()
    executable = client.compile("func.func @main() { return }")
    assert str(executable.traceback).splitlines()[0].endswith("(test_tracebacks)")


def test_profiles_as_json():
    profile = {"sample": [{"locationId": [str(2**64 - 1)], "value": ["-5"]}], "stringTable": ["é"]}
    encoded = ferrule.json_to_pprof_profile(json.dumps(profile))
    for form in (encoded, gzip.compress(encoded)):
        assert json.loads(ferrule.pprof_profile_to_json(form)) == profile
    assert ferrule.json_to_pprof_profile('{"time_nanos": 1}') == b"\x48\x01"
    for text in ("", "[]", '{"size": 1}', '{"period": 1.5}', '{"sample": {}}', '{"period": []}'):
        with pytest.raises(XlaRuntimeError, match="not a profile in JSON"):
            ferrule.json_to_pprof_profile(text)
    for data in (encoded[:-1], b"\xff" * 20, b"\x1f\x8b", b"\x10\x01"):
        with pytest.raises(XlaRuntimeError, match="not a pprof profile"):
            ferrule.pprof_profile_to_json(data)


def test_a_trace_has_every_kind_of_work(tmp_path):
    def step(x):
        product = x @ x
        return ops.CrossReplicaSum(ops.Tanh(product))

    client, path = ferrule.get_cpu_client(num_devices=2), tmp_path / "trace.json"
    with profiler.trace(path), profiler.TraceMe('a "step"\n', number=3):
        np.asarray(pmap(step, client=client)(np.ones((2, 32, 32), F32)))
    with profiler.TraceMe("too late"):
        assert not profiler.TraceMe.is_enabled()

    spans = [event for event in events_of(path) if event["ph"] == "X"]
    by_name, line = {span["name"]: span for span in spans}, step.__code__.co_firstlineno
    passes = {span["name"] for span in spans if span["cat"] == "compile"}
    assert passes >= {"compile", "expand", "simplify", "plan", "generate code"}
    for name, kind, offset in (
        ("dot_general", "kernel", 1),
        ("tanh", "kernel", 2),
        ("all_reduce", "collective", 2),
    ):
        details = {"source": f"{__file__}:{line + offset}", "shape": "tensor<32x32xf32>"}
        assert (by_name[name]["cat"], by_name[name]["args"]) == (kind, details)
    assert {span["args"]["device"] for span in spans if span["cat"] == "launch"} == {"0", "1"}
    assert by_name["host to device"]["cat"] == by_name["device to host"]["cat"] == "transfer"
    whole = by_name['a "step"\n']
    assert whole["args"] == {"number": "3"}
    assert all(whole["ts"] <= span["ts"] <= whole["ts"] + whole["dur"] for span in spans)


def test_a_trace_survives_mistakes(tmp_path):
    path = tmp_path / "trace.json"
    with pytest.raises(FileNotFoundError), profiler.trace(tmp_path / "missing/trace.json"):
        pytest.fail("the work must not start")
    with pytest.raises(KeyError), profiler.trace(path):
        with pytest.raises(XlaRuntimeError, match="already recording"), profiler.trace(path):
            pass
        with profiler.TraceMe("failing"):
            raise KeyError
    assert [event["name"] for event in events_of(path) if event["ph"] == "X"] == ["failing"]
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(TypeError, match="a list of paths"):
        profiler.merge(str(path), tmp_path / "all.json")
    with pytest.raises(ValueError, match="not a trace"):
        profiler.merge([path, tmp_path / "other.json"], tmp_path / "all.json")


def test_the_command_prints_the_costliest_kernels(tmp_path):
    (tmp_path / "program.mlir").write_text("""func.func @main() -> tensor<200x200xf32> {
      %x = stablehlo.iota dim = 0 : tensor<200x200xf32>
      %y = stablehlo.dot %x, %x : (tensor<200x200xf32>, tensor<200x200xf32>) -> tensor<200x200xf32>
      return %y : tensor<200x200xf32>
    }""")
    command = [sys.executable, "-m", "ferrule", "run", tmp_path / "program.mlir", "--profile"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[1].startswith("profile: 2 kernels")
    shares = [float(line.split("%")[0]) for line in lines[3:]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=0.2)
    assert any(re.search(r"dot_general tensor<200x200xf32> at 3:\d+$", line) for line in lines)


def test_the_example_trains(tmp_path):
    command = [sys.executable, EXAMPLE, "--output", tmp_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 10 and float(re.search(r"accuracy (\S+)", output)[1]) > 0.95
    assert {"kernel", "collective"} <= {it.get("cat") for it in events_of(tmp_path / "trace.json")}
    heap = json.loads(ferrule.pprof_profile_to_json((tmp_path / "heap.prof").read_bytes()))
    assert "train" in heap["stringTable"]
