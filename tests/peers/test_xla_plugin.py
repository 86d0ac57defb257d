"""XLA's CPU plugin as a back end, on what the back-end suite has no programs for."""

import importlib.metadata
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import programs
import pytest
import torch

import ferrule

PATH = importlib.metadata.distribution("xla-cpu-pjrt").locate_file(
    "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
)
XLA = ferrule.get_plugin_client(PATH)

# MHLO is XLA's own dialect, which ferrule does not read.
FOREIGN = """
func.func @main(%x: tensor<2x3xbf16> {tf.aliasing_output = 1 : i32}, %n: tensor<i32>)
    -> (tensor<i32>, tensor<2x3xbf16>) {
  %y = "mhlo.multiply"(%x, %x) : (tensor<2x3xbf16>, tensor<2x3xbf16>) -> tensor<2x3xbf16>
  %m = "mhlo.negate"(%n) : (tensor<i32>) -> tensor<i32>
  return %m, %y : tensor<i32>, tensor<2x3xbf16>
}"""


def run(executable, *arrays):
    return executable.execute([*map(executable.client.buffer_from_pyval, arrays)])


def test_a_program_that_only_the_plugin_can_read():
    with pytest.raises(ferrule.XlaRuntimeError):
        ferrule.get_cpu_client().compile(FOREIGN)
    executable = XLA.compile(FOREIGN)
    stored = XLA.deserialize_executable(XLA.serialize_executable(executable))
    assert stored.fingerprint == executable.fingerprint
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    for each in executable, stored:
        donor = XLA.buffer_from_pyval(x, force_copy=True)
        negated, squares = each.execute([donor, XLA.buffer_from_pyval(np.int32(4))])
        assert negated.to_py() == -4 and donor.is_deleted()
        np.testing.assert_array_equal(squares.to_py(), x * x, strict=True)
    with pytest.raises(ferrule.XlaRuntimeError, match="parameter 0 expects tensor<2x3xbf16>"):
        run(executable, x.T, np.int32(4))


@pytest.mark.parametrize(
    "program", ["", "nonsense", b"ML\xefR\x0dcut", FOREIGN.replace("main", "f")]
)
def test_what_neither_can_read_is_an_error(program):
    with pytest.raises(ferrule.XlaRuntimeError):
        XLA.compile(program)


@pytest.mark.parametrize(("name", "dtype"), programs.ALL_TYPES.items())
def test_each_element_type_comes_back_or_is_refused(name, dtype):
    array, tensor = np.arange(-3, 4).astype(dtype), f"tensor<7x{name}>"
    if name.startswith("f6E"):
        with pytest.raises(ferrule.XlaRuntimeError, match=rf"UNIMPLEMENTED: {name} needs.*0\.114"):
            XLA.buffer_from_pyval(array)
    else:
        same = XLA.compile(f"func.func @main(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }}")
        assert run(same, array)[0].to_py().tobytes() == array.tobytes()


def test_text_and_bytecode_from_jax():
    def attend(q, k):
        return jax.nn.softmax(q @ k.T) @ jnp.sort(k, axis=0)

    q, k = np.random.default_rng(0).standard_normal((2, 5, 4), np.float32)
    exported = jax.export.export(jax.jit(attend))(q, k)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 4"), np.float32)
    polymorphic = jax.export.export(jax.jit(attend))(spec, k).mlir_module_serialized
    text = exported.mlir_module()
    for program in text, text.encode("utf-16"), exported.mlir_module_serialized, polymorphic:
        np.testing.assert_allclose(run(XLA.compile(program), q, k)[0], attend(q, k), atol=1e-6)


def test_a_result_in_another_layout_is_read_rightly():
    text = """
    func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
      %y = stablehlo.negate %x : tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(run(XLA.compile(text), x)[0], -x)
    with pytest.raises(ferrule.XlaRuntimeError, match=r"UNIMPLEMENTED.*layout_mode"):
        XLA.compile(FOREIGN.replace("tf.aliasing_output = 1 : i32", 'mhlo.layout_mode = "{0,1}"'))


def test_dlpack_shares_or_says_that_it_cannot():
    tensor = torch.arange(9.0)
    buffer = ferrule.from_dlpack(tensor, client=XLA, copy=False)
    assert torch.from_dlpack(buffer).data_ptr() == tensor.data_ptr()
    # XLA shares only what is aligned to 64 bytes.
    np.testing.assert_array_equal(ferrule.from_dlpack(tensor[1:], client=XLA), tensor[1:])
    with pytest.raises(BufferError, match="allow a copy"):
        ferrule.from_dlpack(tensor[1:], client=XLA, copy=False)
    taken = torch.from_dlpack(ferrule.buffer_to_dlpack_managed_tensor(buffer))
    assert taken.add_(1).tolist() == (tensor + 1).tolist() and tensor[0] == 0


@pytest.mark.parametrize("path", [PATH, ferrule._native.__file__], ids=["xla", "ferrule"])
def test_the_plugin_partitions_a_sharded_program(path):
    script = """if True:
        import jax, numpy as np
        mesh = jax.sharding.Mesh(jax.devices(), "x")
        rows = jax.NamedSharding(mesh, jax.P("x"))
        whole = jax.NamedSharding(mesh, jax.P())
        centre = lambda a: (a - a.mean(0), a.sum())
        f = jax.jit(centre, in_shardings=rows, out_shardings=(rows, whole))
        print(f.lower(np.zeros((8, 3), np.float32)).as_text())
    """
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "4"}
    text = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    client = XLA if path == PATH else ferrule.get_plugin_client(path, {"num_devices": 4})
    executable, a = client.compile(text), np.arange(24, dtype=np.float32).reshape(8, 3)
    shards = [*map(client.buffer_from_pyval, np.split(a, 4), executable.local_devices())]
    centred, totals = executable.execute_sharded_on_local_devices([shards])
    np.testing.assert_array_equal(np.concatenate(centred), a - a.mean(0))
    np.testing.assert_array_equal(totals, [a.sum()] * 4)
