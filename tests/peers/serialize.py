"""Makes portable artifacts with whichever jaxlib runs it. Its input and output are pickles."""

import contextlib
import pickle
import sys

from jax._src.interpreters.mlir import make_ir_context
from jaxlib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo


def numbers(version):
    return [int(number) for number in version.split(".")]


def serialize(text, target, as_jax):
    """As it stands, with any CHLO in its own dialect, or as JAX does, which decomposes CHLO."""
    if as_jax:
        return _jax.mlir.serialize_portable_artifact(text, target, True)
    return stablehlo.serialize_portable_artifact(ir.Module.parse(text), target, True)


def at_versions(text, versions, as_jax):
    """Leaves out the versions that are too new for this jaxlib, or too old for the program."""
    newest, artifacts = stablehlo.get_current_version(), {}
    for version in versions:
        target = newest if version == "newest" else version
        if numbers(target) <= numbers(newest):
            with contextlib.suppress(ir.MLIRError, ValueError, RuntimeError):
                artifacts[version] = serialize(text, target, as_jax)
    return artifacts


if __name__ == "__main__":
    texts, versions, as_jax = pickle.load(sys.stdin.buffer)
    with make_ir_context():
        pickle.dump([at_versions(text, versions, as_jax) for text in texts], sys.stdout.buffer)
