"""Checks the installed wheel on a real GPU, and times it beside XLA:GPU, within ten minutes.

`make test-gpu` builds and installs all that this needs, and then runs it.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "dist" / "gpu-tests"
SECONDS = 600
SUITES = ["ferrule-backend-tests", "ferrule-test-programs"]
CLIENTS = ["gpu_bfc", "gpu_platform", "gpu_cuda_async"]
# The cases of the back-end suite that need more than one device.
DEVICES_NEEDED = {
    "buffers_move_between_devices": 2,
    "buffers_reach_their_receivers": 2,
    "replicas_that_disagree_are_told": 2,
    "shards_can_be_launched_one_by_one": 2,
    "a_failed_replica_is_named_and_the_next_launch_works": 3,
    "a_refused_sharded_launch_donates_nothing": 3,
    "an_interrupted_replica_stops_the_others": 3,
    "programs_run_where_they_are_placed": 3,
    "stored_executables_keep_their_devices": 3,
    "collectives_run_within_loops_and_branches": 4,
    "groups_are_formed_in_every_mode": 4,
    "launches_from_many_threads_keep_one_order": 6,
    "each_device_knows_its_place": 7,
}


def build() -> None:
    """Puts the Rust suites in the kit, so that the machine with the GPU needs no Rust."""
    command = ["cargo", "test", "--locked", "--no-run", "--message-format=json-render-diagnostics"]
    command += ["--workspace", "--exclude", "ferrule-python", "--test", "suite"]
    KIT.mkdir(parents=True, exist_ok=True)
    for line in subprocess.check_output(command, cwd=ROOT, text=True).splitlines():
        message = json.loads(line)
        for suite in SUITES:
            if message.get("executable") and f"#{suite}@" in message["package_id"]:
                shutil.copy(message["executable"], KIT / suite)
        for file in message.get("filenames", []):
            if file.endswith("libferrule_gpu_simulator.so"):
                shutil.copy(file, KIT)


def count_devices() -> int:
    script = "import ferrule; config = ferrule.GpuAllocatorConfig(preallocate=False); "
    script += "print(ferrule.get_gpu_client(allocator_config=config).device_count())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr.strip().splitlines()[-1])
    return int(done.stdout)


def steps(is_simulated: bool) -> dict[str, list[str | Path]]:
    devices = count_devices()
    left_out = [case for case, needed in DEVICES_NEEDED.items() if needed > devices]
    print(f"{devices} devices; cases that need more: {', '.join(left_out) or 'none'}")
    python, suite = sys.executable, [KIT / SUITES[0], "-q"]
    fitting = [case for case in DEVICES_NEEDED if case not in left_out]
    # NCCL can deadlock when one device is in the collectives of two clients, so these take turns.
    several = ["--test-threads=1", *(f"{client}::{case}" for client in CLIENTS for case in fitting)]
    pytest = [python, "-m", "pytest", "-q", *([] if is_simulated else ["-m", "not simulated"])]
    # The simulated driver runs one thread at a time, so it gets only a small workload.
    workloads = ["--peer", "cpu", "tiny_add"] if is_simulated else []
    return {
        "info": [python, "-m", "ferrule", "info"],
        "suite": [*suite, *CLIENTS, *(f"--skip={case}" for case in DEVICES_NEEDED)],
        "python": [*pytest, "tests/python/gpu"],
        "dlpack": [*pytest, "tests/gpu/test_peers_on_device.py"],
        "workloads": [python, "benchmarks/gpu.py", *workloads],
        "kernels": [*pytest, "tests/peers/gpu"],
        "programs": [KIT / SUITES[1], "-q", "gpu::"],
        **({"devices": [*suite, *several]} if fitting else {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="run only these")
    parser.add_argument("--build", action="store_true", help="only build the Rust suites")
    parser.add_argument("--simulated", action="store_true", help="rehearse with no GPU")
    options = parser.parse_args()
    if options.build:
        return build()

    os.environ["FERRULE_TEST_GPU"] = "simulated" if options.simulated else "real"
    sys.path.insert(0, str(ROOT / "tests" / "python"))
    import simulator

    os.environ |= simulator.environment() | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    os.environ["JAX_PLATFORMS"] = "cpu" if options.simulated else "cuda,cpu"
    if not options.simulated:
        # The Rust suites have no Python to show them the wheels.
        wheels = [str(lib) for site in sys.path for lib in Path(site).glob("nvidia/*/lib")]
        given = os.environ.get("FERRULE_CUDA_PATH", "")
        os.environ["FERRULE_CUDA_PATH"] = os.pathsep.join([given, *wheels])

    start, verdicts, known = time.monotonic(), {}, steps(options.simulated)
    if unknown := set(options.steps) - set(known):
        parser.error(f"{', '.join(unknown)}: the steps are {', '.join(known)}")
    for name in options.steps or known:
        print(f"==> [{time.monotonic() - start:.0f}s] {name}", flush=True)
        try:
            left = max(0, start + SECONDS - time.monotonic())
            failed = subprocess.run(known[name], cwd=ROOT, timeout=left).returncode
            verdicts[name] = "FAILED" if failed else "passed"
        except subprocess.TimeoutExpired:
            verdicts[name] = "OUT OF TIME"
    print(f"==> [{time.monotonic() - start:.0f}s]", *(f"{k}: {v}" for k, v in verdicts.items()))
    sys.exit(any(verdict != "passed" for verdict in verdicts.values()))


if __name__ == "__main__":
    main()
