"""The cost of a cached `jit` call and of flattening, beside JAX; and the cost of tracing."""

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import ferrule
from ferrule import _native, ops, profiler, pytree

Call = Callable[[], object]

# Its own span, and two for whether its kernels get theirs. The kernels themselves have none.
CHECKS_IN_A_LAUNCH = 3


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
    print("| | Arrays | Ferrule | JAX | Ratio |\n|---|--:|--:|--:|--:|")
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


def chain(x: ferrule.XlaOp) -> list[dict[str, ferrule.XlaOp]]:
    """200 of the smallest kernels."""
    y = x
    for _ in range(100):
        y = ops.Tanh(y @ x)
    return [{"w": y}]


def traced(call: Call) -> tuple[Counter[str], float]:
    """The spans of one call, by category, and the call's time while a trace is recorded."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        with profiler.trace(path):
            call()
        events = json.loads(path.read_text())["traceEvents"]
        with profiler.trace(path):
            (time_on,) = microseconds(call, seconds=0.03)
    return Counter(event["cat"] for event in events if event["ph"] == "X"), time_on


def tracing(client: ferrule.Client) -> None:
    """Two builds differ by more than 1% in the placing of code alone, so this counts the places
    where a call asks whether to record, and charges each the time of a whole span that is off."""
    check = microseconds(partial(_native.make_spans, 10_000))[0] / 10_000
    small, double = np.ones(8, np.float32), ferrule.jit(doubled, client=client)
    matrix = client.buffer_from_pyval(np.eye(4, dtype=np.float32))
    rows: dict[str, Call] = {
        "`jit`, on 1 buffer": partial(finished, double, tree_of([client.buffer_from_pyval(small)])),
        "`jit`, on 100 NumPy arrays": partial(finished, double, tree_of([small] * 100)),
        "200 kernels of 4 x 4": partial(finished, ferrule.jit(chain), matrix),
        "An upload of 8 floats": partial(client.buffer_from_pyval, small),
        "Reading them back": client.buffer_from_pyval(small).to_py,
    }
    print(f"\nA span that is not recorded takes {1000 * check:.2f} ns.\n")
    print("| Call | Tracing off | Checks | Their share | Tracing on |\n|---|--:|--:|--:|--:|")
    for name, call in rows.items():
        (off,), (spans, on) = microseconds(call), traced(call)
        checks = CHECKS_IN_A_LAUNCH * spans["launch"] + spans["transfer"]
        print(f"| {name} | {off:.2f} µs | {checks} | {checks * check / off:.2%} | {on:.2f} µs |")


if __name__ == "__main__":
    if not ferrule.is_optimized_build():
        raise SystemExit("this needs an optimized build")
    jax.config.update("jax_platforms", "cpu")
    print(f"JAX {jax.__version__}, {len(os.sched_getaffinity(0))} cores\n")
    beside_jax(ferrule.get_cpu_client())
    tracing(ferrule.get_cpu_client())
