"""Train a small classifier on two devices with ferrule alone, and see where time and memory go."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
from ferrule import Shape, XlaBuilder, XlaOp, ops, profiler, pytree

DEVICES, POINTS, HIDDEN, STEPS = 2, 256, 16, 500

client = ferrule.get_cpu_client(num_devices=DEVICES)


@dataclass
class Model:
    """Two layers. The fields are arrays, buffers, or the values of a trace."""

    w1: Any
    b1: Any
    w2: Any
    b2: Any


def total(x: XlaOp) -> XlaOp:
    """The sum along the first axis."""
    adder = XlaBuilder("add")
    ops.Add(*(ops.Parameter(adder, number, Shape.scalar_shape(x.dtype)) for number in (0, 1)))
    return ops.Reduce(x.builder, [x], [0], adder.build(), [0])


def forward(model: Model, x: XlaOp) -> tuple[XlaOp, XlaOp]:
    hidden = ops.Tanh(x @ model.w1 + model.b1)
    return hidden, hidden @ model.w2 + model.b2


def report(replica: np.ndarray, number: np.ndarray, loss: np.ndarray) -> None:
    if replica == 0 and number % 50 == 0:
        print(f"step {number}: loss {loss:.4f}")


def step(model: Model, x: XlaOp, y: XlaOp, number: XlaOp, rate: XlaOp) -> Model:
    """One step of gradient descent, on this device's share of the points."""
    builder, count = x.builder, DEVICES * len(x)
    hidden, score = forward(model, x)
    loss = ops.CrossReplicaSum(total(ops.Log1p(ops.Exp(score)) - y * score)) / count
    operands = [ops.ReplicaId(builder), number, loss]
    client.emit_python_callback(report, builder, operands, [], has_side_effects=True)

    error = (ops.Logistic(score) - y) / count
    back = error[:, None] * model.w2 * (1 - hidden * hidden)
    gradients = [x.T @ back, total(back), error @ hidden, total(error)]
    values, structure = pytree.flatten(model)
    return structure.unflatten(
        value - rate * ops.CrossReplicaSum(gradient)
        for value, gradient in zip(values, gradients, strict=True)
    )


@ferrule.jit
def accuracy(model: Model, x: XlaOp, y: XlaOp) -> XlaOp:
    return total(((forward(model, x)[1] > 0) == (y > 0)).astype(np.float32)) / len(x)


def train(x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Model:
    shapes = (2, HIDDEN), (HIDDEN,), (HIDDEN,), ()
    values = [random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes]
    model = Model(*(np.stack([value] * DEVICES) for value in values))
    # Results of pmap stay on their devices, so the points are sent only once.
    shards = x.reshape(DEVICES, -1, 2), y.reshape(DEVICES, -1)
    shards = ferrule.pmap(lambda shards: shards, client=client)(shards)
    update = ferrule.pmap(step, donate_argnums=0, client=client, in_axes=(0, 0, 0, None, None))
    for number in range(STEPS + 1):
        with profiler.TraceMe("step", number=number):
            model = update(model, *shards, number, 1.0)
    return Model(*(copies[0] for copies in pytree.flatten(model)[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="where the profiles go")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    random = np.random.default_rng(0)
    x = random.standard_normal((POINTS, 2), np.float32)
    y = ((x * x).sum(axis=1) < 1.4).astype(np.float32)
    ferrule.Traceback.enabled = True
    with profiler.trace(folder / "trace.json"):
        model = train(x, y, random)
        print(f"accuracy {float(accuracy(model, x, y)):.3f}")
    (folder / "heap.prof").write_bytes(client.heap_profile())
    print(f"Open {folder / 'trace.json'} in Perfetto, and {folder / 'heap.prof'} in pprof.")


if __name__ == "__main__":
    main()
