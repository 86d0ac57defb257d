"""One training process. It reports to the supervisor in lines of JSON on standard output."""

import hashlib
import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ferrule
from ferrule.demo import spirals

PEER_TIMEOUT_MS = 60_000
STEPS_PER_REPORT = 10


def report(event: str, **details: object) -> None:
    print(json.dumps({"event": event, **details}), flush=True)


def average(
    job: ferrule.DistributedRuntimeClient,
    node_id: int,
    num_nodes: int,
    step: int,
    gradient: NDArray[np.float32],
) -> NDArray[np.float32]:
    """The mean of every worker's gradient, summed in one order so that all get the same bits."""
    job.key_value_set_bytes(f"gradient/{step}/{node_id}", gradient.tobytes())
    total = np.zeros_like(gradient)
    for node in range(num_nodes):
        if node == node_id:
            total += gradient
        else:
            theirs = job.blocking_key_value_get_bytes(f"gradient/{step}/{node}", PEER_TIMEOUT_MS)
            total += np.frombuffer(theirs, np.float32)
    # Everyone has started this step, so nobody still needs the one before.
    job.key_value_delete(f"gradient/{step - 1}/{node_id}")
    return total / np.float32(num_nodes)


def train(job: ferrule.DistributedRuntimeClient, node_id: int, num_nodes: int) -> None:
    preemption = ferrule.create_preemption_sync_manager()
    preemption.initialize(job)

    client = ferrule.get_cpu_client(num_threads=1)
    started = time.perf_counter()
    train_step = client.compile(Path(__file__).with_name("step.mlir"))
    report("compiled", seconds=time.perf_counter() - started)

    # Workers start from the same parameters and draw different batches.
    parameters = np.random.default_rng(0).standard_normal(spirals.NUM_PARAMETERS, np.float32)
    gradient = np.zeros_like(parameters)
    state = [client.buffer_from_pyval(x, force_copy=True) for x in (parameters, gradient, gradient)]
    random = np.random.default_rng([1, node_id])
    job.wait_at_barrier("start", PEER_TIMEOUT_MS)

    for step in itertools.count():
        if preemption.reached_sync_point(step):
            break
        inputs = [ferrule.from_dlpack(x, client=client) for x in (gradient, *spirals.batch(random))]
        *state, own_gradient, loss, accuracy = train_step.execute(state + inputs)
        gradient = average(job, node_id, num_nodes, step, own_gradient.to_py())
        if step % STEPS_PER_REPORT == 0:
            report(
                "progress", step=step, loss=loss.to_py().item(), accuracy=accuracy.to_py().item()
            )

    report("stopped", step=step, digest=hashlib.sha256(state[0].to_py().data).hexdigest()[:12])
    preemption.shutdown()


def main(address: str, node_id: int, num_nodes: int) -> None:
    job = ferrule.get_distributed_runtime_client(address, node_id)
    job.connect()
    train(job, node_id, num_nodes)
    job.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
