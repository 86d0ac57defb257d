"""Times collectives within `shard_map` programs on XLA:CPU and on ferrule, and prints a table.

python replicas.py [DEVICES ...]
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec
from measure import ROUNDS, keep_freed_pages, seconds_per_call

import ferrule

Body = Callable[[jax.Array], jax.Array]


def loop(x: jax.Array) -> jax.Array:
    return lax.fori_loop(0, 1000, lambda _, x: lax.pmean(x, "i"), x)


def shift(x: jax.Array) -> jax.Array:
    size = lax.axis_size("i")
    return lax.ppermute(x, "i", [(at, (at + 1) % size) for at in range(size)])


total = partial(lax.psum, axis_name="i")
# With the floats that each device has.
CASES: dict[str, tuple[Body, int]] = {
    "all_reduce, 32 B": (total, 8),
    "1,000 of those in a loop": (loop, 8),
    "all_reduce, 64 KiB": (total, 1 << 14),
    "all_reduce, 16 MiB": (total, 1 << 22),
    "reduce_scatter, 4 MiB": (partial(lax.psum_scatter, axis_name="i", tiled=True), 1 << 20),
    "all_gather, 1 MiB": (partial(lax.all_gather, axis_name="i", tiled=True), 1 << 18),
    "all_to_all, 4 MiB": (lambda x: lax.all_to_all(x, "i", 0, 0, tiled=True), 1 << 20),
    "collective_permute, 4 MiB": (shift, 1 << 20),
}


def compare(body: Body, length: int, count: int) -> list[float]:
    """The seconds for a launch and the wait for it, on ferrule and then on XLA."""
    mesh, spec = jax.sharding.Mesh(jax.devices()[:count], ["i"]), PartitionSpec("i")
    whole = np.random.default_rng(0).standard_normal(count * length, np.float32)
    x = jax.device_put(whole, jax.NamedSharding(mesh, spec))
    mapped = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False))
    client = ferrule.get_cpu_client(num_devices=count)
    executable = client.compile(mapped.lower(x).as_text())
    arguments = [list(map(client.buffer_from_pyval, np.split(whole, count), client.devices()))]

    def ours() -> list[Any]:
        (shards,) = executable.execute_sharded_on_local_devices(arguments)
        return [shard.block_until_ready() for shard in shards]

    def theirs() -> list[Any]:
        return [mapped(x).block_until_ready()]

    np.testing.assert_allclose(np.concatenate(ours()), theirs()[0], 1e-4, 1e-4)
    rounds = [[seconds_per_call(call) for call in (ours, theirs)] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def show(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", type=int, default=[2, 8])
    counts = parser.parse_args().devices
    keep_freed_pages()
    jax.config.update("jax_num_cpu_devices", max(counts))
    print("| On each device |", *(f"Ferrule, {count} devices | XLA |" for count in counts))
    print("| --- |", *["--: | --: |"] * len(counts))
    for name, (body, length) in CASES.items():
        pairs = [compare(body, length, count) for count in counts]
        cells = (f"{show(ours)} | {show(xla)} ({xla / ours:.1f}x) |" for ours, xla in pairs)
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()
