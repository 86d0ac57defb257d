"""What JAX's programs ask of the runtime: donation, polymorphic shapes and custom calls."""

import jax
import numpy as np
import pytest

import ferrule


@pytest.fixture(params=["cpu", "interpreter"])
def client(request):
    return getattr(ferrule, f"get_{request.param}_client")()


def test_donated_state_is_updated_in_place(client):
    def step(weights, momentum, gradient):
        momentum = 0.5 * momentum + gradient
        return weights - momentum, momentum

    arrays = list(np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32))
    executable = client.compile(jax.jit(step, donate_argnums=(0, 1)).lower(*arrays).as_text())
    buffers = [client.buffer_from_pyval(array, force_copy=True) for array in arrays]
    pointers = {buffer.unsafe_buffer_pointer() for buffer in buffers[:2]}
    for _ in range(3):
        buffers[:2], arrays[:2] = executable.execute(buffers), step(*arrays)
    assert {buffer.unsafe_buffer_pointer() for buffer in buffers[:2]} == pointers
    np.testing.assert_allclose(buffers[:2], arrays[:2], atol=1e-6)


def test_an_exported_program_takes_any_batch(client):
    def centre(x):
        return (x - x.mean(axis=0)).reshape(-1)

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), np.float32)
    original = client.compile(jax.export.export(jax.jit(centre))(spec).mlir_module())
    for executable in (
        original,
        client.deserialize_executable(client.serialize_executable(original)),
    ):
        for batch in 1, 7, 1:
            x = np.arange(3 * batch, dtype=np.float32).reshape(batch, 3)
            (result,) = executable.execute([client.buffer_from_pyval(x)])
            np.testing.assert_allclose(result, centre(x), atol=1e-5)
        with pytest.raises(ferrule.XlaRuntimeError, match="batch"):
            executable.execute([client.buffer_from_pyval(np.empty((0, 3), np.float32))])


def test_a_python_callback_is_refused_by_name(client):
    def noisy(x):
        jax.debug.print("{}", x)
        return x

    with pytest.raises(ferrule.XlaRuntimeError, match=r"UNIMPLEMENTED.*jax\.debug\.print"):
        client.compile(jax.jit(noisy).lower(1.0).as_text())


def test_an_export_holds_the_arrays_that_the_function_closes_over(client):
    table, x = np.arange(1000, dtype=np.float32), np.float32(2)
    text = jax.export.export(jax.jit(lambda x: x * table))(x).mlir_module()
    (result,) = client.compile(text).execute([client.buffer_from_pyval(x)])
    np.testing.assert_array_equal(result, x * table)
