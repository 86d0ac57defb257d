import subprocess
import sys

import numpy as np
import pytest
from programs import ALL_TYPES, double

import ferrule


@pytest.fixture
def command(tmp_path):
    def run(*arguments):
        line = [sys.executable, "-m", "ferrule", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_info_tells_what_there_is(command):
    done = command("info")
    assert done.returncode == 0
    for part in ferrule.__version__, "cpu:0", "vector instructions", "threads", "gpu: missing":
        assert part in done.stdout


def test_info_tells_why_a_back_end_is_missing(command, monkeypatch):
    monkeypatch.setenv("FERRULE_CPU_DEVICES", "many")
    assert "cpu: missing: INVALID_ARGUMENT: FERRULE_CPU_DEVICES" in command("info").stdout


def test_a_wrong_command_line_exits_with_2(command):
    done = command("run")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage: ferrule run" in done.stderr


def test_run_reads_and_writes_what_numpy_does(command, tmp_path):
    matrix = np.arange(6).reshape(2, 3)
    inputs = [(name, (matrix % 2).astype(dtype)) for name, dtype in ALL_TYPES.items()]
    inputs += [("i64", np.asfortranarray(matrix)), ("complex<f32>", (matrix + 1j).astype(">c8"))]
    inputs += [("f64", np.array(2.5)), ("f32", np.empty((0, 2), np.float32))]
    types = [f"tensor<{''.join(f'{n}x' for n in array.shape)}{name}>" for name, array in inputs]
    names = [f"%x{at}" for at in range(len(inputs))]
    parameters = ", ".join(f"{name}: {tensor}" for name, tensor in zip(names, types, strict=True))
    (tmp_path / "same.mlir").write_text(f"""func.func @main({parameters}) -> ({", ".join(types)}) {{
      return {", ".join(names)} : {", ".join(types)}
    }}""")
    files = [f"{at}.npy" for at in range(len(inputs))]
    for file, (_, array) in zip(files, inputs, strict=True):
        np.save(tmp_path / file, array)
    done = command("run", "same.mlir", "--input", files[0], "--input", *files[1:], "-o", "a/b")
    assert (done.returncode, done.stderr) == (0, "")
    assert "tensor<2x3xi64> [0, 1, 2, 3, 4, 5]" in done.stdout
    for at, (_, array) in enumerate(inputs):
        expected = (
            array.astype(array.dtype.newbyteorder("=")) if not array.dtype.isnative else array
        )
        saved = np.load(tmp_path / f"a/b/output_{at}.npy")
        assert saved.dtype == expected.dtype or saved.dtype.kind == "V"
        assert (saved.shape, saved.tobytes()) == (expected.shape, expected.tobytes())


def test_bench_repeats_a_program_that_donates(command, tmp_path):
    (tmp_path / "double.mlir").write_text(double(2, donate=True))
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    done = command("run", "double.mlir", "--input", "x.npy", "--bench")
    assert done.returncode == 0
    result, compiled, ran = done.stdout.splitlines()
    assert result == "output_0: tensor<2xf32> [2, 4]"
    assert compiled.startswith("compile: ")
    assert ran.startswith("run: median ")


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("missing.mlir", "NOT_FOUND: missing.mlir"),
        ("wrong.mlir", "INVALID_ARGUMENT: wrong.mlir: 1:"),
        ("double.mlir", "takes 1 inputs (tensor<2xf32>), but --input names 0"),
        ("double.mlir -i long.npy", "expects tensor<2xf32>, but the argument is tensor<3xf32>"),
        ("double.mlir -i cut.npy", "cut.npy: tensor<2xf32> takes 8 bytes, but it has 7"),
        ("double.mlir -i text.npy", "text.npy: its elements are <U1"),
        ("double.mlir -i archive.npz", "numpy.save"),
        ("double.mlir -i double.mlir", "not an .npy file"),
        ("double.mlir -i x.npy -o x.npy", "x.npy: File exists"),
    ],
)
def test_run_names_what_is_wrong(command, tmp_path, arguments, cause):
    (tmp_path / "double.mlir").write_text(double(2))
    (tmp_path / "wrong.mlir").write_text("func.func @main( {")
    np.save(tmp_path / "x.npy", np.ones(2, np.float32))
    np.save(tmp_path / "long.npy", np.ones(3, np.float32))
    np.save(tmp_path / "text.npy", np.array(["a", "b"]))
    np.savez(tmp_path / "archive.npz", np.ones(2, np.float32))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    done = command("run", *arguments.split())
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
