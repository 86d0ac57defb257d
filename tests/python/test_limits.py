"""An input past a stated limit is refused before it costs memory or time."""

import pytest

# The kernel enforces these: a refusal that came after the work would end the process instead.
CAPPED = """
import resource, subprocess, sys
client = ferrule.get_cpu_client(num_threads=1)

def cap():
    used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + (600 << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

def main(parameters, body=""):
    return f"func.func @main({parameters}) {{ {body} return }}"

def calls(depth, each):
    call = lambda number: f"call @f{number}() : () -> ()\\n" * each
    chain = (f"func.func @f{number}() {{ {call(number + 1)} return }}" for number in range(depth))
    return main("", call(0)) + "".join(chain) + f"func.func @f{depth}() {{ return }}"

def refusal(work):
    cap()
    try:
        work()
    except ferrule.XlaRuntimeError as error:
        print(error)
"""
MESH = 'sdy.mesh @mesh = <["a"=65536, "b"=65536]>'
WINDOW = """
"stablehlo.reduce_window"(%x, %s) ({ stablehlo.return }) {window_strides = array<i64: 4294967296>}
    : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
"""


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("bytes((2 << 30) + 1)", "2 GiB"),
        ("main('%x: tensor<' + '1x' * 1_000_000 + 'f32>')", "rank"),
        ("main('%x: tensor<16777216x16777216xf32>')", "2^48"),
        (f"main('%x: tensor<2xf32>, %s: tensor<f32>', {WINDOW!r})", "window"),
        ("main('%x: ' + 'tuple<' * 10_000_000)", "64 levels"),
        ("calls(50_000, 1)", "128 levels"),
        ("calls(100, 2)", "2000000 ops"),
        (f"{MESH!r} + main('')", "65536"),
    ],
    ids=["bytes", "rank", "tensor", "window", "nesting", "calls", "ops", "mesh"],
)
def test_a_program(run_python, program, words):
    said = run_python(f"{CAPPED}\ntext = {program}\nrefusal(lambda: client.compile(text))")
    assert said.startswith("RESOURCE_EXHAUSTED") and words in said


def test_a_stored_executable(run_python):
    stored = "b'FERRULEX' + np.uint32([1, 2, 2**32 - 1, 2**32 - 1]).tobytes() + bytes(16)"
    said = run_python(f"{CAPPED}\nrefusal(lambda: client.deserialize_executable({stored}))")
    assert said.startswith("DATA_LOSS")


def test_an_npy_file(run_python, tmp_path):
    program, array = tmp_path / "program.mlir", tmp_path / "x.npy"
    program.write_text("func.func @main(%x: tensor<?xf32>) { return }")
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}\n"
    array.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    command = f"[sys.executable, '-m', 'ferrule', 'run', '{program}', '-i', '{array}']"
    said = run_python(f"{CAPPED}\ncap()\nprint(subprocess.run({command}, stderr=-1).stderr)")
    assert "takes 4000000000000 bytes, but it has 0" in said


def test_a_value_for_the_coordinator(run_python):
    script = """
service = ferrule.get_distributed_runtime_service("127.0.0.1:0", 1)
job = ferrule.get_distributed_runtime_client(service.address, 0)
job.connect()
value = bytes(129 << 20)
refusal(lambda: job.key_value_set_bytes("key", value))
job.shutdown()
"""
    assert run_python(CAPPED + script).startswith("RESOURCE_EXHAUSTED")


def test_a_remote_call(run_python, tmp_path):
    script = f"""
from ferrule import rpc
options = rpc.TensorPipeRpcBackendOptions(init_method="file://{tmp_path}/meet")
import os; os.environ.update(FERRULE_TOKEN="for this test", FERRULE_INTERFACE="lo")
rpc.init_rpc("alone", rank=0, world_size=1, rpc_backend_options=options)
refusal(lambda: rpc.rpc_sync(0, len, (np.broadcast_to(np.uint8(0), (65 << 30,)),)))
rpc.shutdown()
"""
    assert "limit is 64 GiB" in run_python(CAPPED + script)
