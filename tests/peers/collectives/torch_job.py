"""A job for torchrun that runs each case on ferrule and on gloo, and prints what went wrong."""

import itertools
import json
import os
import sys
import time
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
CASES = []


def case(body):
    CASES.append((body.__name__, body))


def like_gloo(body):
    """The case gets a group, and what it returns must not depend on the backend."""

    def compare():
        results = []
        for group in dist.group.WORLD, GLOO:
            torch.manual_seed(RANK)
            results.append(body(group))
        assert_close(*results)

    CASES.append((body.__name__, compare))


def everyones(*shape):
    return torch.rand(SIZE, *shape, generator=torch.Generator().manual_seed(1))


@like_gloo
def reductions(group):
    results = []
    for op in "SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR":
        for x in [torch.randint(-9, 9, (33,))] + ([] if "B" in op else [torch.rand(70_000)]):
            dist.all_reduce(x, getattr(ReduceOp, op), group)
            results.append(x)
    pair, number = [torch.rand(3), torch.rand(2, 2)], torch.rand(5, dtype=torch.complex64)
    dist.all_reduce_coalesced(pair, group=group)
    dist.all_reduce(number, group=group)
    dist.all_reduce(parameter := nn.Parameter(torch.rand(())), group=group)
    return results, pair, number, parameter


@like_gloo
def movements(group):
    results = []
    for is_async in False, True:
        x, whole, options = (
            torch.rand(6),
            torch.rand(6 * SIZE),
            {"group": group, "async_op": is_async},
        )
        outputs = [torch.zeros(6 * SIZE) for _ in range(4)] + [torch.rand(6) for _ in range(3)]
        for work in [
            dist.all_gather(list(outputs[0].chunk(SIZE)), x, **options),
            dist.all_gather_into_tensor(outputs[1], x, **options),
            dist.gather(x, list(outputs[2].chunk(SIZE)) if RANK == 1 else None, 1, **options),
            dist.all_to_all_single(outputs[3], whole, **options),
            dist.scatter(outputs[4], list(whole.chunk(SIZE)) if RANK == 1 else None, 1, **options),
            dist.reduce_scatter_tensor(outputs[5], whole, **options),
            dist.broadcast(outputs[6], 2, **options),
            dist.barrier(**options),
        ]:
            assert work.wait() if is_async else work is None
        results += outputs
    return results


@like_gloo
def coalescing_manager(group):
    inputs, gathered = [torch.rand(SIZE), torch.rand(2 * SIZE)], []
    scattered = [torch.zeros(1), torch.zeros(2)]
    with dist._coalescing_manager(group):
        for x in inputs:
            gathered.append(torch.zeros(SIZE * len(x)))
            dist.all_gather_into_tensor(gathered[-1], x, group)
    with dist._coalescing_manager(group):
        for output, x in zip(scattered, inputs, strict=True):
            dist.reduce_scatter_tensor(output, x, group=group)
    lists = [[torch.zeros_like(x) for x in inputs] for _ in range(SIZE)]
    dist.all_gather_coalesced(lists, inputs, group)
    return gathered, scattered, lists


