"""Mistakes planted in the simulated driver. Each spoils its device, so each has its own process."""

import pytest

pytestmark = pytest.mark.simulated

SETUP = """
    config = ferrule.GpuAllocatorConfig(kind=ferrule.GpuAllocatorConfig.Kind.PLATFORM)
    client = ferrule.get_gpu_client(allocator_config=config, allowed_devices=[0, 1])
    driver, twice = simulator.Driver(), client.compile(programs.double(64))
    ones = lambda id=0: client.buffer_from_pyval(np.ones(64, "f4"), client.devices()[id])
"""


def with_and_without(in_new_process, script, mistake, *words):
    """The script works as it is, and fails with these words once the mistake is planted."""
    in_new_process(f"{SETUP}\n    mistake = 0\n{script}\n    assert (check() == 2).all()")
    in_new_process(
        f"{SETUP}\n    mistake = simulator.{mistake}\n{script}\n"
        f"    with fails('INTERNAL', *{words!r}): check()"
    )


def test_a_missing_wait_is_caught(in_new_process):
    script = """
    driver.pause()
    driver.plant(mistake)
    (y,) = twice.execute([ones()])
    driver.pause(False)
    check = y.to_py
    """
    with_and_without(in_new_process, script, "MISSING_WAIT", "missing wait", "a kernel", "a copy")


def test_a_use_after_free_is_caught(in_new_process):
    script = """
    x, spare = ones().block_until_ready(), ones().block_until_ready()
    driver.plant(mistake)
    twice.execute([x])[0].block_until_ready()
    x.delete()
    driver.plant(0)
    check = twice.execute([spare])[0].to_py
    """
    with_and_without(in_new_process, script, "EARLY_FREE", "ILLEGAL_ADDRESS", "use after free")


def test_a_kernel_fault_reaches_the_events_that_it_affects(in_new_process):
    script = """
    x, elsewhere = ones().block_until_ready(), ones(1)
    driver.pause()
    driver.plant(simulator.STRAY_KERNEL)
    (y,), token = twice.execute_with_token([x])
    moved = y.copy_to_device(client.devices()[1])
    (derived,) = twice.execute([moved])
    driver.pause(False)
    for wait in token.block_until_ready, y.to_py, moved.block_until_ready, derived.to_py:
        with fails("INTERNAL", "CUDA_ERROR_ILLEGAL_ADDRESS", "out of bounds"):
            wait()
    with fails("INTERNAL", "later work"):
        twice.execute([x])[0].block_until_ready()
    assert (twice.execute([elsewhere])[0].to_py() == 2).all()
    """
    in_new_process(SETUP + script)


def test_the_host_cannot_touch_device_memory(in_new_process):
    script = """
    import ctypes, errno, os
    x, libc = ones(), ctypes.CDLL(None, use_errno=True)
    assert libc.write(os.pipe()[1], ctypes.c_void_p(x.unsafe_buffer_pointer()), 4) == -1
    assert ctypes.get_errno() == errno.EFAULT
    """
    in_new_process(SETUP + script)
