"""Times each workload on XLA:GPU and on ferrule's GPU client, in one process, and prints a table.

Both keep f32 products in f32, and neither has a cache of compiled kernels.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "cpu"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer", default="cuda", help="JAX's platform; cpu is for rehearsals")
    options = parser.parse_args()
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "FERRULE_CACHE_DIR": ""}
    os.environ["CUDA_CACHE_DISABLE"] = "1"

    import jax
    from measure import Program, compare
    from workloads import WORKLOADS

    import ferrule

    jax.config.update("jax_platforms", options.peer)
    jax.config.update("jax_default_matmul_precision", "highest")
    config = ferrule.GpuAllocatorConfig(memory_fraction=0.4)
    client = ferrule.get_gpu_client(allocator_config=config, allowed_devices=[0])
    # Loading the compilers and cuBLAS is not compile time.
    square = jax.numpy.ones((64, 64))
    start_up = jax.jit(lambda x: jax.numpy.tanh(x @ x)).lower(square)
    start_up.compile(), client.compile(start_up.as_text())

    print(f"{client.devices()[0].device_kind}, {client.platform_version}; ", end="")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Workload | XLA, µs | Ferrule, µs | XLA compile, ms | Ferrule compile, ms |")
    print("|---|--:|--:|--:|--:|")
    rows, failures = [], []
    for name in options.names or WORKLOADS:
        try:
            row = compare(name, Program(WORKLOADS[name]), client)
        except (AssertionError, ferrule.XlaRuntimeError) as error:
            failures.append(f"{name}: {error}")
            continue
        rows.append(row)
        runs = [f"{1e6 * row[system]:.0f}" for system in ("xla", "ferrule")]
        compiles = [f"{1e3 * row[f'{system}_compile']:.0f}" for system in ("xla", "ferrule")]
        print("|", " | ".join([name, *runs, *compiles]), "|", flush=True)
    for what, suffix in [("Run", ""), ("Compile", "_compile")] if rows else []:
        ratio = statistics.geometric_mean(r[f"ferrule{suffix}"] / r[f"xla{suffix}"] for r in rows)
        print(f"\n{what} time over XLA's, as a geometric mean: {ratio:.2f}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
