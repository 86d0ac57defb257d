"""Runs programs on four devices of XLA, and pickles their text and each device's data."""

import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)


def reductions(x):
    whole = (x * 100).astype(jnp.int32)
    sums = lax.psum((x, whole, whole.astype(jnp.int16)), "i")
    return *sums, lax.pmax(x, "i"), lax.pmin(whole, "i"), lax.pmean(x, "i")


def groups(x):
    pairs = [[0, 3], [2, 1]]
    return (
        lax.psum(x, "i", axis_index_groups=[[0], [1, 2, 3]]),
        lax.all_gather(x, "i", axis_index_groups=pairs),
        lax.psum_scatter(x, "i", axis_index_groups=pairs, tiled=True),
        lax.all_to_all(x, "i", 1, 0, axis_index_groups=pairs, tiled=True),
    )


def gathers(x):
    return lax.all_gather(x, "i", axis=1), lax.all_gather(x > 0, "i", axis=1, tiled=True)


def scatters(x):
    return lax.psum_scatter(x, "i"), lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True)


def swaps(x):
    return lax.all_to_all(x, "i", 0, 1), lax.all_to_all(x, "i", 1, 0, tiled=True)


def permutes(x):
    return lax.ppermute(x, "i", [(0, 2), (2, 1)]), lax.pshuffle(x, "i", [2, 0, 3, 1])


def ring(x):
    def pass_on(carried, _):
        carried = lax.ppermute(carried, "i", [(at, (at + 1) % 4) for at in range(4)])
        return carried + lax.axis_index("i"), lax.psum(carried.max(), "i")

    return lax.scan(pass_on, x, length=5)


def until_all_agree(x):
    return lax.while_loop(lambda x: lax.pmax(abs(x).max(), "i") > 0.1, lambda x: x / 2, x)


def branch(x):
    return lax.cond(lax.psum(x.sum(), "i") > 0, partial(lax.pmax, axis_name="i"), jnp.sin, x)


def gradient(x):
    def loss(x):
        normalized = x - lax.pmean(x.mean(0), "i")
        return jnp.tanh(lax.all_gather(normalized, "i", tiled=True) @ x.T).sum()

    return lax.pmean(jax.grad(loss)(x), "i")


def on_a_mesh(x):
    return (
        lax.psum(x, "j"),
        lax.all_gather(x, ("j", "i"), tiled=True),
        lax.all_to_all(x, "i", 1, 0, tiled=True),
        lax.psum_scatter(x, ("i", "j"), scatter_dimension=1, tiled=True),
        lax.ppermute(x, "j", [(0, 1), (1, 0)]) + lax.axis_index("i"),
    )


def record(function, x):
    def shards(array):
        ordered = sorted(array.addressable_shards, key=lambda shard: shard.device.id)
        return [np.asarray(shard.data) for shard in ordered]

    lowered = function.lower(x)
    return lowered.as_text(), [shards(x)], list(map(shards, jax.tree.leaves(function(x))))


def main(path):
    x = np.random.default_rng(0).standard_normal((4, 4, 8), np.float32)
    line = jax.sharding.Mesh(jax.devices(), ["i"])
    spread = jax.device_put(x, jax.NamedSharding(line, PartitionSpec("i")))
    functions = [reductions, groups, gathers, scatters, swaps, permutes]
    functions += [ring, until_all_agree, branch, gradient]
    programs = {f.__name__: record(jax.pmap(f, "i"), spread) for f in functions}
    for order in ("i", "j"), ("j", "i"):
        square, spec = np.reshape(jax.devices(), (2, 2)), PartitionSpec(*order)
        mesh = jax.sharding.Mesh(square, order)
        mapped = jax.shard_map(on_a_mesh, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        spread = jax.device_put(x.reshape(8, 16), jax.NamedSharding(mesh, spec))
        programs[f"mesh {order}"] = record(jax.jit(mapped), spread)
    Path(path).write_bytes(pickle.dumps(programs))


if __name__ == "__main__":
    main(sys.argv[1])
