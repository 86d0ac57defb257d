"""Times whole scripts on JAX's own CPU and on ferrule, and checks that their results agree.

Each script knows nothing of ferrule. It prints its results, and how far two runs may differ.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

SCRIPTS = ["flax_training", "numpyro_nuts", "diffrax_solve", "eager_ops"]


def run(script: str, platforms: str) -> tuple[float, dict]:
    command = [sys.executable, str(Path(__file__).with_name(f"{script}.py"))]
    variables = os.environ | {"JAX_PLATFORMS": platforms}
    start = time.perf_counter()
    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - start, json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=SCRIPTS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print("| Script | XLA:CPU | Ferrule | Ratio | Largest difference |\n|---|--:|--:|--:|--:|")
    wrong = []
    for script in options.scripts:
        rounds = [(run(script, "cpu"), run(script, "ferrule,cpu")) for _ in range(options.rounds)]
        theirs, ours = (
            median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True)
        )
        (_, wanted), (_, found) = rounds[0]
        difference = np.abs(np.subtract(found["values"], wanted["values"]))
        if not (difference <= wanted["tolerance"]).all():
            wrong.append(script)
        cells = f"{theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f}x | {difference.max():.1g}"
        print(f"| {script} | {cells} |", flush=True)
    if wrong:
        sys.exit(f"the results differ: {wrong}")


if __name__ == "__main__":
    main()
