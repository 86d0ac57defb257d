"""DLPack between ferrule, PyTorch and JAX on a GPU. `run.py` runs this.

Neither peer can use the simulated driver. In a rehearsal all three stay on the CPU, which checks
these tests and nothing else.
"""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from programs import double
from simulator import IS_REAL

import ferrule

DEVICE = "cuda:0" if IS_REAL else "cpu"
SIZE = 1 << 20
TYPES = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]


@pytest.fixture(scope="module")
def client():
    if not IS_REAL:
        return ferrule.get_cpu_client()
    config = ferrule.GpuAllocatorConfig(preallocate=False)
    return ferrule.get_gpu_client(allocator_config=config, allowed_devices=[0])


@pytest.fixture(params=["default", "side"])
def stream(request):
    is_side = IS_REAL and request.param == "side"
    with torch.cuda.stream(torch.cuda.Stream()) if is_side else contextlib.nullcontext():
        yield


def late(value):
    """A tensor that is filled only after its stream has been busy for a while."""
    tensor = torch.zeros(SIZE, device=DEVICE)
    if IS_REAL:
        torch.cuda._sleep(100_000_000)
    return tensor.fill_(value)


@pytest.mark.parametrize("name", TYPES)
def test_memory_is_shared_among_all_three(client, name):
    tensor = (torch.arange(64, device=DEVICE) % 3).to(getattr(torch, name)).reshape(4, 16)
    buffer = ferrule.from_dlpack(tensor, client=client, copy=False)
    array, back = jnp.from_dlpack(buffer), torch.from_dlpack(buffer)
    again = ferrule.from_dlpack(array, copy=False)
    assert back.device == tensor.device and torch.equal(back, tensor)
    assert tensor.data_ptr() == back.data_ptr() == buffer.unsafe_buffer_pointer()
    assert array.unsafe_buffer_pointer() == again.unsafe_buffer_pointer()
    np.testing.assert_array_equal(again.to_py(), (np.arange(64) % 3).reshape(4, 16).astype(name))


def test_views_are_copied(client):
    whole = torch.arange(60.0, device=DEVICE).reshape(3, 4, 5)
    for view in whole.permute(2, 0, 1), whole[:, 1:, ::2], whole[0, 1], whole[:1].expand(2, 4, 5):
        np.testing.assert_array_equal(ferrule.from_dlpack(view, client=client), view.cpu())


def test_work_is_ordered_from_torch_and_back(client, stream):
    twice = client.compile(double(SIZE))
    for value in range(1, 4):
        results = [ferrule.from_dlpack(late(value), client=client)]
        for _ in range(20):
            results = twice.execute(results)
        assert (torch.from_dlpack(results[0]) == value * 2**20).all()


def test_memory_is_not_reused_under_torchs_default_stream(client):
    twice, x = client.compile(double(SIZE)), client.buffer_from_pyval(np.ones(SIZE, np.float32))
    total = late(1) + torch.from_dlpack(twice.execute([x])[0])
    twice.execute(twice.execute([x]))[0].block_until_ready()
    assert (total == 3).all()


def test_work_is_ordered_from_jax_and_back(client):
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: x + 1, x))
    x = ferrule.from_dlpack(count(jnp.zeros(SIZE)), client=client)
    (y,) = client.compile(double(SIZE)).execute([x])
    assert (count(jnp.from_dlpack(y)) == 3000).all()
