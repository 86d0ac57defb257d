"""Actors walk a corridor and call back to a learner for each move. It learns by REINFORCE."""

import os
import random
import socket

import torch

import ferrule.rpc as rpc

ACTORS, ROUNDS = 2, 40
LENGTH, MOST_MOVES = 5, 20

Episode = list[tuple[int, int]]
"""Each place that an actor was in, and whether it went right from there."""


class Learner:
    def __init__(self) -> None:
        self.logits = torch.zeros(LENGTH, 2, requires_grad=True)

    def policy(self, place: int) -> torch.Tensor:
        return self.logits.detach()[place].softmax(dim=0)

    def learn(self, episodes: list[Episode]) -> None:
        mean = sum(map(len, episodes)) / len(episodes)
        log_odds = self.logits.log_softmax(dim=1)
        gain = sum((mean - len(it)) * log_odds[move] for it in episodes for move in it)
        (gradient,) = torch.autograd.grad(gain, self.logits)
        with torch.no_grad():
            self.logits += 0.02 * gradient


class Actor:
    def __init__(self, learner: rpc.RRef, seed: int) -> None:
        self.learner, self.random = learner, random.Random(seed)

    def play(self) -> Episode:
        place, episode = 0, []
        while place < LENGTH and len(episode) < MOST_MOVES:
            goes_right = self.random.random() < self.learner.rpc_sync().policy(place)[1].item()
            episode.append((place, int(goes_right)))
            place = max(place + (1 if goes_right else -1), 0)
        return episode


def train() -> None:
    learner = rpc.RRef(Learner())
    actors = [rpc.remote(f"actor{at}", Actor, args=(learner, at)) for at in range(1, ACTORS + 1)]
    moves = []
    for _ in range(ROUNDS):
        episodes = torch.futures.wait_all([actor.rpc_async().play() for actor in actors])
        learner.local_value().learn(episodes)
        moves += map(len, episodes)
    print(f"moves {sum(moves[:10]) / 10} -> {sum(moves[-10:]) / 10}")
    print("logits", learner.local_value().logits[:, 1].tolist())


def run(rank: int) -> None:
    rpc.init_rpc(f"actor{rank}" if rank else "learner", rank=rank, world_size=ACTORS + 1)
    if rank == 0:
        train()
    rpc.shutdown()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    torch.multiprocessing.start_processes(run, nprocs=ACTORS + 1, start_method="fork")
