"""One training process. It reports to the supervisor in lines of JSON on standard output."""

import hashlib
import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np

import ferrule
from ferrule.demo import spirals

STEPS_PER_REPORT = 10


def report(event: str, **details: object) -> None:
    print(json.dumps({"event": event, **details}), flush=True)


def train(job: ferrule.DistributedRuntimeClient, node_id: int) -> None:
    preemption = ferrule.create_preemption_sync_manager()
    preemption.initialize(job)

    client = ferrule.get_cpu_client(num_devices=1, num_threads=1, distributed_client=job)
    started = time.perf_counter()
    train_step = client.compile(Path(__file__).with_name("step.mlir"))
    report("compiled", seconds=time.perf_counter() - started)

    # Workers start from the same parameters and draw different batches.
    parameters = np.random.default_rng(0).standard_normal(spirals.NUM_PARAMETERS, np.float32)
    zeros = np.zeros_like(parameters)
    state = [client.buffer_from_pyval(x, force_copy=True) for x in (parameters, zeros, zeros)]
    random = np.random.default_rng([1, node_id])

    for step in itertools.count():
        if preemption.reached_sync_point(step):
            break
        batch = [ferrule.from_dlpack(x, client=client) for x in spirals.batch(random)]
        *state, loss, accuracy = train_step.execute(state + batch)
        if step % STEPS_PER_REPORT == 0:
            report(
                "progress", step=step, loss=loss.to_py().item(), accuracy=accuracy.to_py().item()
            )

    report("stopped", step=step, digest=hashlib.sha256(state[0].to_py().data).hexdigest()[:12])
    preemption.shutdown()


def main(address: str, node_id: int) -> None:
    job = ferrule.get_distributed_runtime_client(address, node_id)
    job.connect()
    try:
        train(job, node_id)
    except ferrule.XlaRuntimeError as error:
        report("failed", error=str(error))
        sys.exit(1)
    job.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
