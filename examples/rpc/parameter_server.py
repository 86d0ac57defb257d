"""A parameter server: it averages one gradient from each trainer, steps, and answers them all."""

import os
import socket
import threading

import torch

import ferrule.rpc as rpc

TRAINERS, STEPS = 2, 60


class Server:
    def __init__(self) -> None:
        self.weights = torch.zeros(8)
        self.lock = threading.Lock()
        self.gradients: dict[int, torch.Tensor] = {}
        self.updated = torch.futures.Future()

    def get_weights(self) -> torch.Tensor:
        return self.weights

    # The trainers that are early wait on a future, and take up none of the server's threads.
    @rpc.functions.async_execution
    def update(self, trainer: int, gradient: torch.Tensor) -> torch.futures.Future:
        with self.lock:
            updated = self.updated
            self.gradients[trainer] = gradient
            if len(self.gradients) == TRAINERS:
                mean = sum(self.gradients[at] for at in range(TRAINERS)) / TRAINERS
                self.weights = self.weights - 0.1 * mean
                self.gradients, self.updated = {}, torch.futures.Future()
                updated.set_result(self.weights)
        return updated


def train(server: rpc.RRef, trainer: int) -> list[float]:
    x = torch.randn(64, 8, generator=torch.Generator().manual_seed(trainer))
    y = x @ torch.arange(8.0)
    weights, losses = server.rpc_sync().get_weights(), []
    for _ in range(STEPS):
        loss = (x @ weights.requires_grad_() - y).square().mean()
        loss.backward()
        weights = server.rpc_sync().update(trainer, weights.grad)
        losses.append(loss.item())
    return losses


def run(rank: int) -> None:
    rpc.init_rpc(f"trainer{rank}" if rank else "server", rank=rank, world_size=TRAINERS + 1)
    if rank == 0:
        server = rpc.RRef(Server())
        futures = [rpc.rpc_async(at + 1, train, args=(server, at)) for at in range(TRAINERS)]
        losses = torch.tensor(torch.futures.wait_all(futures)).mean(dim=0)
        print(f"loss {losses[0]:.6f} -> {losses[-1]:.6f}")
        print("weights", server.local_value().weights.tolist())
    rpc.shutdown()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    torch.multiprocessing.start_processes(run, nprocs=TRAINERS + 1, start_method="fork")
