"""Starts the coordinator and the workers, shows their progress, and preempts one of them."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import ferrule
from ferrule.demo import spirals

NUM_WORKERS = 2
STEPS_PER_ROW = 250
BAR_WIDTH = 30
# The last worker is preempted at this step, or after this long on a slow machine.
LAST_STEP = 3000
LAST_SECOND = 20.0

INTRODUCTION = f"""\
Two processes train a network of {spirals.NUM_PARAMETERS:,} parameters to tell spirals apart.
Each runs a StableHLO training step on NumPy batches, which it takes by DLPack,
and an all_reduce inside the step averages their gradients.
"""

Report = dict[str, Any]
Worker = subprocess.Popen[str]


class DemoError(Exception):
    """The job did not end as it should."""


def say(text: str = "") -> None:
    print(text, flush=True)


@contextlib.contextmanager
def started_worker(address: str, node_id: int) -> Iterator[Worker]:
    command = [sys.executable, "-m", "ferrule.demo.worker", address, str(node_id)]
    # In a process group of its own, a worker does not see Ctrl-C; it is ended from here.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def reports(workers: list[Worker]) -> Iterator[tuple[int, Report]]:
    """What each worker says, as it arrives, until all have exited."""
    lines: queue.Queue[tuple[int, str | None]] = queue.Queue()

    def forward(node_id: int) -> None:
        for line in workers[node_id].stdout or ():
            lines.put((node_id, line))
        lines.put((node_id, None))

    for node_id in range(len(workers)):
        threading.Thread(target=forward, args=(node_id,), daemon=True).start()
    running = len(workers)
    while running:
        node_id, line = lines.get()
        if line is not None:
            yield node_id, json.loads(line)
        elif status := workers[node_id].wait():
            raise DemoError(f"worker {node_id} exited with status {status}")
        else:
            running -= 1


class Progress:
    """A table of the loss, averaged since the row before."""

    def __init__(self) -> None:
        self.pending: list[Report] = []
        self.first_loss = 0.0
        self.started = 0.0

    def add(self, report: Report) -> bool:
        """Take a report, and say whether the demo has trained for long enough."""
        if report["step"] == 0:
            self.first_loss, self.started = report["loss"], time.monotonic()
            say(f"\n{'step':>6}  {'loss':>6}  {'accuracy':>8}")
        self.pending.append(report)
        enough: bool = report["step"] >= LAST_STEP or self.seconds() >= LAST_SECOND
        if enough or report["step"] % STEPS_PER_ROW == 0:
            loss, accuracy = (
                sum(each[key] for each in self.pending) / len(self.pending)
                for key in ("loss", "accuracy")
            )
            bar = "#" * max(1, round(BAR_WIDTH * loss / self.first_loss))
            say(f"{report['step']:>6}  {loss:>6.3f}  {accuracy:>8.1%}  {bar}")
            self.pending.clear()
        return enough

    def seconds(self) -> float:
        return time.monotonic() - self.started


def supervise(workers: list[Worker]) -> None:
    progress, preempted = Progress(), False
    stops: dict[int, tuple[int, str]] = {}
    for node_id, report in reports(workers):
        if report["event"] == "compiled":
            pid, took = workers[node_id].pid, 1000 * report["seconds"]
            say(f"Worker {node_id} (process {pid}) compiled the step in {took:.1f} ms.")
        elif report["event"] == "failed":
            say(f"Worker {node_id} failed: {report['error']}")
        elif report["event"] == "stopped":
            step, digest = stops[node_id] = report["step"], report["digest"]
            say(f"Worker {node_id} stopped at step {step}; its parameters hash to {digest}.")
        elif node_id == 0 and not preempted and progress.add(report):
            took, last = progress.seconds(), len(workers) - 1
            say(f"\nThat took {took:.1f} s. Sending SIGTERM to worker {last} only.")
            workers[last].send_signal(signal.SIGTERM)
            preempted = True
    if len(stops) != len(workers) or len(set(stops.values())) != 1:
        raise DemoError("the workers did not stop together")
    say("Both stopped at the same step with the same parameters, ready for a checkpoint.")


def run() -> None:
    say(INTRODUCTION)
    with contextlib.ExitStack() as stack:
        service = ferrule.get_distributed_runtime_service("127.0.0.1:0", NUM_WORKERS)
        address = stack.enter_context(service).address
        say(f"The coordinator is listening on {address}.")
        supervise(
            [stack.enter_context(started_worker(address, node)) for node in range(NUM_WORKERS)]
        )


def main() -> int:
    """Run the demo and return its exit status."""
    try:
        run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DemoError, ferrule.XlaRuntimeError) as error:
        print(f"ferrule: {error}", file=sys.stderr)
        return 1
    return 0
