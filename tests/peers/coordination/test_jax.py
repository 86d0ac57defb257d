"""Unmodified JAX against our service, our client against jaxlib's, and both in one job."""

import signal
import subprocess

import pytest
from jobs import PATIENCE, WAIT_MS, fails, lasting_address, start, status, together, until

JAX_WORKER = """
    import sys
    import jax, numpy as np
    from jax._src.distributed import global_state
    from jax.experimental import multihost_utils

    address, node = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(address, 2, node, cluster_detection_method="deactivate")
    client = global_state.client
"""
TRAINING = """
    for step in range(10**9):
        if manager.reached_sync_point(step):
            break
        client.wait_at_barrier("step", 120_000)
        if step == 3:
            print("training")
    print(step)
"""
JAX_TRAINING = "    manager = global_state.preemption_sync_manager" + TRAINING
OUR_TRAINING = (
    "    manager = ferrule.create_preemption_sync_manager(); manager.initialize(client)" + TRAINING
)
JAXLIB_SERVICE = """
    import sys
    from jaxlib import _jax

    service = _jax.get_distributed_runtime_service(sys.argv[1], 2, **{options!r})
    print("up")
    input()
"""


def jax_worker(jobs, python, source, address, node, **variables):
    variables |= {"JAX_PLATFORMS": "cpu", "JAX_COORDINATOR_BIND_ADDRESS": "127.0.0.1:0"}
    return jobs.run(python, jobs.script(JAX_WORKER + source), address, node, env=variables)


def jaxlib_service(jobs, python, **options):
    address = lasting_address()
    jobs.run(python, jobs.script(JAXLIB_SERVICE.format(options=options)), address).line()
    return address


def said(worker):
    """The next line that is not Gloo's."""
    return next(line for line in iter(worker.line, None) if "Gloo" not in line and line)


def test_a_jax_job_runs_against_ferrule_serve(jobs, jax_python):
    server = jobs.serve(2)
    source = """
    gathered = multihost_utils.process_allgather(np.float32(node + 1)).tolist()
    client.wait_at_barrier("ready", 120_000)
    client.key_value_set(f"compressible/{node}", "x" * 1_000_000)
    size = len(client.blocking_key_value_get(f"compressible/{1 - node}", 120_000))
    alive = sorted(client.get_live_nodes([0, 1]))
    sys.stdout.write(f"\\n{gathered} {size} {alive}\\n")
    """.rstrip(" ")
    source += JAX_TRAINING + "    jax.distributed.shutdown()"
    workers = [jax_worker(jobs, jax_python, source, server.address, node) for node in (0, 1)]
    assert [said(worker) for worker in workers] == ["[1.0, 2.0] 1000000 [0, 1]"] * 2
    assert [said(worker) for worker in workers] == ["training"] * 2
    workers[1].signal(signal.SIGTERM)
    assert workers[0].finish() == workers[1].finish()
    assert jobs.ferrule("status", server.address).finish()[0] == "2 nodes: 2 left"


@pytest.mark.parametrize("cause", ["SIGTERM to JAX", "SIGTERM to ours", "ferrule preempt"])
def test_a_mixed_job_agrees_on_one_step(jobs, jax_python, cause):
    is_ours = cause == "SIGTERM to JAX"
    address = jobs.service(2).address if is_ours else jaxlib_service(jobs, jax_python)
    theirs = jax_worker(jobs, jax_python, JAX_TRAINING, address, 0)
    ours = jobs.worker(OUR_TRAINING, address, 1)
    assert theirs.line() == ours.line() == "training"
    if cause == "ferrule preempt":
        jobs.ferrule("preempt", address).finish()
    else:
        (theirs if is_ours else ours).signal(signal.SIGTERM)
    steps = theirs.finish()
    assert steps == ours.finish() and int(steps[0]) > 3


def test_our_client_outlives_a_death_under_jaxlibs_service(jobs, jax_python):
    address = jaxlib_service(jobs, jax_python, heartbeat_timeout=6)
    a, b = jobs.connect(address, [0, 1], heartbeat_timeout=6, use_compression=True)
    a.key_value_set_bytes("large", bytes(5 << 20))
    assert len(b.blocking_key_value_get_bytes("large", WAIT_MS)) == 5 << 20
    assert together([a, b], lambda client: sorted(client.get_live_nodes([0, 1]))) == [[0, 1]] * 2
    b._node.close()
    with fails("UNAVAILABLE"):
        a.blocking_key_value_get("from node 1", WAIT_MS)
    assert a.key_value_increment("still served", 1) == 1
    a.shutdown()


def test_jax_heartbeats_keep_it_alive_and_its_death_is_noticed_at_once(jobs, jax_python):
    service = jobs.service(2, http="127.0.0.1:0")
    source = f"""
        from jaxlib import _jax
        client = _jax.get_distributed_runtime_client({service.address!r}, 1, heartbeat_timeout=4)
        client.connect()
        input()
    """
    theirs = jobs.run(jax_python, jobs.script(source))
    (ours,) = jobs.connect(service.address, [0])
    until(lambda: status(service)["nodes"][1]["heartbeat_age_seconds"] > 1)
    until(lambda: status(service)["nodes"][1]["heartbeat_age_seconds"] < 1)
    theirs.kill()
    with fails("UNAVAILABLE", "node 1 is dead: its connection closed"):
        ours.wait_at_barrier("step", WAIT_MS)


def test_a_jax_replacement_joins_the_current_use_of_a_barrier(jobs, jax_python):
    service = jobs.service(2, recoverable=True)
    source = (
        "    for _ in range(2): client.wait_at_barrier('step', 120_000)\n    print('past'); input()"
    )
    joining = start(jobs.connect, service.address, [0])
    for _ in range(2):
        theirs = jax_worker(jobs, jax_python, source, service.address, 1)
        for _ in range(2):
            joining.result()[0].wait_at_barrier("step", 3 * WAIT_MS)
        assert theirs.line() == "past"
        theirs.kill()


@pytest.mark.parametrize("prefix", [None, "spiffe://job/"])
@pytest.mark.parametrize("service", ["ferrule", "jaxlib"])
def test_mutual_tls_both_ways(jobs, newer_python, certificates, service, prefix):
    files = certificates(f"URI:{prefix}node" if prefix else "IP:127.0.0.1")
    names = "mtls_cert_file", "mtls_key_file", "mtls_ca_file", "mtls_peer_uri_prefix"
    options = {name: value for name, value in zip(names, (*files, prefix), strict=True) if value}
    if service == "ferrule":
        address = jobs.service(2, **options).address
    else:
        address = jaxlib_service(jobs, newer_python, **options)
    variables = {f"JAX_{name.upper()}": value for name, value in options.items()}
    source = "    client.key_value_set('from', 'JAX')"
    theirs = jax_worker(jobs, newer_python, source, address, 0, **variables)
    (ours,) = jobs.connect(address, [1], **options)
    assert ours.blocking_key_value_get("from", WAIT_MS) == "JAX"
    ours.shutdown()
    theirs.finish()


def test_the_two_versions_are_what_they_claim(newer_python):
    import jax

    command = [newer_python, "-c", "import jax; print(jax.__version__)"]
    newer = subprocess.check_output(command, text=True, timeout=3 * PATIENCE).strip()
    assert (jax.__version__, newer) == ("0.10.2", "0.12.1")
