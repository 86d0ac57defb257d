"""Times the factorizations beside LAPACK in JAX, on the same lowered programs.

Run it on one core, with `taskset -c 0`. It counts the process's CPU time.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ferrule

FUNCTIONS: dict[str, Callable[[jax.Array], Any]] = {
    "lu": jax.lax.linalg.lu,
    "qr": jnp.linalg.qr,
    "eigh": jnp.linalg.eigh,
    "svd": jnp.linalg.svd,
    "eig": jnp.linalg.eig,
}
SHAPES = [(2000, 3, 3), (200, 16, 16), (100, 100), (400, 400)]


def seconds(call: Callable[[], object]) -> float:
    """The median of at least three calls, and of as many as a tenth of a second allows."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times)


def compare(client: ferrule.Client, function: Callable[[jax.Array], Any], a: Any) -> str:
    lowered = jax.jit(function).lower(a)
    ours, theirs = client.compile(lowered.as_text()), lowered.compile()
    buffer, array = client.buffer_from_pyval(a), jax.device_put(a)
    own = seconds(lambda: ours.execute([buffer])[0].block_until_ready())
    peer = seconds(lambda: jax.block_until_ready(theirs(array)))
    return f"{own * 1e3:.3g} ms ({peer / own:.1f}x)"


def main() -> None:
    client, rng = ferrule.get_cpu_client(), np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in SHAPES]
    print("| |", " | ".join("×".join(map(str, shape)) for shape in SHAPES), "|")  # noqa: RUF001
    print("|---|" + "--:|" * len(SHAPES))
    for name, function in FUNCTIONS.items():
        print(f"| {name} |", " | ".join(compare(client, function, a) for a in arrays), "|")


if __name__ == "__main__":
    main()
