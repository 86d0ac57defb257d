"""DLPack for JAX's arrays on our devices, which are in host memory."""

import functools
from typing import Any

import numpy as np

from ferrule import _native

# kDLCPU, and its only device.
DEVICE = (1, 0)

_client = functools.cache(functools.partial(_native.get_cpu_client, num_devices=1, num_threads=1))


def export(array: Any, **options: Any) -> Any:
    """A capsule that shares the array's memory. NumPy's own export lacks the narrow floats."""
    return _client().buffer_from_pyval(np.asarray(array)).__dlpack__(**options)
