"""Calls between two processes on one host: ferrule.rpc beside torch.distributed.rpc.

Prints microseconds: the median of a fixed number of calls, in the better of two passes.
"""

import importlib
import multiprocessing
import os
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

SYSTEMS = {
    "TensorPipe": ("torch.distributed.rpc", "auto"),
    "Ferrule": ("ferrule.rpc", "auto"),
    "Ferrule on TCP": ("ferrule.rpc", "tcp"),
}
SIZES = {"4 KiB": 1 << 12, "256 KiB": 1 << 18, "32 MiB": 1 << 25}


def echo(value: object) -> object:
    return value


def median_microseconds(call: Callable[[], object], count: int, pause: float = 0) -> float:
    samples = []
    for _ in range(count + 2):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[2:]) * 1e6


def measure(rpc: Any) -> dict[str, float]:
    def call(value: object = None) -> Any:
        return rpc.rpc_sync("callee", echo, args=(value,))

    def burst(count: int) -> None:
        futures = [rpc.rpc_async("callee", echo, args=(at,)) for at in range(count)]
        assert torch.futures.wait_all(futures) == list(range(count))

    def fetch() -> None:
        assert rpc.remote("callee", echo, args=(7,)).to_here() == 7

    items = rpc.remote("callee", list)
    figures = {
        "`rpc_sync`": median_microseconds(call, 1000),
        "`rpc_sync` after 5 ms of silence": median_microseconds(call, 100, pause=0.005),
        "`rpc_async` and `wait_all`, one call": median_microseconds(lambda: burst(1), 500),
        "`rpc_async` and `wait_all`, 1,000 calls": median_microseconds(lambda: burst(1000), 5),
        "`remote` and `to_here`": median_microseconds(fetch, 500),
        "A method through a proxy": median_microseconds(lambda: items.rpc_sync().copy(), 500),
    }
    for label, size in SIZES.items():
        x = torch.rand(size // 4)
        assert torch.equal(call(x), x), "the tensor came back changed"
        count = max(10, min(500, (64 << 20) // size))
        figures[f"{label} tensor, there and back"] = median_microseconds(lambda x=x: call(x), count)
    return figures


def run_worker(system: str, rank: int, folder: str, results: Any) -> None:
    module, os.environ["FERRULE_TRANSPORT"] = SYSTEMS[system]
    rpc = importlib.import_module(module)
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/meeting")
    rpc.init_rpc(("caller", "callee")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        results.put(measure(rpc))
    rpc.shutdown()


def run_pair(system: str) -> dict[str, float]:
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            context.Process(target=run_worker, args=(system, rank, folder, results), daemon=True)
            for rank in range(2)
        ]
        for worker in workers:
            worker.start()
        while any(worker.exitcode != 0 for worker in workers):
            if any(worker.exitcode for worker in workers):
                raise SystemExit(f"a worker of {system} failed")
            time.sleep(0.2)
    return results.get()


def main() -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TP_SOCKET_IFNAME="lo")
    os.environ["FERRULE_TOKEN"] = secrets.token_hex()
    torch.set_num_threads(1)
    passes = [{system: run_pair(system) for system in SYSTEMS} for _ in range(2)]
    print("| Work |", " | ".join(SYSTEMS), "|")
    print("|---|" + "--:|" * len(SYSTEMS))
    for label in passes[0]["Ferrule"]:
        times = [min(figures[system][label] for figures in passes) for system in SYSTEMS]
        print(f"| {label} |", " | ".join(f"{time:,.0f}" for time in times), "|")


if __name__ == "__main__":
    main()
