"""Every Python snippet of the manual runs, with what its page takes for granted around it."""

import importlib.metadata
import sys
import textwrap
from typing import NamedTuple

import pytest
import simulator
from manual import SNIPPETS, snippet

GIVEN = """
import ferrule, numpy as np
from ferrule import ops
client = ferrule.get_cpu_client()
x = np.float32([3, 1, 2])
text = '''func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.add %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}'''
"""
DOUBLED = "assert y.to_py().tolist() == [6, 2, 4]"
NEGATED = """
(y,) = client.compile(text).execute([client.buffer_from_pyval(x)])
assert np.array_equal(y.to_py(), -x)
"""
ALONE = [sys.executable]
TORCHRUN = [*ALONE, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
XLA_PLUGIN = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"


def launched(count):
    return [*ALONE, "-m", "ferrule", "launch", "-n", count]


class Shown(str):
    """Words that pick one snippet of the page. Other steps are the test's own code."""


class Scene(NamedTuple):
    page: str
    steps: list[str]
    start: list = ALONE
    prints: str = ""
    needs_gpu: bool = False


SCENES = {
    "tour": Scene(
        "README.md",
        [
            Shown("softmax = "),
            Shown("from_dlpack"),
            """
            np.testing.assert_allclose(tensor, jax.nn.softmax(x), rtol=1e-5)
            np.testing.assert_allclose(again, jax.nn.softmax(np.asarray(y)), rtol=1e-5)
            """,
        ],
    ),
    "tour of a job": Scene(
        "README.md",
        [
            Shown("wait_at_barrier"),
            "print('passed')",
            Shown("init_rpc"),
            "assert total.tolist() == [2, 2, 2]",
        ],
        launched(2),
        prints="passed",
    ),
    "tour of torch": Scene(
        "README.md", [Shown("all_reduce"), "assert gradients.eq(2).all()"], TORCHRUN
    ),
    "building": Scene(
        "docs/building.md",
        [
            Shown("def layer"),
            Shown("ferrule.XlaBuilder"),
            "(y,) = executable.execute([ferrule.from_dlpack(np.float32([3, 1, 2]))])",
            DOUBLED,
            Shown("ferrule.pmap"),
            "np.testing.assert_allclose(shares, np.arange(4) / 6, rtol=1e-6)",
        ],
        prints="[[0.9950547",
    ),
    "torch's backend": Scene(
        "docs/collectives.md",
        [
            "import torch",
            Shown("init_process_group"),
            """
            assert torch.distributed.get_backend() == "ferrule"
            torch.distributed.destroy_process_group()
            """,
        ],
        TORCHRUN,
    ),
    "process group": Scene(
        "docs/collectives.md", [Shown("allreduce"), "assert (gradients == 1).all()"], launched(2)
    ),
    "coordination": Scene(
        "docs/coordination.md", [Shown("reached_sync_point"), "assert step == 999"], launched(2)
    ),
    "devices": Scene("docs/devices.md", [Shown("TOTAL")], launched(3), prints="[15.0, 15.0]"),
    "transfers": Scene(
        "docs/devices.md",
        [
            """
            import ferrule, numpy as np
            job = ferrule.distributed.initialize()
            client = ferrule.get_cpu_client(distributed_client=job)
            device = client.local_devices()[0]
            weights = client.buffer_from_pyval(np.eye(2, 3, dtype="f"))
            """,
            Shown("The receiver"),
            "assert np.array_equal(buffer, np.eye(2, 3))",
        ],
        launched(1),
    ),
    "dlpack": Scene(
        "docs/dlpack.md",
        [Shown("the same memory"), Shown("owned = "), "assert torch.equal(owned, tensor)"],
    ),
    "gpu": Scene("docs/gpu.md", [GIVEN, Shown("get_gpu_client()"), DOUBLED], needs_gpu=True),
    "gpus of a job": Scene(
        "docs/gpu.md",
        [
            "import ferrule, os; local_rank = int(os.environ['FERRULE_NODE_ID'])",
            Shown("local_rank"),
            "assert client.device_count() == 2",
        ],
        launched(2),
        needs_gpu=True,
    ),
    "host": Scene(
        "docs/host.md",
        [
            GIVEN,
            Shown("emit_python_callback"),
            "assert np.asarray(step(x)).tolist() == [2, 4, 6]",
            Shown("outfeed_receiver"),
        ],
        prints=" 1.0",
    ),
    "plugins": Scene("docs/plugins.md", [GIVEN, Shown("get_plugin_client"), DOUBLED]),
    "profiling": Scene(
        "docs/profiling.md",
        [
            GIVEN + "from pathlib import Path; step = ferrule.jit(ops.Neg)",
            Shown("TraceMe"),
            """
            for worker in "worker0.json", "worker1.json":
                Path(worker).write_text(Path("trace.json").read_text())
            """,
            Shown("merge"),
            Shown("heap_profile"),
            """
            assert Path("job.json").read_text().count('"step"') >= 2
            assert ferrule.pprof_profile_to_json(Path("heap.prof").read_bytes())
            """,
        ],
    ),
    "programs": Scene(
        "docs/programs.md",
        [
            GIVEN + "import jax; f, arguments = jax.numpy.negative, [x]",
            *[Shown("as_text"), NEGATED],
            *[Shown("(*arguments).mlir_module()"), NEGATED],
            *[Shown("mlir_module_serialized"), "text = artifact" + NEGATED],
            *[Shown("symbolic_shape"), "x = np.ones((5, 784), np.float32)" + NEGATED],
        ],
    ),
    "rpc": Scene("docs/rpc.md", [Shown("table")], launched(2), prints="{'answer': 42}"),
    "rpc's options and gradients": Scene(
        "docs/rpc.md",
        [
            """
            import torch
            from ferrule import rpc
            rpc.init_rpc("worker0")
            model, x = torch.nn.Linear(2, 1), torch.ones(2)
            before = model(x).square().item()
            model_rref, parameter_rrefs = rpc.RRef(model), [*map(rpc.RRef, model.parameters())]
            """,
            Shown("set_device_map"),
            Shown("DistributedOptimizer"),
            "assert model(x).square().item() < before; rpc.shutdown()",
        ],
        launched(1),
    ),
    "runtime": Scene("docs/runtime.md", [Shown("buffer_from_pyval")], prints="[2. 4. 6.]"),
    "sharding": Scene(
        "docs/sharding.md",
        [
            """
            import ferrule, jax, jax.numpy as jnp, numpy as np
            jax.config.update("jax_num_cpu_devices", 4)
            x = np.arange(24, dtype=np.float32).reshape(8, 3) / 24
            """,
            Shown("make_mesh"),
            "np.testing.assert_allclose(np.concatenate(result), np.tanh(x), rtol=1e-6)",
        ],
    ),
}


def source(scene):
    steps = [
        snippet(scene.page, step).text if isinstance(step, Shown) else textwrap.dedent(step)
        for step in scene.steps
    ]
    plugin = importlib.metadata.distribution("xla-cpu-pjrt").locate_file(XLA_PLUGIN)
    return "\n".join(steps).replace("/opt/xla/xla_cpu_pjrt.so", str(plugin))


@pytest.mark.parametrize("name", SCENES)
def test_it_runs(name, jobs, tmp_path, monkeypatch):
    scene = SCENES[name]
    monkeypatch.chdir(tmp_path)
    variables = {"FERRULE_TOKEN": "for this test", "FERRULE_INTERFACE": "lo"}
    variables |= simulator.environment() if scene.needs_gpu else {}
    lines = jobs.run(*scene.start, jobs.script(source(scene)), env=variables).finish()
    assert scene.prints in "\n".join(lines)


def test_none_is_left_out():
    shown = {
        snippet(scene.page, step)
        for scene in SCENES.values()
        for step in scene.steps
        if isinstance(step, Shown)
    }
    assert {it for it in SNIPPETS if it.language == "python"} == shown
