"""All-reduce of float32 on one host: ferrule beside gloo and Open MPI. Prints microseconds.

Each figure is rank 0's median over a fixed number of blocking calls, in the better of two passes.
Open MPI is left out unless its compiler and headers are installed (libopenmpi-dev on Debian).
"""

import argparse
import multiprocessing
import os
import secrets
import shutil
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

SIZES = {"4 B": 4, "1 KiB": 1 << 10, "64 KiB": 1 << 16, "1 MiB": 1 << 20, "32 MiB": 1 << 25}


def repeats(size: int) -> int:
    return max(10, min(500, (64 << 20) // size))


def median_microseconds(call, count: int) -> float:
    samples = []
    for _ in range(count + 2):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[2:]) * 1e6


def run_rank(rank: int, ranks: int, folder: str, results) -> None:
    import torch
    import torch.distributed as dist

    import ferrule.torch

    store = dist.FileStore(f"{folder}/store", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    shared = dist.new_group(backend="ferrule")
    own = ferrule.distributed.ProcessGroup(store, rank, ranks, interface="lo")
    os.environ["FERRULE_TRANSPORT"] = "tcp"
    tcp = dist.new_group(backend="ferrule")
    systems = {
        "torch, gloo": lambda x: partial(dist.all_reduce, x),
        "torch, ferrule on TCP": lambda x: partial(dist.all_reduce, x, group=tcp),
        "torch, ferrule": lambda x: partial(dist.all_reduce, x, group=shared),
        "ProcessGroup": lambda x: partial(lambda a: own.allreduce(a).wait(), x.numpy()),
    }
    figures = {name: [float("inf")] * len(SIZES) for name in systems}
    for _ in range(2):
        for at, size in enumerate(SIZES.values()):
            for name, prepare in systems.items():
                call = prepare(x := torch.full([size // 4], rank + 1.0))
                call()
                assert x.eq(ranks * (ranks + 1) // 2).all(), f"{name} gave a wrong sum"
                x.zero_()
                figures[name][at] = min(figures[name][at], median_microseconds(call, repeats(size)))
    dist.destroy_process_group()
    if rank == 0:
        results.put(figures)


def open_mpi(ranks: int, folder: str) -> list[float] | None:
    program = f"{folder}/mpi"
    source = Path(__file__).with_name("collectives_mpi.c")
    if not shutil.which("mpicc") or subprocess.call(["mpicc", "-O2", source, "-o", program]):
        print("Open MPI is left out, since its program cannot be built.")
        return None
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    command += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", program]
    command += [str(number) for size in SIZES.values() for number in (size, repeats(size))]
    passes = [map(float, subprocess.check_output(command).split()) for _ in range(2)]
    return list(map(min, *passes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    ranks = parser.parse_args().ranks
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    os.environ["FERRULE_TOKEN"] = secrets.token_hex()
    context = multiprocessing.get_context("spawn")
    results = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            context.Process(target=run_rank, args=(rank, ranks, folder, results), daemon=True)
            for rank in range(ranks)
        ]
        for worker in workers:
            worker.start()
        while any(worker.exitcode != 0 for worker in workers):
            if any(worker.exitcode for worker in workers):
                raise SystemExit("a rank failed")
            time.sleep(0.2)
        figures = results.get()
        if times := open_mpi(ranks, folder):
            figures["Open MPI, from C"] = times
    print("| Size |", " | ".join(figures), "|")
    print("|---|" + "--:|" * len(figures))
    for at, label in enumerate(SIZES):
        print(f"| {label} |", " | ".join(f"{row[at]:,.1f}" for row in figures.values()), "|")


if __name__ == "__main__":
    main()
