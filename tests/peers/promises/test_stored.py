"""What users stored with a release opens in every later one. No fixture is ever written again."""

import pickle
import sys
from pathlib import Path

import numpy as np
from jobs import jobs as jobs

import ferrule

FIXTURES = Path(__file__).with_name("fixtures")


def test_pickles():
    buffer, tree, shape, options = pickle.loads((FIXTURES / "values-v1.pickle").read_bytes())
    np.testing.assert_array_equal(buffer.to_py(), np.float32([[1, 2, 3]]), strict=True)
    assert tree.unflatten("xyz") == {"a": ["x", None], "b": ("y", "z")}
    assert shape == ferrule.Shape("(f32[2,3], s32[])")
    assert options == ferrule.CompileOptions(num_replicas=2, device_assignment=[[1], [0]])


def test_an_executable_of_the_plugin(jobs):
    # jaxlib puts a header of its own before the plugin's bytes.
    source = """
        import sys, jax, numpy as np
        from pathlib import Path
        device, x = jax.devices()[0], np.float32([1, 2])
        other = jax.jit(jax.lax.abs).lower(x).compile().runtime_executable()
        header = device.client.serialize_executable(other).partition(b"FERRULEP")[0]
        stored = header + Path(sys.argv[1]).read_bytes()
        negate = device.client.deserialize_executable(stored, [device])
        print(negate.execute([jax.device_put(x)])[0])
    """
    command = sys.executable, jobs.script(source), FIXTURES / "plugin-executable-v1.bin"
    assert jobs.run(*command, env={"JAX_PLATFORMS": "ferrule"}).finish() == ["[-1. -2.]"]
