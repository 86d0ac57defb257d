"""Trains a small convolutional classifier with Flax and Optax, on images of noisy stripes."""

import json

import numpy as np
import optax
from flax import nnx

CLASSES, BATCH, STEPS = 10, 64, 200


class Classifier(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(16, rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), rngs=rngs)
        self.hidden = nnx.Linear(7 * 7 * 32, 128, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.logits = nnx.Linear(128, CLASSES, rngs=rngs)

    def __call__(self, x):
        x = nnx.avg_pool(nnx.gelu(self.norm(self.first(x))), (2, 2), (2, 2))
        x = nnx.avg_pool(nnx.gelu(self.second(x)), (2, 2), (2, 2))
        return self.logits(self.dropout(nnx.gelu(self.hidden(x.reshape(len(x), -1)))))


@nnx.jit
def train(model: Classifier, optimizer: nnx.Optimizer, images, labels):
    def loss(model: Classifier):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def batch(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = random.integers(CLASSES, size=BATCH)
    angle = (labels * np.pi / CLASSES)[:, None, None]
    rows, columns = np.mgrid[:28, :28]
    stripes = np.sin(rows * np.sin(angle) + columns * np.cos(angle))
    return (stripes + random.normal(0, 6, stripes.shape)).astype(np.float32)[..., None], labels


model, random = Classifier(nnx.Rngs(0)), np.random.default_rng(0)
schedule = optax.warmup_cosine_decay_schedule(0, 1e-3, 20, STEPS)
rule = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule))
optimizer = nnx.Optimizer(model, rule, wrt=nnx.Param)
losses = [train(model, optimizer, *batch(random)) for _ in range(STEPS)]
print(json.dumps({"values": [float(loss) for loss in losses], "tolerance": 1e-3}))