def train(model, data=lambda: torch.rand(4, 8)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(data()).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def network():
    return nn.Sequential(nn.Linear(8, 301), nn.BatchNorm1d(301), nn.Tanh(), nn.Linear(301, 5))


@like_gloo
def ddp(group):
    options = {"process_group": group, "bucket_cap_mb": 0.005}
    plain = DistributedDataParallel(network(), **options)
    careful = DistributedDataParallel(network(), find_unused_parameters=True, **options)
    sparse = DistributedDataParallel(nn.Embedding(20, 4, sparse=True), **options)
    return train(plain), train(careful), train(sparse, lambda: torch.randint(20, (RANK + 2,)))


@like_gloo
def ddp_with_a_hook_and_uneven_inputs(group):
    model = DistributedDataParallel(network(), process_group=group)
    model.register_comm_hook(group, fp16_compress_hook)
    with model.join():
        for _ in range(RANK + 1):
            model(torch.rand(4, 8)).mean().backward()
    return model.module[3].bias.grad.half()


@like_gloo
def fsdp2(group):
    torch.manual_seed(0)
    model, mesh = network(), DeviceMesh.from_group(group, "cpu")
    for module in model[0], model[3], model:
        fully_shard(module, mesh=mesh)
    torch.manual_seed(RANK)
    return [parameter.full_tensor() for parameter in train(model)]


@like_gloo
def dtensor(group):
    mesh = DeviceMesh.from_group(group, "cpu")
    a = distribute_tensor(torch.rand(7, 6), mesh, [Shard(1)])
    b = distribute_tensor(torch.rand(6, 5), mesh, [Shard(0)])
    mean = DTensor.from_local(torch.rand(6), mesh, [Partial("avg")])
    moved = [(a @ b).redistribute(mesh, [to]) for to in (Replicate(), Shard(0))]
    moved += [a.redistribute(mesh, [Shard(0)]), mean.redistribute(mesh, [Replicate()])]
    return [x.to_local() + 0 for x in moved]


@case
def objects():
    gathered, message, mine = [None] * SIZE, [{"from": RANK}], [None]
    dist.all_gather_object(gathered, "x" * RANK)
    dist.broadcast_object_list(message, 1)
    dist.scatter_object_list(mine, list(range(SIZE)) if RANK == 0 else None)
    assert (gathered, message, mine) == (["x" * r for r in range(SIZE)], [{"from": 1}], [RANK])
    if RANK == 0:
        dist.send_object_list(["hello"], 1)
    elif RANK == 1:
        assert dist.recv_object_list(mine, 0) == 0 and mine == ["hello"]


@case
def subgroups():
    pair, x = dist.new_group([0, 2]), torch.tensor([RANK + 1])
    if RANK != 1:
        assert dist.get_backend(pair) == "ferrule"
        dist.all_reduce(x, group=pair)
        dist.destroy_process_group(pair)
    assert x.item() == (2 if RANK == 1 else 4)
    mesh = init_device_mesh("cpu", (1, SIZE), mesh_dim_names=("outer", "inner"))
    assert distribute_tensor(torch.ones(7), mesh["inner"], [Shard(0)]).sum().full_tensor() == 7


@case
def messages():
    for count, (to, source) in itertools.product([1, 300_000], [(NEXT, PREVIOUS), (RANK, RANK)]):
        data, got = everyones(count), torch.zeros(count)
        ops = [dist.P2POp(dist.isend, data[RANK], to), dist.P2POp(dist.irecv, got, source)]
        assert all(work.wait() for work in dist.batch_isend_irecv(ops))
        assert torch.equal(got, data[source])
    if RANK == 0:
        got = torch.zeros(1)
        assert all(dist.recv(got, tag=3) == got.item() for _ in range(SIZE - 1))
    else:
        dist.send(torch.tensor([float(RANK)]), 0, tag=3)


@case
def code_written_for_nccl():
    data = everyones(6 * SIZE)
    dist.all_reduce(half := data[RANK].bfloat16(), ReduceOp.AVG)
    assert_close(half, data.bfloat16().float().mean(0).bfloat16())
    dist.all_reduce(flags := data[RANK] < 0.3)
    assert torch.equal(flags, (data < 0.3).any(0))

    uneven = [data[:, : rank + 1] for rank in range(SIZE)]
    dist.reduce_scatter(total := torch.zeros(RANK + 1), [part[RANK] for part in uneven])
    assert_close(total, uneven[RANK].sum(0))
    dist.all_gather(lists := [torch.zeros(r + 1) for r in range(SIZE)], uneven[RANK][RANK])
    assert_close(lists, [uneven[r][r] for r in range(SIZE)])
    lists = [torch.zeros(RANK + 1) for _ in range(SIZE)]
    dist.all_to_all(lists, [part[RANK] for part in uneven])
    assert torch.equal(torch.stack(lists), uneven[RANK])
    sent, rows = torch.cat([part[RANK] for part in uneven]), torch.zeros(SIZE * (RANK + 1), 1)
    dist.all_to_all_single(rows, sent[:, None], [RANK + 1] * SIZE, list(range(1, SIZE + 1)))
    assert torch.equal(rows.view(SIZE, -1), uneven[RANK])


@case
def views_and_the_inputs_of_reduce():
    data = everyones(4, 6)
    x, expected = data[RANK].clone(), data[RANK].clone()
    dist.all_reduce(x[:, ::2].T)
    expected[:, ::2] = data[:, :, ::2].sum(0)
    assert_close(x, expected)
    dist.reduce(x := data[RANK].clone(), 1)
    assert_close(x, data.sum(0) if RANK == 1 else data[RANK])


@case
def polling_and_futures():
    work = dist.all_reduce(x := torch.ones(500_000), async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert x.eq(SIZE).all()
    future = dist.all_reduce(x, async_op=True).get_future()
    assert future.then(lambda done: done.value()[0][0] + 1).wait() == SIZE**2 + 1
    dist.monitored_barrier(timeout=timedelta(seconds=120))


@case
def a_callback_may_wait_for_another_future():
    x = torch.ones(4)

    def reduce_later():
        time.sleep(0.3 if RANK == 0 else 0)  # so that the others' futures are still pending
        return dist.all_reduce(x, async_op=True).get_future()

    reduce_later().then(lambda _: reduce_later().wait()).wait()
    assert x.eq(SIZE**2).all()


def failure(call):
    try:
        call()
    except RuntimeError as error:
        return str(error)
    raise AssertionError("it did not fail")


@case
def failures_reach_callers_futures_and_ddp():
    group = dist.new_group()
    text = failure(lambda: dist.all_reduce(torch.ones(1 + (RANK == 2)), group=group))
    assert "rank 2 called allreduce(2 x f32, sum)" in text, text
    future = dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
    assert "the ranks disagree" in failure(future.wait)

    group = dist.new_group()
    model = DistributedDataParallel(network(), process_group=group)
    loss = model(torch.rand(4, 8)).sum()
    dist.barrier()
    if RANK == 1:
        group.abort()
    assert "rank 1 aborted the group" in failure(loss.backward)


@case
def our_own_group_takes_torch_stores_and_tensors():
    from ferrule.distributed import ProcessGroup

    with ProcessGroup(dist.distributed_c10d._get_default_store(), RANK, SIZE) as group:
        group.allreduce(x := torch.ones(3, 2, dtype=torch.bfloat16).T).wait()
    assert x.eq(SIZE).all()


assert "ferrule" not in sys.modules, "torch must find the backend by its entry point"
dist.init_process_group("ferrule", timeout=timedelta(seconds=120))
GLOO = dist.new_group(backend="gloo", timeout=timedelta(seconds=120))
problems = {}
for name, body in CASES:
    problems[name] = None
    try:
        body()
    except Exception:
        problems[name] = traceback.format_exc()
dist.destroy_process_group()
with open(f"{sys.argv[1]}/{RANK}.json", "w") as report:
    json.dump(problems, report)
