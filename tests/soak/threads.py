"""Eight threads share two clients and a pool of buffers. Each line of input runs one round."""

import contextlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ferrule

THREADS, STEPS = 8, 400
SIZES = [1, 100, 5000, 70_000]
CLIENTS = [ferrule.get_cpu_client(num_devices=2), ferrule.get_interpreter_client()]

# By client and size: a buffer with the value of all its elements, and a program with its addend.
buffers, programs = {}, {}


def upload(client, size, choose):
    semantics = choose([*ferrule.HostBufferSemantics])
    buffer = client.buffer_from_pyval(np.full(size, 7, np.int32), host_buffer_semantics=semantics)
    buffers[client, size] = buffer, 7


def compile_program(client, size, choose):
    tensor, addend = f"tensor<{size}xi32>", choose(range(1000))
    donation = choose(["", "{tf.aliasing_output = 0 : i32}"])
    executable = client.compile(f"""
        func.func @main(%x: {tensor} {donation}) -> {tensor} {{
          %c = stablehlo.constant dense<{addend}> : {tensor}
          %y = stablehlo.add %x, %c : {tensor}
          return %y : {tensor}
        }}""")
    if choose([False, True]):
        executable = client.deserialize_executable(client.serialize_executable(executable))
    programs[client, size] = executable, addend


def execute(client, size, choose):
    (executable, addend), (buffer, value) = programs[client, size], buffers[client, size]
    buffers[client, size] = executable.execute([buffer])[0], value + addend


def export(client, size, choose):
    buffer, value = buffers[client, size]
    array = choose([np.asarray, np.from_dlpack, ferrule.Buffer.to_py])(buffer)
    # What is exported must outlive whatever happens to the buffer next.
    with refusals():
        choose([execute, delete])(client, size, choose)
    assert (array == value).all()


def copy(client, size, choose):
    buffer, value = buffers[client, size]
    assert (buffer.copy_to_device(choose(client.devices())).to_py() == value).all()


def delete(client, size, choose):
    choose([buffers, programs])[client, size][0].delete()


@contextlib.contextmanager
def refusals():
    """Another thread may have got there first, which must be said plainly."""
    try:
        yield
    except (ferrule.XlaRuntimeError, BufferError) as error:
        if "deleted" not in str(error) and "donated" not in str(error):
            raise


def work(seed):
    choose = random.Random(seed).choice
    actions = [upload, upload, compile_program, execute, execute, execute, export, copy, delete]
    for _ in range(STEPS):
        with refusals():
            choose(actions)(choose(CLIENTS), choose(SIZES), choose)


for client in CLIENTS:
    for size in SIZES:
        upload(client, size, random.Random(0).choice)
        compile_program(client, size, random.Random(0).choice)

sys.setswitchinterval(1e-4)
for line in sys.stdin:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(int(line) * THREADS, (int(line) + 1) * THREADS)))
    print("done")
