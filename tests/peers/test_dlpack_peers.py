"""Zero copy against PyTorch and JAX, proved by address."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from programs import double

import ferrule

TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TYPES += ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
TYPES += ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
VALUES = [[0, 1, 1], [1, 0, 1]]


@pytest.fixture
def client():
    return ferrule.get_cpu_client()


@pytest.mark.parametrize("name", TYPES)
def test_torch_shares_memory_both_ways(client, name):
    tensor = torch.tensor(VALUES).to(getattr(torch, name))
    for buffer in ferrule.from_dlpack(tensor, copy=False), client.buffer_from_pyval(tensor):
        assert (buffer.dtype.name, buffer.to_py().tolist()) == (name, VALUES)
        back = torch.from_dlpack(buffer)
        assert tensor.data_ptr() == buffer.unsafe_buffer_pointer() == back.data_ptr()
        assert (back.dtype, back.shape) == (tensor.dtype, tensor.shape)


@pytest.mark.parametrize("name", TYPES)
def test_jax_shares_memory_both_ways(client, name):
    with jax.enable_x64():
        array = jnp.array(VALUES, name)
        buffer = ferrule.from_dlpack(array, copy=False)
        assert buffer.unsafe_buffer_pointer() == array.unsafe_buffer_pointer()
        assert (buffer.dtype.name, buffer.to_py().tolist()) == (name, VALUES)
        ours = client.buffer_from_pyval(array, force_copy=True)
        back = jnp.from_dlpack(ours)
        assert back.unsafe_buffer_pointer() == ours.unsafe_buffer_pointer()
        assert (back.dtype, back.tolist()) == (array.dtype, VALUES)


def test_torch_views_keep_their_values():
    whole = torch.arange(24.0).reshape(2, 3, 4)
    for view in whole.permute(2, 0, 1), whole[:, 1:, ::2], whole[:1].expand(5, 3, 4):
        assert ferrule.from_dlpack(view).to_py().tolist() == view.tolist()
        with pytest.raises(BufferError):
            ferrule.from_dlpack(view, copy=False)
    for view in whole[1], whole[1, 2, 3], whole[:1].transpose(0, 1), whole[:0]:
        assert ferrule.from_dlpack(view, copy=False).to_py().tolist() == view.tolist()


def test_torch_capsules_go_both_ways(client):
    tensor = torch.ones(4)
    buffer = ferrule.dlpack_managed_tensor_to_buffer(torch.utils.dlpack.to_dlpack(tensor), client)
    (result,) = client.compile(double(4, donate=True)).execute([buffer])
    pointer = result.unsafe_buffer_pointer()
    owned = torch.utils.dlpack.from_dlpack(ferrule.buffer_to_dlpack_managed_tensor(result))
    owned += 1
    assert (owned.data_ptr(), owned.tolist(), tensor.tolist()) == (pointer, [3] * 4, [1] * 4)


def test_what_torch_will_not_export_keeps_its_own_error(client):
    with pytest.raises(BufferError, match="gradient"):
        client.buffer_from_pyval(torch.ones(2, requires_grad=True))


def test_a_lazily_conjugated_or_negated_tensor_is_never_misread(client):
    tensor = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert ferrule.from_dlpack(tensor.imag).to_py().tolist() == [-2, 4]
    with pytest.raises(BufferError, match="negated"):
        ferrule.from_dlpack(tensor[0].imag, copy=False)
    with pytest.raises(BufferError, match="conjugate"):
        client.buffer_from_pyval(tensor)


@pytest.mark.parametrize("consume", [torch.from_dlpack, jnp.from_dlpack])
def test_memory_lives_as_long_as_a_peers_array(client, consume):
    buffer = client.buffer_from_pyval(np.ones(1 << 16, np.float32), force_copy=True)
    array = consume(buffer)
    buffer.delete()
    client.buffer_from_pyval(np.zeros(1 << 16, np.float32), force_copy=True)
    assert np.asarray(array).all()
    del array
    gc.collect()
    assert client.devices()[0].memory_stats()["bytes_in_use"] == 0


@pytest.mark.parametrize("count", [8, 1 << 20])
def test_torch_flushing_subnormals_changes_no_result(count):
    tiny = np.full(count, 3, np.uint32).view(np.float32)
    assert torch.set_flush_denormal(True)
    try:
        client = ferrule.get_cpu_client()
        program = client.compile(double(count))
        (result,) = program.execute([client.buffer_from_pyval(tiny)])
        assert (result.to_py().view(np.uint32) == 6).all()
        assert tiny[0] + tiny[0] == 0, "the caller's own mode is put back"
    finally:
        torch.set_flush_denormal(False)
