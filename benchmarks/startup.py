"""From starting Python to a first compiled result, beside JAX."""

import os
import statistics
import subprocess
import sys
import time

ROUNDS = 11
SCRIPTS = {
    "NumPy alone": "import numpy as np; assert np.tanh(np.ones(8, np.float32))[0] > 0",
    "Ferrule": """
import ferrule, numpy as np
assert np.asarray(ferrule.jit(ferrule.ops.Tanh)(np.ones(8, np.float32)))[0] > 0
""",
    "JAX": """
import jax, numpy as np
assert np.asarray(jax.jit(jax.numpy.tanh)(np.ones(8, np.float32)))[0] > 0
""",
}


def seconds(script: str) -> float:
    """Until the child has its result. The clock is the system's, so both can read it."""
    command = [sys.executable, "-c", f"{script}\nimport time; print(time.monotonic())"]
    start = time.monotonic()
    return (
        float(subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"})) - start
    )


if __name__ == "__main__":
    rounds = [[seconds(script) for script in SCRIPTS.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print("| | Time | Of JAX's |\n|---|--:|--:|")
    for name, median in zip(SCRIPTS, medians, strict=True):
        print(f"| {name} | {1000 * median:.0f} ms | {median / medians[-1]:.2f} |")
