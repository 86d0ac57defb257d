"""Executables whose devices are in several processes."""

import itertools
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import replicated
from jobs import fails, start, together

import ferrule
from ferrule import CompileOptions

JOIN = """
sys.path.insert(0, {tests!r})
import numpy as np, replicated
node = client.node_id
cpu = ferrule.get_cpu_client(num_devices={counts}[node], distributed_client=client, node_id=node)
"""

LOOP = """
options = ferrule.CompileOptions(num_replicas=cpu.device_count())
total = cpu.compile(replicated.summing({size}), options)
ones = [[cpu.buffer_from_pyval(np.ones({size}, np.float32), it) for it in cpu.local_devices()]]
try:
    for turn in range(10**9):
        if turn == 3:
            print("running")
        total.execute_sharded_on_local_devices_with_tokens(ones)[1].block_until_ready()
except ferrule.XlaRuntimeError as error:
    print(time.monotonic())
    print(error)
"""


def workers(jobs, counts, *sources, address=None, hosts=((),)):
    address = address or jobs.service(len(counts)).address
    source = JOIN.format(tests=str(Path(replicated.__file__).parent), counts=counts)
    source += "".join(map(textwrap.dedent, sources)) + "\nos._exit(0)"
    places = enumerate(itertools.islice(itertools.cycle(hosts), len(counts)))
    return [jobs.worker(source, address, node, host) for node, host in places]


def clients(jobs, counts, **options):
    """Nodes as threads, which are linked just as processes are."""
    nodes = jobs.connect(jobs.service(len(counts)).address, range(len(counts)))
    return together(
        nodes,
        lambda node: ferrule.get_cpu_client(
            num_devices=counts[node.node_id], distributed_client=node, **options
        ),
    )


def launch(cpu, text=None):
    """The first local result of a program that all devices run on a vector of ones."""
    options = CompileOptions(num_replicas=cpu.device_count())
    executable = cpu.compile(text or replicated.summing(), options)
    ones = [cpu.buffer_from_pyval(np.ones(2, np.float32), it) for it in cpu.local_devices()]
    return executable.execute_sharded_on_local_devices([ones])[0][0]


@pytest.mark.parametrize("counts", [[1], [1, 1], [1, 2], [1, 1, 1, 1], [2, 1, 2]], ids=str)
def test_every_collective_matches_numpy(jobs, transport, counts):
    source = f"""
        replicated.check_many(cpu, {len(transport)}, small=8, large=2)
        client.wait_at_barrier("done", 120_000)
        print("done")
    """
    assert [it.finish() for it in workers(jobs, counts, source)] == [["done"]] * len(counts)


def test_an_executable_spans_hosts_and_a_death_on_one_is_named(jobs, hosts):
    port = jobs.serve(3, bind="0.0.0.0:0", within=hosts[0]).address.rpartition(":")[2]
    sources = "replicated.check_many(cpu, 5, small=8, large=2)", LOOP.format(size=500_000)
    nodes = workers(jobs, [2, 1, 1], *sources, address=f"head:{port}", hosts=hosts)
    assert [node.line() for node in nodes] == ["running"] * 3
    nodes.pop(1).kill()
    for node in nodes:
        assert node.finish()[1].startswith("UNAVAILABLE: node 1, which runs replica 2, is gone")


@pytest.mark.parametrize("size", [2, 2_000_000])
def test_a_killed_process_is_named_at_once_and_the_rest_regroup(jobs, transport, size):
    regroup = """
        cpu = ferrule.get_cpu_client(distributed_client=client, node_id=node // 2, num_nodes=2)
        total = cpu.compile(replicated.summing(), ferrule.CompileOptions(num_replicas=2))
        print(total.execute([cpu.buffer_from_pyval(np.ones(2, np.float32))])[0].to_py())
    """
    nodes = workers(jobs, [2, 1, 1], LOOP.format(size=size), regroup)
    assert [node.line() for node in nodes] == ["running"] * 3
    nodes.pop(1).kill()
    killed = time.monotonic()
    for node in nodes:
        when, error, total = node.finish()
        assert error.startswith("UNAVAILABLE: node 1, which runs replica 2, is gone")
        assert float(when) - killed < 3 and total == "[2. 2.]"


def test_a_node_that_dies_before_it_makes_its_client_is_named(jobs):
    address = jobs.service(2).address
    victim = jobs.worker("print('up'); sys.stdin.read()", address, 1)
    (node,) = jobs.connect(address, [0])
    waiting = start(lambda: ferrule.get_cpu_client(distributed_client=node))
    assert victim.line() == "up"
    victim.kill()
    with pytest.raises(ferrule.XlaRuntimeError, match="node 1"):
        waiting.result(60)


