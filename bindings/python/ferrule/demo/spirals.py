"""The demo's data: points on interleaved spirals, each labelled with its arm."""

import numpy as np
from numpy.typing import NDArray

# These three must match the types in step.mlir.
NUM_PARAMETERS = 10_085
NUM_ARMS = 5
BATCH = 256

TURNS = 1.25


def batch(random: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """New points and their labels."""
    labels = random.integers(NUM_ARMS, size=BATCH, dtype=np.int32)
    distance = random.uniform(0.1, 1.0, BATCH)
    angle = 2 * np.pi * (labels / NUM_ARMS + TURNS * distance) + random.normal(0, 0.15, BATCH)
    points = 3 * distance[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels
