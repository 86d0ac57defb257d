"""Three workers. The first runs the cases, and writes what went wrong in each."""

import asyncio
import copy
import gc
import json
import os
import random
import sys
import time
import traceback
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.jit._script import script
from torch.testing import assert_close

import ferrule
from ferrule import rpc
from ferrule.rpc import autograd
from ferrule.rpc.optim import DistributedOptimizer

NAMES = ["main", "a", "b"]
CASES = []


def case(function):
    CASES.append(function)
    return function


def echo(value):
    return value


def count(key):
    return int(rpc.get_debug_info()[key])


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


class Tagged(torch.Tensor):
    pass


@case
def tensors_arrive_as_they_were():
    grid = torch.arange(300 * 200.0).reshape(300, 200)
    tagged = grid.as_subclass(Tagged)
    tagged.tag = "kept"
    dtypes = torch.bool, torch.int8, torch.float64, torch.bfloat16, torch.complex64
    tensors = [
        *(grid.to(dtype) for dtype in dtypes),
        *(grid[0, 1], grid[:0], grid[:1, 5], grid[3:5], grid.T, grid[:, ::7], grid[:3, :2]),
        grid[0].expand(50, 200),
        grid.reshape(2, 3, 50, 200).to(memory_format=torch.channels_last),
        torch.complex(grid, grid).conj(),
        torch.complex(grid, grid).conj().imag,
        grid.clone().requires_grad_() * 2,
        nn.Parameter(grid),
        nn.Parameter(grid.int(), requires_grad=False),
        tagged,
        grid.to_sparse(),
        grid.to_sparse_csr(),
    ]
    for to in "a", "main":
        backs = rpc.rpc_sync(to, echo, ({"in": tensors},))["in"]
        for tensor, back in zip(tensors, backs, strict=True):
            assert (type(back), back.requires_grad) == (type(tensor), tensor.requires_grad)
            assert_close(back, tensor, rtol=0, atol=0)
        assert backs[9].stride() == grid.T.stride() and backs[-3].tag == "kept"
        backs[8].add_(1)
        assert grid[3, 0] == 600
    grid.resize_(1 << 20)
    model = nn.Linear(3, 2)
    assert_close(rpc.remote("a", echo, (model,)).to_here().state_dict(), model.state_dict())


def shared_bytes_of(value):
    before = count("agent.bytes_sent"), count("agent.bytes_sent_in_shared_memory")
    back = rpc.rpc_sync("a", echo, (value,))
    shared = count("agent.bytes_sent_in_shared_memory") - before[1]
    assert count("agent.bytes_sent") - before[0] - shared < 1000
    return back, shared


