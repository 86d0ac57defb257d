"""How soon a death is noticed and Ctrl-C is obeyed, and what a state directory costs a write."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import ferrule

VICTIM = """
import sys, ferrule
client = ferrule.get_distributed_runtime_client(sys.argv[1], 1)
client.connect()
input()
"""


def death() -> float:
    with ferrule.get_distributed_runtime_service("127.0.0.1:0", 2) as service:
        command = [sys.executable, "-c", VICTIM, service.address]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE) as victim,
            ferrule.get_distributed_runtime_client(service.address, 0) as client,
        ):
            start = time.perf_counter()
            victim.kill()
            try:
                client.wait_at_barrier("step", 60_000)
            except ferrule.XlaRuntimeError:
                return time.perf_counter() - start
    raise AssertionError("the barrier was passed")


def interrupt() -> float:
    sent = []

    def press() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    with (
        ferrule.get_distributed_runtime_service("127.0.0.1:0", 1) as service,
        ferrule.get_distributed_runtime_client(service.address, 0) as client,
    ):
        try:
            threading.Timer(0.11, press).start()
            client.blocking_key_value_get("never", 60_000)
        except KeyboardInterrupt:
            return time.perf_counter() - sent[0]
    raise AssertionError("the key was set")


def durable_write() -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        ferrule.get_distributed_runtime_service("127.0.0.1:0", 1, state_dir=folder) as service,
        ferrule.get_distributed_runtime_client(service.address, 0) as client,
    ):
        start = time.perf_counter()
        for number in range(100):
            client.key_value_set(str(number), "value")
        return (time.perf_counter() - start) / 100


def main() -> None:
    os.environ["FERRULE_LOG"] = "error"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"{'':44}{'median ms':>10}{'worst ms':>10}")
    for name, measure in [
        ("SIGKILL to a peer's error", death),
        ("Ctrl-C to KeyboardInterrupt", interrupt),
        ("a small write with a state directory", durable_write),
    ]:
        samples = [measure() * 1e3 for _ in range(5)]
        print(f"{name:44}{statistics.median(samples):10.2f}{max(samples):10.2f}")


if __name__ == "__main__":
    main()