def test_each_process_sees_every_device(jobs):
    first, second = clients(jobs, [1, 2])
    assert (second.device_count(), second.local_device_count(), second.process_index()) == (3, 2, 1)
    assert [(it.id, it.process_index) for it in first.devices()] == [(0, 0), (1, 1), (2, 1)]
    assert second.local_devices() == second.devices()[1:]
    assert second.get_default_device_assignment(1) == second.devices()[1:2]
    assert second.get_default_device_assignment(2) == second.devices()[:2]
    buffer, remote = second.buffer_from_pyval(np.ones(2, np.float32)), second.devices()[0]
    assert buffer.device().id == ferrule.from_dlpack(np.ones(2), client=second).device().id == 1
    assert second.compile(replicated.summing()).execute([buffer])[0].to_py().tolist() == [1, 1]
    for use in (
        lambda: second.buffer_from_pyval(1, remote),
        lambda: buffer.copy_to_device(remote),
        lambda: second.make_cross_host_receive_buffers([buffer], remote),
        remote.memory_stats,
    ):
        with fails("INVALID_ARGUMENT", "cpu:0 is a device of node 0"):
            use()
    options = CompileOptions(num_replicas=2, device_assignment=[1, 2])
    elsewhere = first.compile(replicated.summing(), options)
    assert elsewhere.local_devices() == elsewhere.local_logical_device_ids() == []
    with fails("INVALID_ARGUMENT", "none of which is in this process"):
        elsewhere.execute_sharded_on_local_devices([[]])


def test_a_failed_replica_is_named_in_other_processes(jobs, transport):
    first, second = clients(jobs, [1, 2])
    huge = "tensor<4000000x4000000xf32>"
    too_large = second.compile(
        f"""func.func @main() -> (tensor<2xf32>, {huge}) {{
          %0 = stablehlo.constant dense<1.0> : tensor<2xf32>
          %1 = stablehlo.constant dense<1.0> : {huge}
          return %0, %1 : tensor<2xf32>, {huge} }}"""
    )
    good, bad = second.local_devices()
    shards = [second.buffer_from_pyval(np.ones(2, np.float32), good)]
    shards.append(too_large.execute([], bad)[0])
    waiting = launch(first)
    total = second.compile(replicated.summing(), CompileOptions(num_replicas=3))
    beside = total.execute_sharded_on_local_devices([shards])[0][0]
    for result in waiting, beside, launch(first):
        with fails("ABORTED", "replica 2 (device 2, on node 1) failed: RESOURCE_EXHAUSTED"):
            result.block_until_ready()


def test_a_process_that_never_launches_is_named(jobs):
    first, second, third = clients(jobs, [1, 1, 1], collective_timeout=3)
    results = [launch(first), launch(third)]
    for result in results:
        with fails("DEADLINE_EXCEEDED", "for replica 1 (device 1, on node 1)"):
            result.block_until_ready()
    with fails("DEADLINE_EXCEEDED"):
        launch(second).block_until_ready()


def test_a_process_that_leaves_is_named(jobs):
    first, second = clients(jobs, [1, 1])
    waiting = launch(first)
    del second
    with fails("UNAVAILABLE", "node 1", "closed its client"):
        waiting.block_until_ready()


def test_processes_that_launch_different_programs_are_told(jobs):
    first, second = clients(jobs, [1, 1])
    for result in launch(first), launch(second, replicated.summing().replace(".add", ".maximum")):
        with fails("INVALID_ARGUMENT", "another executable"):
            result.block_until_ready()


def test_buffers_cross_between_processes(jobs, transport):
    source = """
        sizes = [(), (0, 3), (5, 7), (3_000_000,)]
        def array(sizes, node):
            return np.random.default_rng(node).random(sizes).astype(ferrule.bfloat16_dtype())
        shapes = [(it, ferrule.bfloat16_dtype()) for it in sizes]
        made = cpu.make_cross_host_receive_buffers(shapes, cpu.local_devices()[-1])
        for at, (descriptor, _) in enumerate(made):
            client.key_value_set_bytes(f"{node}/{at}", descriptor)
        tokens = [
            cpu.buffer_from_pyval(array(sizes[at], node)).copy_to_remote_device(
                client.blocking_key_value_get_bytes(f"{(node + 1) % 3}/{at}", 120_000)
            )
            for at in reversed(range(len(sizes)))
        ]
        for (_, buffer), size in zip(made, sizes):
            assert buffer.device() == cpu.local_devices()[-1]
            np.testing.assert_array_equal(buffer.to_py(), array(size, (node - 1) % 3), strict=True)
        ferrule.ShardedToken(tokens).block_until_ready()
        client.wait_at_barrier("done", 120_000)
        print("done")
    """
    assert [it.finish() for it in workers(jobs, [1, 2, 1], source)] == [["done"]] * 3


def test_a_buffer_fails_when_its_sender_dies(jobs):
    source = """
        ((_, buffer),) = cpu.make_cross_host_receive_buffers([((2,), "f4")], cpu.local_devices()[0])
        print("waiting")
        try:
            buffer.block_until_ready()
        except ferrule.XlaRuntimeError as error:
            print(error)
    """
    first, second = workers(jobs, [1, 1], source)
    assert [first.line(), second.line()] == ["waiting"] * 2
    second.kill()
    assert first.finish()[0].startswith("UNAVAILABLE: node 1 is gone")


def test_a_descriptor_of_another_job_is_refused(client):
    other, buffer = ferrule.get_cpu_client(), client.buffer_from_pyval(np.ones(2))
    ((descriptor, _),) = other.make_cross_host_receive_buffers([buffer], other.devices()[0])
    with fails("INVALID_ARGUMENT", "another job"):
        buffer.copy_to_remote_device(descriptor)
