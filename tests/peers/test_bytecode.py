"""Portable artifacts that jaxlib writes are read as the programs that their text is."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

ROOT = Path(__file__).parents[2]
SERIALIZE = Path(__file__).with_name("serialize.py")
PYTHONS = [sys.executable, *filter(None, [os.environ.get("FERRULE_TEST_PYTHON312")])]
# StableHLO's `stablehlo/testdata`, which is not part of this project.
CONFORMANCE = ROOT / os.environ.get("FERRULE_CONFORMANCE_PROGRAMS", "../shared/stablehlo/static")
INTERPRETER = ferrule.get_interpreter_client()

# Each of these versions changed the encoding of some op.
VERSIONS = ["1.0.0", "1.1.0", "1.5.0", "1.6.0", "1.10.0", "1.12.0", "1.14.0", "1.18.0", "1.20.0"]
NEWER_THAN_OUR_JAXLIB = {"exp2", "fma", "log2"}

# CHLO has no encoding, and the others need a function or a channel of the host's to compile.
# `runtime/ir/tests/text/bytecode.rs` covers those.
UNFIT = r'chlo\.|log it|send"|recv"|after_all|custom_call @(?!stablehlo|shape_assertion|ApproxTopK)'


def serialize(python, texts, versions, as_jax=False):
    """For each text, its artifact at each version that can express it."""
    request = pickle.dumps((texts, versions, as_jax))
    done = subprocess.run([python, SERIALIZE], input=request, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return pickle.loads(done.stdout)


def printed(program):
    return INTERPRETER.compile(program).hlo_modules()[0].to_string()


def run(program, *arguments):
    results = INTERPRETER.compile(program).execute([*map(INTERPRETER.buffer_from_pyval, arguments)])
    return [result.to_py() for result in results]


def own_programs():
    """The op files at each of their types, and each function of `every_op.mlir`."""
    for path in sorted((ROOT / "tests" / "programs" / "ops").glob("*.mlir")):
        for program in path.read_text().split("// -----\n"):
            types = re.search(r"^// types: (.*)", program, re.MULTILINE)
            if not re.search(UNFIT, program):
                yield from (
                    program.replace("$T", name) for name in (types[1].split() if types else [""])
                )
    every_op = (ROOT / "runtime" / "ir" / "tests" / "text" / "every_op.mlir").read_text()
    every_op = re.sub(r"chlo\.zeta (.*) : .* ->", r"stablehlo.power \1 :", every_op)
    for function in every_op.split("\n  func.func")[2:]:
        lines = function.split("\n  }")[0].splitlines()
        lines = [line for line in lines if not re.search(UNFIT, line)]
        yield 'sdy.mesh @mesh = <["x"=1]>\nfunc.func' + "\n".join(lines) + "\n}"


@pytest.mark.parametrize("python", PYTHONS, ids=["own", "newest"][: len(PYTHONS)])
def test_every_op_at_every_version_reads_as_its_text(python):
    texts = list(own_programs())
    seen, compared = set(), set()
    for text, artifacts in zip(texts, serialize(python, texts, [*VERSIONS, "newest"]), strict=True):
        expected = printed(text)
        ops = set(re.findall(r"stablehlo\.(\w+)[\"(\s]", text))
        if artifacts or python != sys.executable or not ops & NEWER_THAN_OUR_JAXLIB:
            seen |= ops
        for version, artifact in artifacts.items():
            assert printed(artifact) == expected, version
            compared |= ops
    assert seen == compared


if CONFORMANCE.is_dir():

    def conformance_programs(with_chlo):
        texts = {path.name: path.read_text() for path in sorted(CONFORMANCE.glob("*.mlir"))}
        chosen = {name: text for name, text in texts.items() if ("chlo." in text) == with_chlo}
        return chosen, [re.sub(r"@check\.\w+", "@dce_sink", text) for text in chosen.values()]

    def test_the_conformance_programs_read_as_their_text():
        names, texts = conformance_programs(with_chlo=False)
        artifacts = serialize(PYTHONS[-1], texts, ["1.0.0", "newest"])
        for name, text, by_version in zip(names, texts, artifacts, strict=True):
            expected = printed(text)
            assert "newest" in by_version, name
            for version, artifact in by_version.items():
                assert printed(artifact) == expected, (name, version)

    def test_the_conformance_programs_with_chlo_give_the_results_of_their_text():
        names, texts = conformance_programs(with_chlo=True)
        artifacts = serialize(PYTHONS[-1], texts, ["newest"], as_jax=True)
        for name, text, by_version in zip(names, texts, artifacts, strict=True):
            for result, wanted in zip(run(by_version["newest"]), run(text), strict=True):
                # jaxlib expands some functions by formulas of its own.
                error = 1e-2 if result.itemsize <= 2 else 1e-4
                result, wanted = result.astype(complex), wanted.astype(complex)
                np.testing.assert_allclose(result, wanted, error, error, err_msg=name)


def export(function, *arguments):
    return jax.export.export(jax.jit(function))(*arguments).mlir_module_serialized


@pytest.mark.parametrize("python", PYTHONS, ids=["own", "newest"][: len(PYTHONS)])
def test_composites_from_chlo_become_our_own_ops(python):
    def function(x):
        return lax.erf(x), lax.top_k(x, 2), lax.sinh(x), lax.acos(x)

    x = np.linspace(-1, 1, 8, dtype=np.float32)
    (artifacts,) = serialize(
        python, [jax.jit(function).lower(x).as_text()], ["1.0.0", "newest"], True
    )
    for artifact in artifacts.values():
        main = printed(artifact).split("func.func public @main")[1].split("func.func")[0]
        assert re.findall(r'"(chlo\.\w+)"\(', main) == [
            "chlo.erf",
            "chlo.top_k",
            "chlo.sinh",
            "chlo.acos",
        ]
        for result, wanted in zip(run(artifact, x), jax.tree.leaves(function(x)), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-6)


def test_a_constant_may_be_a_resource():
    text = """func.func @main() -> tensor<3xi16> {
          %0 = sdy.constant dense_resource<data> : tensor<3xi16>
          return %0 : tensor<3xi16>
        }
        {-# dialect_resources: {builtin: {data: "0x4000000001000200FFFF"}} #-}"""
    (artifacts,) = serialize(sys.executable, [text], ["newest"])
    assert run(artifacts["newest"])[0].tolist() == [1, 2, -1]


def test_a_polymorphic_export_runs_at_each_size():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    artifact = export(lambda x: jnp.concatenate([x, -x]).ravel(), spec)
    for size in (1, 3):
        assert (
            run(artifact, np.ones((size, 2), np.float32))[0].tolist()
            == [1] * 2 * size + [-1] * 2 * size
        )


def test_an_error_names_the_line_of_the_source():
    def function(x):
        return jax.ffi.ffi_call("missing", x)(x)

    checks = [jax.export.DisabledSafetyCheck.custom_call("missing")]
    exported = jax.export.export(jax.jit(function), disabled_checks=checks)(np.float32(1))
    place = f"test_bytecode.py:{function.__code__.co_firstlineno + 1}:"
    with pytest.raises(ferrule.XlaRuntimeError, match=f"{place}.*missing"):
        INTERPRETER.compile(exported.mlir_module_serialized)


def test_the_command_runs_an_artifact(tmp_path):
    x = np.arange(3, dtype=np.float32)
    (tmp_path / "double.mlirbc").write_bytes(export(lambda x: 2 * x, x))
    np.save(tmp_path / "x.npy", x)
    arguments = ["run", "double.mlirbc", "--input", "x.npy", "--output", "out"]
    subprocess.run([sys.executable, "-m", "ferrule", *arguments], cwd=tmp_path, check=True)
    (result,) = (tmp_path / "out").iterdir()
    assert np.load(result).tolist() == [0, 2, 4]


def test_other_bytecode_is_named():
    from jax.interpreters.mlir import module_to_bytecode

    with pytest.raises(ferrule.XlaRuntimeError, match=r"not a portable artifact.*serialized"):
        INTERPRETER.compile(module_to_bytecode(jax.jit(jnp.sin).lower(1.0).compiler_ir()))
