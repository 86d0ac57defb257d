"""Times each workload on XLA:CPU and on ferrule, in one process, and prints a JSON line for each.

python measure.py SUITE [--default-malloc] [--memory SYSTEM] [NAME ...]
"""

import argparse
import ctypes
import importlib
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

ROUNDS = 5
ROUND_SECONDS = 0.08
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8

Call = Callable[[], list[Any]]


def keep_freed_pages() -> None:
    """Left alone, glibc returns XLA's large buffers to the kernel, and they fault back in."""
    options = (M_MMAP_THRESHOLD, 1 << 30), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)
    for option, value in options:
        ctypes.CDLL(None).mallopt(option, value)


class Program:
    """A workload with its arguments flattened."""

    def __init__(self, make: Callable[..., Any]) -> None:
        import jax

        function, arguments = make(np.random.default_rng(0))
        self.leaves, tree = jax.tree.flatten(arguments)
        jax.config.update("jax_enable_x64", any(leaf.dtype == np.float64 for leaf in self.leaves))
        self.function = lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves)))
        self.lowered = jax.jit(self.function, keep_unused=True).lower(*self.leaves)

    def on_xla(self) -> tuple[Call, float]:
        import jax

        arrays = jax.device_put(self.leaves)
        compiled, seconds = timed(self.lowered.compile)
        return lambda: [result.block_until_ready() for result in compiled(*arrays)], seconds

    def on_ferrule(self, client: Any) -> tuple[Call, float]:
        text = self.lowered.as_text()
        executable, seconds = timed(lambda: client.compile(text))
        buffers = [client.buffer_from_pyval(leaf, force_copy=True) for leaf in self.leaves]
        return lambda: [r.block_until_ready() for r in executable.execute(buffers)], seconds

    def product_flops(self) -> float:
        """Operations in products and convolutions, an f64 one counting as two."""
        import jax

        return sum(flops(jax.make_jaxpr(self.function)(*self.leaves).jaxpr))


def flops(jaxpr: Any) -> Iterator[float]:
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            (lhs, rhs), result = (v.aval for v in equation.invars), equation.outvars[0].aval
            numbers = parameters["dimension_numbers"]
            if name == "dot_general":
                terms = np.prod([lhs.shape[axis] for axis in numbers[0][0]])
            else:
                terms = rhs.size / rhs.shape[numbers.rhs_spec[0]]
                terms /= np.prod(parameters["lhs_dilation"])
            yield float(2 * result.size * terms * max(1, result.dtype.itemsize // 4))
        for inner in parameters.values():
            if hasattr(inner, "eqns"):
                yield parameters.get("length", 1) * sum(flops(inner))


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def seconds_per_call(call: Call) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while len(samples) < 2 or time.perf_counter() < deadline:
        samples.append(timed(call)[1])
    return statistics.median(samples)


def check(name: str, got: list[Any], want: list[Any]) -> None:
    for ours, theirs in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
        elif not np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs):
            raise AssertionError(f"{name}: the results differ")


def compare(name: str, program: Program, client: Any) -> dict[str, Any]:
    (xla, xla_compile), (ours, our_compile) = program.on_xla(), program.on_ferrule(client)
    results = ours()
    check(name, results, xla())
    rounds = [(seconds_per_call(xla), seconds_per_call(ours)) for _ in range(ROUNDS)]
    xla_run, our_run = map(statistics.median, zip(*rounds, strict=True))
    return {
        "xla": xla_run,
        "ferrule": our_run,
        "xla_compile": xla_compile,
        "ferrule_compile": our_compile,
        "bytes": sum(array.nbytes for array in [*program.leaves, *results]),
        "flops": program.product_flops(),
    }


def peak_growth(prepare: Callable[[], tuple[Call, float]]) -> dict[str, Any]:
    """How far resident memory rises above its level after compiling, over five calls."""
    call, _ = prepare()
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # starts the high-water mark afresh
    before = resident("VmRSS")
    for _ in range(5):
        call()
    return {"peak_bytes": resident("VmHWM") - before}


def resident(field: str) -> int:
    with open("/proc/self/status") as file:
        return next(1024 * int(line.split()[1]) for line in file if line.startswith(field))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["workloads", "variety"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--default-malloc", action="store_true", help="XLA as it comes")
    parser.add_argument("--memory", choices=["xla", "ferrule"], help="measure memory instead")
    options = parser.parse_args()
    if not options.default_malloc:
        keep_freed_pages()

    import jax

    import ferrule

    jax.config.update("jax_platforms", "cpu")
    jax.jit(lambda x: x * 2)(1.0)  # XLA's start-up is not compile time
    client, suite = ferrule.get_cpu_client(), importlib.import_module(options.suite).WORKLOADS
    for name in options.names or suite:
        program = Program(suite[name])
        if options.memory == "xla":
            figures = peak_growth(program.on_xla)
        elif options.memory:
            figures = peak_growth(lambda program=program: program.on_ferrule(client))
        else:
            figures = compare(name, program, client)
        print(json.dumps({"name": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
