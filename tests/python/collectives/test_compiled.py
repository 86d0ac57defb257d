"""Executables with several devices in one process."""

import os
import signal
import threading

import numpy as np
import pytest
import replicated
from jobs import fails
from programs import ALL_TYPES, double

import ferrule
from ferrule import CompileOptions


def spread(client, array):
    return [client.buffer_from_pyval(array, device) for device in client.local_devices()]


@pytest.mark.parametrize("num_devices", range(1, 7))
def test_every_collective_matches_numpy(num_devices):
    replicated.check_many(ferrule.get_cpu_client(num_devices=num_devices), 0, small=25, large=4)
    replicated.check_many(ferrule.get_interpreter_client(num_devices=num_devices), 1, 12, large=0)


@pytest.mark.parametrize("element", ALL_TYPES)
def test_every_element_type_is_reduced(element):
    rng, client = np.random.default_rng(2), ferrule.get_cpu_client(num_devices=3)
    for kind in "all_reduce", "reduce_scatter":
        for is_large in [False] * 4 + [True] * 2:
            replicated.check(client, replicated.draw(rng, kind, element, 3, is_large))


def test_many_devices_on_one_core_finish(run_python):
    script = """
        import os, replicated
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        client = ferrule.get_cpu_client(num_devices=24)
        total = client.compile(replicated.summing(), ferrule.CompileOptions(num_replicas=24))
        ones = [[client.buffer_from_pyval(np.ones(2, np.float32), it) for it in client.devices()]]
        launches = [total.execute_sharded_on_local_devices(ones) for _ in range(100)]
        print({float(shard.to_py()[0]) for (shards,) in launches for shard in shards})
    """
    assert run_python(script) == "{24.0}"


def test_tokens_and_devices_follow_the_assignment():
    client = ferrule.get_cpu_client(num_devices=4)
    devices = client.devices()
    options = CompileOptions(num_replicas=2, device_assignment=[devices[3], devices[1]])
    total = client.compile(replicated.summing(), options)
    assert total.local_devices() == [devices[3], devices[1]]
    assert total.local_logical_device_ids() == [(0, 0), (1, 0)]
    # Buffers that were made with no client are welcome on any device.
    guest = ferrule.from_dlpack(np.ones(2, np.float32))
    (shards,), tokens = total.execute_sharded_on_local_devices_with_tokens([[guest, guest]])
    tokens.get_token(1).block_until_ready()
    tokens.block_until_ready()
    assert [(it.device(), it.is_ready(), it.to_py()[0]) for it in shards] == [
        (devices[3], True, 2),
        (devices[1], True, 2),
    ]
    loaded = client.deserialize_executable(client.serialize_executable(total))
    assert loaded.local_devices() == total.local_devices()


def test_a_program_of_one_device_runs_sharded_too(client):
    ((doubled,),) = client.compile(double(2)).execute_sharded_on_local_devices(
        [spread(client, np.ones(2, np.float32))]
    )
    assert doubled.to_py().tolist() == [2, 2]


def test_a_polymorphic_program_keeps_its_replicas():
    client = ferrule.get_cpu_client(num_devices=3)
    total = client.compile(replicated.summing("?"), CompileOptions(num_replicas=3))
    for size in 1, 7:
        arguments = [spread(client, np.ones(size, np.float32))]
        (shards,) = total.execute_sharded_on_local_devices(arguments)
        assert shards[2].to_py().tolist() == [3] * size
    arguments[0][1] = spread(client, np.ones(2, np.float32))[1]
    with fails("INVALID_ARGUMENT", "replica 1", "tensor<7xf32>"):
        total.execute_sharded_on_local_devices(arguments)


def test_mistakes_are_named():
    client = ferrule.get_cpu_client(num_devices=2)
    total = client.compile(replicated.summing(), CompileOptions(num_replicas=2))
    ones = spread(client, np.ones(2, np.float32))
    with pytest.raises(TypeError, match="parameter 0 expects a list"):
        total.execute_sharded_on_local_devices(ones)
    with fails("INVALID_ARGUMENT", "2 devices", "1 buffers"):
        total.execute_sharded_on_local_devices([ones[:1]])
    with fails("INVALID_ARGUMENT", "execute_sharded_on_local_devices"):
        total.execute(ones[:1])
    with fails("INVALID_ARGUMENT", "3 replicas", "2 devices"):
        client.compile(replicated.summing(), CompileOptions(num_replicas=3))
    stated = f"module attributes {{mhlo.num_replicas = 2 : i32}} {{{replicated.summing()}}}"
    assert len(client.compile(stated).local_devices()) == 2
    with fails("INVALID_ARGUMENT", "num_replicas is 3", "is 2"):
        client.compile(stated, CompileOptions(num_replicas=3))
    with fails("INVALID_ARGUMENT", "distributed_client"):
        ferrule.get_cpu_client(node_id=1)
    with pytest.raises(TypeError, match="DistributedRuntimeClient"):
        ferrule.get_cpu_client(distributed_client="127.0.0.1:1")
    with pytest.raises(TypeError, match="a shape must be"):
        client.make_cross_host_receive_buffers([3], client.devices()[0])
    with fails("RESOURCE_EXHAUSTED"):
        client.make_cross_host_receive_buffers([((2**40, 2**40), "f4")], client.devices()[0])


def test_a_replica_that_never_launches_is_named():
    client = ferrule.get_cpu_client(num_devices=3, collective_timeout=0.2)
    total = client.compile(replicated.summing(), CompileOptions(num_replicas=3))
    ones = spread(client, np.ones(2, np.float32))
    (lonely,) = total.execute([ones[0]], ones[0].device())
    with fails("DEADLINE_EXCEEDED", "for replica 1", "all_reduce"):
        lonely.block_until_ready()


def test_ctrl_c_ends_a_wait_for_a_missing_replica():
    client = ferrule.get_cpu_client(num_devices=2)
    total = client.compile(replicated.summing(), CompileOptions(num_replicas=2))
    ones = spread(client, np.ones(2, np.float32))
    (lonely,) = total.execute([ones[0]], ones[0].device())
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            lonely.block_until_ready()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    with fails("CANCELLED"):
        lonely.block_until_ready()
    assert total.execute_sharded_on_local_devices([ones])[0][1].to_py().tolist() == [2, 2]