class Reassigner:
    """Does during a call's pickling what another thread may do at that time."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        self.tensor.data = torch.zeros(1)
        return int, ()


@case
def a_tensor_may_get_other_memory_while_it_is_sent():
    # So large that freeing it unmaps it.
    tensor = torch.ones(10 << 20)
    assert rpc.rpc_sync("a", echo, ((tensor, Reassigner(tensor)),))[0].min() == 1


@case
def tensors_travel_outside_the_pickle():
    grid = torch.rand(512, 512)
    for tensor in grid, grid[:, ::4], nn.Parameter(grid):
        assert shared_bytes_of([tensor])[1] == tensor.nbytes


def is_in_shared_memory(array):
    maps = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in maps if "memfd:" in line]
    return any(int(low, 16) <= array.unsafe_buffer_pointer() < int(end, 16) for low, end in spans)


def jax_device(array):
    return array.device.id


@case
def jax_arrays_arrive_as_jax_arrays():
    import jax
    import jax.numpy as jnp

    large = jnp.asarray(np.arange(1 << 16, dtype=np.float32))
    assert shared_bytes_of(large)[1] == large.nbytes
    weak = jnp.asarray(2.0), jnp.full((2, 3), 0.5).at[0, 1].set(-0.25), jnp.full(2, 7)
    assert all(array.weak_type for array in weak)
    for array in large, large.astype(jnp.bfloat16), jnp.zeros((0, 2), bool), *weak:
        back = rpc.rpc_sync("a", echo, (array,))
        assert isinstance(back, jax.Array) and jax.typeof(back) == jax.typeof(array)
        assert np.array_equal(back, array)
    assert is_in_shared_memory(rpc.rpc_sync("a", echo, (large,)))
    key = rpc.rpc_sync("a", echo, (jax.random.key(3),))
    assert np.array_equal(jax.random.key_data(key), [0, 3])
    with jax.enable_x64(), pytest.raises(RuntimeError, match="x64"):
        rpc.rpc_sync("a", echo, (jnp.asarray(np.ones(2)),))

    # The map to "main" itself takes device 1 to device 0, and its inverse brings results back.
    second = jax.device_put(large, jax.devices()[1])
    assert rpc.rpc_sync("main", jax_device, (second,)) == 0
    assert rpc.rpc_sync("main", echo, (second,)).device == second.device


def device_of(tensor):
    return str(tensor.device)


@case
def a_device_with_no_map_is_an_error():
    # torch's "meta" stands in for a GPU: it is a device that is not the host.
    tensor = torch.empty(3, device="meta")
    with pytest.raises(RuntimeError, match=r"on meta:0 cannot go to 'a'.*set_device_map"):
        rpc.rpc_sync("a", echo, ([tensor],))
    with pytest.raises(RuntimeError, match=r"on meta:0 cannot go to 'main'"):
        rpc.rpc_sync("a", torch.empty, (3,), {"device": "meta"})
    assert rpc.rpc_sync("a", rpc.rpc_sync, ("a", echo, ("no tensor",))) == "no tensor"
    assert rpc.rpc_sync("b", rpc.rpc_sync, ("b", device_of, (torch.ones(3),))) == "meta"
    options = rpc.TensorPipeRpcBackendOptions(device_maps={"a": {0: torch.device("cuda", 1)}})
    with pytest.raises(ValueError, match="one-to-one"):
        options.set_device_map("a", {"cuda:2": 1})


def scaled_sum(x: torch.Tensor, y: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    return (x + y) * scale


@case
def builtins_and_torchscript():
    x, scripted = torch.arange(4.0), script(scaled_sum)
    for function in torch.add, torch.Tensor.add, torch.ops.aten.add, torch.ops.aten.add.Tensor:
        assert_close(rpc.rpc_sync("a", function, (x, x), {"alpha": 2}), 3 * x)
    assert_close(rpc.rpc_sync("a", scripted, (x, x)), 4 * x)
    assert_close(rpc.remote("a", scripted, (x,), {"y": x, "scale": 3.0}).to_here(), 6 * x)
    module = script(nn.Linear(4, 2))
    assert_close(rpc.remote("a", echo, (module,)).rpc_sync().forward(x), module(x))


@rpc.functions.async_execution
def collect(to, values):
    futures = [rpc.rpc_async(to, echo, (value,)) for value in values]
    return torch.futures.collect_all(futures).then(lambda it: [f.wait() for f in it.wait()])


def bounce(depth):
    if depth == 0:
        return 0
    return 1 + torch.futures.wait_all([rpc.rpc_async("a", bounce, (depth - 1,))])[0]


async def awaited():
    return await rpc.rpc_async("a", echo, (1,))


@case
def futures_are_torchs_too():
    future = rpc.rpc_async("a", echo, (1,))
    futures = [future, future.then(lambda it: it.wait() + 1), rpc.Future()]
    assert all(
        isinstance(it, torch.futures.Future) and isinstance(it, rpc.Future) for it in futures
    )
    futures[2].set_result(3)
    assert torch.futures.wait_all(futures) == [1, 2, 3]
    with pytest.raises(ValueError, match="'x'"):
        torch.futures.wait_all([future, rpc.rpc_async("a", int, ("x",))])
    assert rpc.rpc_sync("a", collect, ("b", [1, 2])) == [1, 2]
    assert bounce(40) == 40 and asyncio.run(awaited()) == 1


@case
def a_failed_future_does_not_keep_its_waiters_frame():
    def wait(how):
        local, future = torch.ones(1), rpc.rpc_async("a", int, ("x",))
        with pytest.raises(ValueError):
            how(future)
        return weakref.ref(local)

    kept = [wait(rpc.Future.wait), wait(lambda it: torch.futures.wait_all([it]))]
    until(lambda: gc.collect() >= 0 and all(local() is None for local in kept))


@case
def wait_all_reports_a_lost_worker_before_the_other_calls_end():
    lost = rpc.Future()
    lost.set_exception(ferrule.XlaRuntimeError("UNAVAILABLE: it has died"))
    collected = torch.futures.collect_all([lost, pending := rpc.Future()])
    assert collected.done()
    with pytest.raises(ferrule.XlaRuntimeError, match="died"):
        torch.futures.wait_all([lost, pending])


class Layer:
    def __init__(self, module):
        self.module = module

    def forward(self, x):
        return self.module(x.to_here() if isinstance(x, rpc.RRef) else x)

    def parameter_rrefs(self):
        return [rpc.RRef(parameter) for parameter in self.module.parameters()]

    def gradients(self, context_id):
        assert all(parameter.grad is None for parameter in self.module.parameters())
        return [autograd.get_gradients(context_id)[it] for it in self.module.parameters()]


def make_layers():
    torch.manual_seed(0)
    modules = [nn.Sequential(nn.ReLU(inplace=True), nn.Linear(5, 5), nn.Tanh()) for _ in NAMES]
    return modules, [rpc.remote(*it) for it in zip(NAMES, [Layer] * 3, zip(modules), strict=True)]


@case
def gradients_equal_those_of_one_process():
    modules, layers = make_layers()
    x = torch.randn(7, 5, requires_grad=True)
    # Forty residual steps have 2^40 paths, so each crossing must be taken only once.
    expected = x
    for step in range(40):
        expected = expected + modules[step % 3](modules[(step + 1) % 3](expected.clone()).clone())
    expected.square().mean().backward()
    wanted, x.grad = x.grad, None
    with autograd.context() as context_id:
        y = x
        for step in range(40):
            hidden = layers[(step + 1) % 3].remote().forward(y)
            y = y + layers[step % 3].rpc_async().forward(hidden).wait()
        unused = layers[1].rpc_sync().forward(y)
        autograd.backward(context_id, [y.square().mean()])
        assert x.grad is None and unused.requires_grad
        assert_close(autograd.get_gradients(context_id)[x], wanted)
        for module, layer in zip(modules, layers, strict=True):
            gradients = layer.rpc_sync().gradients(context_id)
            assert_close(gradients, [it.grad for it in module.parameters()])
        assert [rpc.rpc_sync(it, count, ("num_current_backward_passes",)) for it in NAMES] == [
            0
        ] * 3
    with pytest.raises(RuntimeError, match="no autograd context"):
        autograd.get_gradients(context_id)
    for name in NAMES:
        until(lambda: rpc.rpc_sync(name, count, ("num_autograd_contexts",)) == 0)  # noqa: B023


@rpc.functions.async_execution
def square_then_triple(x):
    first = rpc.rpc_async("b", torch.square, (x,))
    return first.then(lambda it: rpc.rpc_sync("main", torch.mul, (it.wait(), 3)))


async def halve(x):
    return await rpc.rpc_async("b", torch.mul, (x, 0.5))


def gradient_of(rref, context_id):
    return autograd.get_gradients(context_id)[rref.local_value()]


@case
def gradients_flow_by_every_route():
    x, weight = torch.arange(3.0, requires_grad=True), nn.Parameter(torch.ones(3))
    table = nn.Embedding(4, 3, sparse=True)
    with autograd.context() as context_id:
        theirs = rpc.remote("a", torch.ones, (3,), {"requires_grad": True})
        parts = [
            rpc.rpc_sync("a", square_then_triple, (x,)),
            rpc.rpc_sync("a", halve, (x,)),
            rpc.rpc_sync("b", torch.mul, (weight, x)),
            rpc.rpc_sync("b", torch.chunk, (x, 3))[1],
            theirs.to_here() * 5,
            rpc.rpc_sync("a", table, (torch.tensor([2]),)),
        ]
        autograd.backward(context_id, [part.sum() for part in parts])
        gradients = autograd.get_gradients(context_id)
        assert_close(gradients[x], 6 * x + 1.5 + torch.tensor([0, 1, 0]))
        assert_close(gradients[weight], x)
        assert gradients[table.weight].to_dense().sum(dim=1).tolist() == [0, 0, 3, 0]
        assert_close(rpc.rpc_sync("a", gradient_of, (theirs, context_id)), torch.full([3], 5.0))

    with autograd.context() as context_id:
        total = rpc.remote("a", torch.dot, (x, x))
        total.backward(context_id, retain_graph=True)
        total.backward(context_id)
        assert_close(autograd.get_gradients(context_id)[x], 4 * x)
        with pytest.raises(TypeError, match="list of tensors"):
            autograd.backward(context_id, 2 * x)
        with pytest.raises(RuntimeError, match="scalar"):
            autograd.backward(context_id, [x])
        with pytest.raises(RuntimeError, match="another autograd context"):
            autograd.backward(context_id, [parts[0].sum()])
    with pytest.raises(RuntimeError, match=r"autograd\.backward"):
        parts[1].sum().backward()
    rpc.RRef(x.sum()).backward()
    assert_close(x.grad, torch.ones(3))


@case
def no_gradient_flows_through_a_call_under_no_grad():
    x, layer = torch.ones(5, requires_grad=True), rpc.remote("a", Layer, (nn.Linear(5, 5),))
    calls = [
        lambda: layer.rpc_sync().forward(x),
        lambda: layer.rpc_async().forward(x).wait(),
        lambda: layer.remote().forward(x).to_here(),
    ]
    for mode in torch.no_grad, torch.inference_mode:
        with autograd.context() as context_id:
            with mode():
                targets = [call() for call in calls]
            autograd.backward(context_id, [(x * sum(targets)).sum()])
            assert_close(autograd.get_gradients(context_id)[x], sum(targets))
            assert rpc.rpc_sync("a", autograd.get_gradients, (context_id,)) == {}

    with autograd.context() as context_id:
        future = rpc.rpc_async("a", torch.mul, (x, 3))
        with torch.inference_mode():
            y = future.wait()
        autograd.backward(context_id, [y.square().sum()])
        assert_close(autograd.get_gradients(context_id)[x], 18 * x)


def clipped(tensor):
    tensor.register_hook(lambda gradient: gradient.clamp(-0.3, 0.3))
    return tensor


def mix(x, y, is_clipped):
    hidden = torch.sin(x) * y + x
    hidden = clipped(hidden) if is_clipped else hidden
    return hidden.cos(), hidden * 0.9


def random_graph(seed, call):
    """Some leaves and a loss. Clipping the parts of a gradient is not clipping their sum."""
    draw = random.Random(seed)
    leaves = [torch.linspace(-1, at, 4, dtype=torch.float64).requires_grad_() for at in range(4)]
    values = [clipped(leaves[0]), leaves[1], leaves[2]]
    for _ in range(12):
        to, (x, y) = draw.choice([None, *NAMES]), draw.choices(values, k=2)
        arguments = x, y, draw.random() < 0.5
        results = mix(*arguments) if to is None else call(to, mix, arguments)
        values += [clipped(it) if draw.random() < 0.3 else it for it in results]
    return leaves, sum((it * leaves[3]).sum() for it in draw.sample(values[3:], 6))


@case
def hooks_see_whole_gradients():
    for seed in range(40):
        leaves, loss = random_graph(seed, lambda _, function, arguments: function(*arguments))
        loss.backward()
        with autograd.context() as context_id:
            theirs, loss = random_graph(seed, rpc.rpc_sync)
            autograd.backward(context_id, [loss])
            found = autograd.get_gradients(context_id)
        assert_close([found.get(it) for it in theirs], [it.grad for it in leaves])


@case
def micro_batches_go_through_their_graphs_once():
    weight, visits = torch.ones(3, requires_grad=True), []
    with autograd.context() as context_id:
        losses = []
        for at in range(4):
            x = torch.full([3], float(at), requires_grad=True)
            hidden = rpc.rpc_sync("a", torch.neg, (x,)) * weight
            hidden.register_hook(visits.append)
            losses.append(rpc.rpc_sync(NAMES[at % 3], torch.sum, (hidden,)))
        autograd.backward(context_id, [sum(losses)])
        assert_close(autograd.get_gradients(context_id)[weight], torch.full([3], -6.0))
    assert len(visits) == 4


@case
def the_optimizer_steps_as_one_process_would():
    modules, layers = make_layers()
    model, x = copy.deepcopy(nn.Sequential(*modules[1:])), torch.randn(7, 5)
    model[1][0].inplace = False
    rrefs = [rref for layer in layers[1:] for rref in layer.rpc_sync().parameter_rrefs()]
    ours = DistributedOptimizer(torch.optim.Adam, rrefs, lr=0.1)
    local = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(3):
        with autograd.context() as context_id:
            layers[2].remote().forward(layers[1].remote().forward(x)).remote().sum().backward(
                context_id
            )
            ours.step(context_id)
        local.zero_grad()
        model(x.clone()).sum().backward()
        local.step()
    assert_close([rref.to_here() for rref in rrefs], list(model.parameters()))
    with pytest.raises(ValueError, match="learning rate"):
        DistributedOptimizer(torch.optim.Adam, rrefs, lr=-1)


def make_pair():
    torch.manual_seed(1)
    body, head = nn.Linear(3, 3), nn.Linear(3, 1)
    head.bias.register_hook(lambda gradient: 3 * gradient)
    return body, head


def train_a_replica(shared):
    head = nn.parallel.DistributedDataParallel(make_pair()[1])
    x = torch.full([2, 3], dist.get_rank() + 1.0)
    for _ in range(2):
        with autograd.context() as context_id:
            autograd.backward(context_id, [head(shared.rpc_sync().forward(x)).sum()])
            gradients = [autograd.get_gradients(context_id)[it] for it in head.parameters()]
    assert all(it.grad is None for it in head.parameters())
    return gradients


@case
def data_parallel_replicas_get_the_mean_gradient():
    body, head = make_pair()
    shared = rpc.remote("a", Layer, (body,))
    futures = [rpc.rpc_async(name, train_a_replica, (shared,)) for name in NAMES]
    head(body(torch.full([2, 3], 2.0))).sum().backward()
    assert_close(torch.futures.wait_all(futures), [[it.grad for it in head.parameters()]] * 3)


def main():
    name = NAMES[int(os.environ["RANK"])]
    maps = {"main": {"main": {"cpu:1": "cpu"}}, "b": {"b": {"cpu": "meta"}}}.get(name)
    options = rpc.TensorPipeRpcBackendOptions(rpc_timeout=200, device_maps=maps)
    # A process group meets at the same address.
    dist.init_process_group("gloo")
    rpc.init_rpc(name, rpc_backend_options=options)
    if name == "main":
        report = {}
        for function in CASES:
            try:
                report[function.__name__] = function()
            except BaseException:
                report[function.__name__] = traceback.format_exc()
        Path(sys.argv[1]).write_text(json.dumps(report))
    rpc.shutdown()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
