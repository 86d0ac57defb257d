"""Allocators, and when memory is used again."""

import numpy as np
import pytest
from jobs import fails
from programs import double

import ferrule

Kind = ferrule.GpuAllocatorConfig.Kind
KINDS = pytest.mark.parametrize("kind", [Kind.PLATFORM, Kind.BFC, Kind.CUDA_ASYNC])
MEBIBYTE = 1 << 20


def stats(client):
    return client.devices()[0].memory_stats()


def limited(make_client, driver, kind, size, preallocate=False):
    """A client that may use about `size` bytes."""
    fraction = size / driver.free_bytes()
    return make_client(
        allocator={"kind": kind, "memory_fraction": fraction, "preallocate": preallocate}
    )


def zeros(client, size):
    return client.buffer_from_pyval(np.zeros(size // 4, np.float32))


@pytest.mark.simulated
@pytest.mark.parametrize("preallocate", [False, True])
@pytest.mark.parametrize("kind", ["DEFAULT", "PLATFORM", "BFC", "CUDA_ASYNC"])
def test_each_kind_takes_what_it_says_from_the_driver(in_new_process, kind, preallocate):
    script = f"""
    kind, preallocate = {kind!r}, {preallocate}
    driver = simulator.Driver()
    free = driver.free_bytes()
    taken = lambda: free - driver.free_bytes()
    config = ferrule.GpuAllocatorConfig(memory_fraction=0.25, preallocate=preallocate)
    config.kind = ferrule.GpuAllocatorConfig.Kind[kind]
    client = ferrule.get_gpu_client(allocator_config=config, allowed_devices=[0])
    kept = free // 4 if preallocate and kind != "PLATFORM" else 0
    assert (taken(), client.devices()[0].memory_stats()["bytes_limit"]) == (kept, free // 4)

    for _ in range(10):
        x = client.buffer_from_pyval(np.zeros(1000, np.uint8)).block_until_ready()
        assert taken() == 1000 if kind == "PLATFORM" else taken() >= max(kept, 1000)
        del x
    assert (taken() == 0) == (kind == "PLATFORM")
    direct, pooled = driver.calls("cuMemAlloc"), driver.calls("cuMemAllocFromPoolAsync")
    expected = {{"PLATFORM": (10, 0), "CUDA_ASYNC": (0, 10 + preallocate)}}.get(kind, (1, 0))
    assert (direct, pooled) == expected

    client.defragment()
    assert taken() == client.devices()[0].memory_stats()["pool_bytes"] == kept
    del client
    until(lambda: taken() == 0)
    """
    in_new_process(script)


@KINDS
def test_running_out_fails_the_events_that_needed_the_memory(make_client, driver, kind):
    client = limited(make_client, driver, kind, 9 * MEBIBYTE)
    twice = client.compile(double(MEBIBYTE))
    first, second = (zeros(client, 4 * MEBIBYTE).block_until_ready() for _ in range(2))
    refused, (starved,) = zeros(client, 4 * MEBIBYTE), twice.execute([first])
    for buffer in refused, starved, twice.execute([starved])[0]:
        with fails("RESOURCE_EXHAUSTED", f"{4 * MEBIBYTE} bytes", "memory_fraction"):
            buffer.to_py()
    second.delete()
    assert not twice.execute([first])[0].to_py().any()


@KINDS
def test_a_full_device_waits_for_memory_that_launches_will_free(make_client, driver, kind):
    client = limited(make_client, driver, kind, 200_000, preallocate=True)
    twice, x = client.compile(double(20_000)), client.buffer_from_pyval(np.ones(20_000, "f4"))
    x.block_until_ready()
    for _ in range(10):
        (x,) = twice.execute([x])
    assert not zeros(client, 100_000).to_py().any()
    assert (x.to_py() == 1024).all()


@pytest.mark.simulated
def test_queued_launches_share_memory_but_copies_keep_off_it(client, driver):
    twice, x = client.compile(double(256)), client.buffer_from_pyval(np.ones(256, np.float32))
    x.block_until_ready()
    driver.pause()
    for _ in range(20):
        (x,) = twice.execute([x])
    assert stats(client)["peak_bytes_in_use"] == 2 * 1024
    upload = client.buffer_from_pyval(np.full(256, 7, np.float32))
    assert stats(client)["bytes_in_use"] == 3 * 1024
    driver.pause(False)
    assert (x.to_py() == 2**20).all() and (upload.to_py() == 7).all()
    assert stats(client)["bytes_in_use"] == 2 * 1024


@pytest.mark.simulated
@pytest.mark.parametrize("semantics", ferrule.HostBufferSemantics)
def test_only_a_background_upload_needs_its_source_after_the_call(client, driver, semantics):
    source = np.ones(MEBIBYTE, np.float32)
    driver.pause()
    buffer = client.buffer_from_pyval(source, host_buffer_semantics=semantics)
    assert not buffer.is_ready()
    if semantics == ferrule.HostBufferSemantics.IMMUTABLE_UNTIL_TRANSFER_COMPLETES:
        driver.pause(False)
        buffer.block_until_ready()
    source[:] = 2
    driver.pause(False)
    assert (buffer.to_py() == 1).all()
