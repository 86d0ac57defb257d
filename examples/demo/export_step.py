"""Export the training step that `ferrule demo` runs. This needs JAX; the demo does not.

python examples/demo/export_step.py > bindings/python/ferrule/demo/step.mlir
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

WORKERS = 2
WIDTHS = (2, 96, 96, 5)
BATCH = 256
LEARNING_RATE = 2e-3
LAYERS = list(pairwise(WIDTHS))
NUM_PARAMETERS = sum((inputs + 1) * outputs for inputs, outputs in LAYERS)


def predict(parameters: Array, points: Array) -> Array:
    """A perceptron whose weights lie in one vector, so that workers exchange a single array."""
    values, start = points, 0
    for inputs, outputs in LAYERS:
        layer = parameters[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
        values = values if start == 0 else jax.nn.gelu(values)
        values = values @ layer[:-1] * inputs**-0.5 + layer[-1]
        start += layer.size
    return values


def loss_and_accuracy(parameters: Array, points: Array, labels: Array) -> tuple[Array, Array]:
    scores = jax.nn.log_softmax(predict(parameters, points))
    loss = -jnp.take_along_axis(scores, labels[:, None], axis=1).mean()
    return loss, (scores.argmax(axis=1) == labels).mean()


def step(
    parameters: Array, mean: Array, variance: Array, points: Array, labels: Array
) -> tuple[Array, ...]:
    """What each worker does: find its batch's gradient, average all of them, and apply Adam."""
    evaluate = jax.value_and_grad(loss_and_accuracy, has_aux=True)
    (loss, accuracy), gradient = jax.lax.pmean(evaluate(parameters, points, labels), "workers")
    mean = 0.9 * mean + 0.1 * gradient
    variance = 0.99 * variance + 0.01 * gradient**2
    parameters -= LEARNING_RATE * mean / (jnp.sqrt(variance) + 1e-8)
    return parameters, mean, variance, loss, accuracy


def export() -> str:
    jax.config.update("jax_num_cpu_devices", WORKERS)
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ["workers"])
    whole, split = PartitionSpec(), PartitionSpec("workers")
    specs = whole, whole, whole, split, split
    # Without the check, JAX leaves each worker's gradient its own, for `step` to average.
    sharded = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)
    shardings = tuple(jax.NamedSharding(mesh, spec) for spec in specs)
    compiled = jax.jit(
        sharded, in_shardings=shardings, out_shardings=shardings[0], donate_argnums=(0, 1, 2)
    )
    vector = jax.ShapeDtypeStruct((NUM_PARAMETERS,), jnp.float32)
    points = jax.ShapeDtypeStruct((WORKERS * BATCH, WIDTHS[0]), jnp.float32)
    labels = jax.ShapeDtypeStruct((WORKERS * BATCH,), jnp.int32)
    lowered = compiled.lower(vector, vector, vector, points, labels)
    return f"// Written by examples/demo/export_step.py.\n{lowered.as_text()}"


if __name__ == "__main__":
    print(export(), end="")
