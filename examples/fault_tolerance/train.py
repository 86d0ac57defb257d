"""One worker of a data-parallel job that can lose any of its processes at any moment.

All that matters lives in the coordinator, and every step can be done twice with the same result.
"""

import hashlib
import time

import numpy as np
from numpy.typing import NDArray

import ferrule

STEPS = 160
TIMEOUT_MS = 300_000

# The squared error of a linear model, and its gradient.
GRADIENT = """
func.func @main(%w: tensor<16xf32>, %x: tensor<32x16xf32>, %y: tensor<32xf32>)
    -> (tensor<f32>, tensor<16xf32>) {
  %guess = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<32x16xf32>, tensor<16xf32>) -> tensor<32xf32>
  %error = stablehlo.subtract %guess, %y : tensor<32xf32>
  %loss = stablehlo.dot_general %error, %error, contracting_dims = [0] x [0]
      : (tensor<32xf32>, tensor<32xf32>) -> tensor<f32>
  %gradient = stablehlo.dot_general %error, %x, contracting_dims = [0] x [0]
      : (tensor<32xf32>, tensor<32x16xf32>) -> tensor<16xf32>
  return %loss, %gradient : tensor<f32>, tensor<16xf32>
}
"""


def batch(step: int, node: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Depends only on its arguments, so a replacement sees what the dead worker would have."""
    random = np.random.default_rng([step, node])
    x = random.standard_normal((32, 16), dtype=np.float32)
    return x, x @ np.arange(16, dtype=np.float32) + random.standard_normal(32, dtype=np.float32)


def restore(job: ferrule.DistributedRuntimeClient) -> tuple[int, NDArray[np.float32]]:
    try:
        saved = job.key_value_try_get_bytes(f"checkpoint/{job.node_id}")
    except ferrule.XlaRuntimeError as error:
        if error.code != "NOT_FOUND":
            raise
        return 0, np.zeros(16, np.float32)
    return int.from_bytes(saved[:8]), np.frombuffer(saved[8:], np.float32)


def main() -> None:
    cpu = ferrule.get_cpu_client()
    program = cpu.compile(GRADIENT)
    with ferrule.distributed.initialize() as job:
        me, nodes = job.node_id, range(job.num_nodes or 1)
        first, weights = restore(job)
        print(f"from step {first}", flush=True)
        for step in range(first, STEPS):
            arguments = [cpu.buffer_from_pyval(array) for array in (weights, *batch(step, me))]
            loss, gradient = map(np.asarray, program.execute(arguments))
            time.sleep(0.01)  # Stands for the work of a real model.

            job.key_value_set_bytes(f"step/{step}/{me}", gradient.tobytes(), allow_overwrite=True)
            for node in nodes:
                part = job.blocking_key_value_get_bytes(f"step/{step}/{node}", TIMEOUT_MS)
                weights = weights - np.float32(3e-4) * np.frombuffer(part, np.float32)

            saved = (step + 1).to_bytes(8) + weights.tobytes()
            job.key_value_set_bytes(f"checkpoint/{me}", saved, allow_overwrite=True)
            # Every node has begun this step, so none can fall back to the one before.
            job.key_value_delete(f"step/{step - 1}")
            if step % 20 == 0:
                print(f"step {step} loss {loss / 32:.3f}", flush=True)
        print(f"weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}", flush=True)


if __name__ == "__main__":
    main()
