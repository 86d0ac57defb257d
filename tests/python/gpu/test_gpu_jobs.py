"""Collectives between the nodes of a job, set up through a real coordinator.

The simulated NCCL joins the devices of one process, so each node is a thread with its own clients.
"""

import numpy as np
import pytest
import replicated
from jobs import fails, together

import ferrule

pytestmark = pytest.mark.simulated

SUM = """({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
})"""
PAIRS = "replica_groups = dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>"
ALL = "replica_groups = dense<[[2, 0, 3, 1]]> : tensor<1x4xi64>"
EVERY_PATTERN = f"""
func.func @main(%x: tensor<4xf32>) -> (
    tensor<4xf32>, tensor<2xf32>, tensor<16xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
) {{
  %0 = "stablehlo.all_reduce"(%x) {SUM} {{{ALL}}} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "stablehlo.reduce_scatter"(%x) {SUM} {{{PAIRS}, scatter_dimension = 0 : i64}}
    : (tensor<4xf32>) -> tensor<2xf32>
  %2 = "stablehlo.all_gather"(%x) {{{ALL}, all_gather_dim = 0 : i64}}
    : (tensor<4xf32>) -> tensor<16xf32>
  %3 = "stablehlo.all_to_all"(%x) {{
    {ALL}, split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = 4 : i64
  }} : (tensor<4xf32>) -> tensor<4xf32>
  %4 = "stablehlo.collective_broadcast"(%x) {{replica_groups = dense<[[3, 1]]> : tensor<1x2xi64>}}
    : (tensor<4xf32>) -> tensor<4xf32>
  %5 = "stablehlo.collective_permute"(%x) {{
    source_target_pairs = dense<[[0, 2], [2, 0], [1, 3]]> : tensor<3x2xi64>
  }} : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1, %2, %3, %4, %5
    : tensor<4xf32>, tensor<2xf32>, tensor<16xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}}"""


def launch(client):
    """Starts the program, and gives each local device's results."""
    executable = client.compile(EVERY_PATTERN, ferrule.CompileOptions(num_replicas=4))
    inputs = [
        client.buffer_from_pyval(np.arange(4, dtype=np.float32) + 10**device.id, device)
        for device in executable.local_devices()
    ]
    return list(zip(*executable.execute_sharded_on_local_devices([inputs]), strict=True))


def values(devices):
    return [[result.to_py().tolist() for result in results] for results in devices]


@pytest.fixture
def nodes(jobs):
    return jobs.connect(jobs.service(2).address, range(2))


def join(make_client, nodes, **options):
    ordinals = [[4], [5, 6, 7]]
    return together(
        nodes, lambda node: make_client(ordinals[node.node_id], distributed_client=node, **options)
    )


def test_collectives_span_nodes_and_match_the_cpu(make_client, nodes):
    expected = values(launch(ferrule.get_cpu_client(num_devices=4)))
    # A second client of each node meets the other's second.
    for _ in range(2):
        clients = join(make_client, nodes)
        assert [device.process_index for device in clients[0].devices()] == [0, 1, 1, 1]
        assert [client.local_device_count() for client in clients] == [1, 3]
        for _ in range(2):
            assert values(launch(clients[0]) + launch(clients[1])) == expected


def test_a_node_that_never_launches_fails_the_others_and_is_told(make_client, nodes):
    first, second = join(make_client, nodes, collective_timeout=3)
    with fails("DEADLINE_EXCEEDED", "replica 0", "node 0"):
        values(launch(first))
    with fails("ABORTED", "replica 0", "node 0"):
        values(launch(second))


def test_a_lost_node_ends_the_wait(make_client, nodes):
    first, _ = join(make_client, nodes)
    waiting = launch(first)
    nodes[1]._node.abort("its disk is full")
    with pytest.raises(ferrule.XlaRuntimeError, match="node 1"):
        values(waiting)


def test_random_collectives_match_numpy(make_client):
    replicated.check_many(make_client(range(4)), 0, small=6, large=0)
