"""A model in two stages on two workers. Micro-batches overlap, and gradients cross back."""

import os
import socket

import torch
from torch import nn

import ferrule.rpc as rpc
import ferrule.rpc.autograd as dist_autograd
from ferrule.rpc.optim import DistributedOptimizer

STEPS, MICRO_BATCHES = 30, 2


class Stage:
    def __init__(self, seed: int, *widths: int) -> None:
        torch.manual_seed(seed)
        inputs, hidden, outputs = widths
        self.net = nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))

    def forward(self, x: rpc.RRef) -> torch.Tensor:
        return self.net(x.to_here())

    def parameter_rrefs(self) -> list[rpc.RRef]:
        return [rpc.RRef(parameter) for parameter in self.net.parameters()]


def train() -> None:
    first = rpc.remote("stage1", Stage, args=(1, 4, 32, 16))
    second = rpc.remote("stage2", Stage, args=(2, 16, 32, 1))
    parameters = first.rpc_sync().parameter_rrefs() + second.rpc_sync().parameter_rrefs()
    optimizer = DistributedOptimizer(torch.optim.SGD, parameters, lr=0.05, momentum=0.9)
    x = torch.randn(128, 4, generator=torch.Generator().manual_seed(0))
    y = x.sum(dim=1, keepdim=True).tanh()
    losses = []
    for _ in range(STEPS):
        with dist_autograd.context() as context_id:
            # Activations go from the first stage straight to the second.
            hidden = [first.remote().forward(rpc.RRef(part)) for part in x.chunk(MICRO_BATCHES)]
            outputs = torch.futures.wait_all([second.rpc_async().forward(it) for it in hidden])
            loss = nn.functional.mse_loss(torch.cat(outputs), y)
            dist_autograd.backward(context_id, [loss])
            optimizer.step(context_id)
        losses.append(loss.item())
    print(f"loss {losses[0]:.6f} -> {losses[-1]:.6f}")


def run(rank: int) -> None:
    rpc.init_rpc(f"stage{rank}" if rank else "driver", rank=rank, world_size=3)
    if rank == 0:
        train()
    rpc.shutdown()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    torch.multiprocessing.start_processes(run, nprocs=3, start_method="fork")
