"""Processes of unmodified JAX that ask for ferrule, and ones that do not."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from jobs import jobs as jobs
from jobs import lasting_address

OURS = {"JAX_PLATFORMS": "ferrule,cpu"}


def run(jobs, source, *arguments, **variables):
    return jobs.run(sys.executable, jobs.script(source), *arguments, env=variables)


@pytest.mark.parametrize("version", ["0.10", "0.12"])
def test_the_cases(jobs, tmp_path, version):
    python, variables = sys.executable, OURS | {"FERRULE_CPU_DEVICES": "4"}
    if version == "0.12":
        python = os.environ.get("FERRULE_TEST_PYTHON312") or pytest.skip("no Python 3.12 is named")
        for name in "ferrule", "jax_plugins":
            (tmp_path / name).symlink_to(next(iter(find_spec(name).submodule_search_locations)))
        variables["PYTHONPATH"] = str(tmp_path)
    cases = Path(__file__).with_name("cases.py")
    process = jobs.run(python, "-m", "pytest", "-qp", "no:cacheprovider", cases, env=variables)
    status = process.popen.wait()
    assert status == 0, "\n".join([*process.finish(status), process.errors])


def test_nothing_changes_for_a_user_who_does_not_ask(jobs):
    source = """
        import sys, warnings
        warnings.simplefilter("error")
        import jax
        jax.jit(lambda x: jax.debug.print("{}", x + 1))(1)
        jax.effects_barrier()
        print(jax.devices(), [name for name in ("ferrule", "jax.extend") if name in sys.modules])
        print((-jax.device_put(2, jax.devices("ferrule")[0])).device, jax.default_backend())
    """
    process = run(jobs, source, JAX_PLATFORMS="", TPU_SKIP_MDS_QUERY="1")
    assert process.finish() == ["2", "[CpuDevice(id=0)] []", "ferrule:0 cpu"]
    assert process.errors == ""


def test_asking_by_name_may_be_the_first_call(jobs):
    source = "import jax; print(jax.devices('ferrule')[0], jax.default_backend())"
    process = run(jobs, source, JAX_PLATFORMS="", TPU_SKIP_MDS_QUERY="1")
    assert process.finish() == ["ferrule:0 cpu"]


def test_the_package_imports_no_jax(jobs):
    assert run(jobs, "import ferrule, sys; print('jax' in sys.modules)").finish() == ["False"]


def test_an_unknown_version_or_a_wrong_setting_is_named(jobs):
    source = """
        import sys, jax
        jax.__version__ = sys.argv[1]
        jax.__version_info__ = tuple(map(int, sys.argv[1].split(".")))
        print(jax.numpy.ones(1).device.platform)
    """
    old, new = run(jobs, source, "0.9.0", **OURS), run(jobs, source, "0.99.0", **OURS)
    assert old.finish(1) == [] and "0.10.2 to 0.12.1, and this is jax 0.9.0" in old.errors
    assert new.finish() == ["ferrule"] and "and this is jax 0.99.0" in new.errors

    wrong = run(jobs, source, "0.10.2", **OURS, FERRULE_CPU_DEVICES="many")
    assert wrong.finish(1) == [] and "FERRULE_CPU_DEVICES must be a count" in wrong.errors


@pytest.mark.parametrize(
    "wait",
    [
        "endless.block_until_ready()",
        "float(endless)",
        "while True: endless = step(endless)",
        "jax.jit(lambda x: jax.debug.callback(id, x))(endless)",
    ],
)
def test_ctrl_c_ends_a_wait_and_the_process_exits(jobs, wait):
    source = f"""
        import jax, threading
        step = jax.jit(lambda x: x + 1)
        step(step(0.0))
        endless = jax.lax.while_loop(lambda x: x >= 0, lambda x: x + 1, 0.0)
        try:
            threading.Timer(1, print, ["waiting"]).start()
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = run(jobs, source, **OURS)
    assert process.line() == "waiting"
    process.signal(signal.SIGINT)
    assert process.finish() == ["interrupted"]


def test_two_processes_train_together(jobs):
    source = """
        import sys
        import jax, numpy as np
        from jax.experimental import multihost_utils
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

        node = int(sys.argv[2])
        jax.distributed.initialize(sys.argv[1], 2, node, cluster_detection_method="deactivate")
        mesh = Mesh(jax.devices(), "i")
        mine = np.arange(4 * node, 4 * node + 4, dtype=np.float32)
        batch = jax.make_array_from_process_local_data(NamedSharding(mesh, P("i")), mine)

        @jax.shard_map(mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
        def loss(weight, batch):
            return jax.lax.psum((weight * batch).sum(), "i")

        print(
            [(device.platform, device.process_index) for device in jax.devices()[1:3]],
            jax.jit(jax.grad(loss))(1.0, batch),
            multihost_utils.process_allgather(np.int32(node)),
            jax.numpy.ones(3).sum(),
        )
    """
    address = lasting_address()
    variables = OURS | {"FERRULE_CPU_DEVICES": "2", "JAX_COORDINATOR_BIND_ADDRESS": address}
    workers = [run(jobs, source, address, node, **variables) for node in (0, 1)]
    for worker in workers:
        assert worker.finish()[-1] == "[('ferrule', 0), ('ferrule', 1)] 28.0 [0 1] 3.0"
