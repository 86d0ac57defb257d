"""Trains twice: undisturbed, and with a worker and then the coordinator killed by SIGKILL."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

NODES = 2


class Job:
    """A recoverable job on this host, whose processes can be killed and replaced."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.state_dir = stack.enter_context(tempfile.TemporaryDirectory())
        self.address = "127.0.0.1:0"
        self.start_coordinator()
        self.workers = [self.start_worker(node) for node in range(NODES)]

    def start(self, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        command, env = [sys.executable, *arguments], os.environ | variables
        process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def start_coordinator(self) -> None:
        flags = "--bind", self.address, "--num-nodes", str(NODES), "--state-dir", self.state_dir
        self.coordinator = self.start("-m", "ferrule", "serve", "--recoverable", *flags)
        self.address = next(lines(self.coordinator)).removeprefix("listening on ")

    def start_worker(self, node: int) -> subprocess.Popen[str]:
        return self.start(
            str(Path(__file__).with_name("train.py")),
            FERRULE_COORDINATOR=self.address,
            FERRULE_NODE_ID=str(node),
            FERRULE_NUM_NODES=str(NODES),
        )


def lines(process: subprocess.Popen[str]) -> Iterator[str]:
    yield from map(str.strip, process.stdout or ())
    if process.wait():
        sys.exit(f"{process.args!r} failed")


def kill(process: subprocess.Popen[str], name: str) -> None:
    print(f"  killing {name}")
    process.kill()
    process.wait()


def train(disturb: bool) -> list[str]:
    """Returns each worker's digest of its final weights."""
    with contextlib.ExitStack() as stack:
        job = Job(stack)
        for line in lines(job.workers[0]):
            print(f"  node 0: {line}")
            if disturb and line.startswith("step 40 "):
                kill(job.workers[1], "node 1")
                job.workers[1] = job.start_worker(1)
                print(f"  node 1 goes on {next(lines(job.workers[1]))}")
            if disturb and line.startswith("step 120 "):
                kill(job.coordinator, "the coordinator")
                job.start_coordinator()
        return [line, *(list(lines(worker))[-1] for worker in job.workers[1:])]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the children are ended.
    print("undisturbed")
    expected = train(disturb=False)
    print("disturbed")
    actual = train(disturb=True)
    if len({*expected, *actual}) != 1:
        sys.exit(f"the weights differ: {expected} and {actual}")
    print("the weights are the same, bit for bit")


if __name__ == "__main__":
    main()
