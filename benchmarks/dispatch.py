"""The cost of a cached `jit` call and of flattening, beside JAX; and the cost of tracing."""

import argparse
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import ferrule
from ferrule import ops, pytree

Call = Callable[[], object]


def microseconds(*calls: Call, seconds: float = 1.5) -> list[float]:
    """Each call's time in its best batch. Batches take turns, so that all meet the same machine."""

    def batch(call: Call, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    counts = [max(1, int(0.001 / min(batch(call, 3) for _ in range(3)))) for call in calls]
    best, deadline = [float("inf")] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        best = [min(low, batch(*each)) for low, *each in zip(best, calls, counts, strict=True)]
    return [1e6 * low for low in best]


def tree_of(leaves: list[Any]) -> Any:
    """A model's parameters: a list of dicts."""
    pairs = (leaves[at : at + 2] for at in range(0, len(leaves), 2))
    return [dict(zip("wb", pair, strict=False)) for pair in pairs]


def doubled(tree: Any) -> Any:
    return [{name: x + x for name, x in layer.items()} for layer in tree]


def finished(function: Callable[[Any], Any], tree: Any) -> None:
    function(tree)[-1]["w"].block_until_ready()


def beside_jax(client: ferrule.Client) -> None:
    print("| | Arrays | Ferrule | JAX | Ratio |\n|---|---|---|---|---|")
    for count in (1, 100):
        arrays = [np.full(8, number, np.float32) for number in range(count)]
        host = tree_of(arrays)
        ours = tree_of([*map(client.buffer_from_pyval, arrays)])
        theirs = tree_of([*map(jax.device_put, arrays)])
        our_jit = partial(finished, ferrule.jit(doubled, client=client))
        their_jit = partial(finished, jax.jit(doubled))
        # jax.tree_util.tree_flatten is a Python function around this.
        their_flatten = jax.tree_util.default_registry.flatten
        rows: dict[str, list[Call]] = {
            "`jit`, on buffers": [partial(our_jit, ours), partial(their_jit, theirs)],
            "`jit`, on NumPy arrays": [partial(our_jit, host), partial(their_jit, host)],
            "`flatten`": [partial(pytree.flatten, host), partial(their_flatten, host)],
            "`unflatten`": [
                partial(flatten(host)[1].unflatten, arrays)
                for flatten in (pytree.flatten, their_flatten)
            ],
        }
        for name, calls in rows.items():
            a, b = microseconds(*calls)
            print(f"| {name} | {count} | {a:.2f} µs | {b:.2f} µs | {a / b:.2f} |")


def chain(steps: int, size: int) -> tuple[str, np.ndarray]:
    """Products with an elementwise op after each, so two kernels for each step."""
    builder = ferrule.XlaBuilder("chain")
    x = y = ops.Parameter(builder, 0, ferrule.Shape.array_shape(np.float32, (size, size)))
    for _ in range(steps):
        y = ops.Tanh(y @ x)
    text = ferrule.mlir.xla_computation_to_mlir_module(builder.build(y))
    return text, np.eye(size, dtype=np.float32)


def launcher(module: Any, text: str, array: np.ndarray) -> Call:
    client = module.get_cpu_client(num_threads=1)
    execute, arguments = client.compile(text).execute, [client.buffer_from_pyval(array)]
    return lambda: execute(arguments)[0].block_until_ready()


def tracing(other_build: str | None) -> None:
    modules: list[Any] = [ferrule]
    if other_build and (spec := importlib.util.spec_from_file_location("_native", other_build)):
        modules.append(importlib.util.module_from_spec(spec))
        spec.loader.exec_module(modules[1])
    print("\n| Products | Tracing off | The other build | Tracing on |\n|---|---|---|---|")
    for steps, size in ((1, 4), (100, 4), (10, 64)):
        # The placing of memory moves a time by a few percent, so each has several copies.
        calls = [launcher(it, *chain(steps, size)) for _ in range(6) for it in modules]
        times = microseconds(*calls, seconds=5)
        off, *other = (min(times[at :: len(modules)]) for at in range(len(modules)))
        with (
            tempfile.TemporaryDirectory() as folder,
            ferrule.profiler.trace(f"{folder}/trace.json"),
        ):
            (on,) = microseconds(calls[0], seconds=0.05)
        beside = f"{other[0]:.3f} µs" if other else ""
        print(f"| {steps} of {size}² | {off:.3f} µs | {beside} | {on:.2f} µs |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="FILE", help="the _native.abi3.so of another build")
    other = parser.parse_args().beside
    if not ferrule.is_optimized_build():
        raise SystemExit("this needs an optimized build")
    print(f"JAX {jax.__version__}, {len(os.sched_getaffinity(0))} cores\n")
    beside_jax(ferrule.get_cpu_client())
    tracing(other)
