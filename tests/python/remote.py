"""What the RPC tests run on other workers, which must be able to import it by name."""

import asyncio
import os
import sys
import threading
import time
import uuid

from ferrule import rpc

PATIENCE = 120
state = {}


def options(init_method, **settings):
    settings = {"rpc_timeout": PATIENCE, "init_timeout": PATIENCE, **settings}
    return rpc.TensorPipeRpcBackendOptions(init_method=init_method, **settings)


def echo(value):
    return value


def name():
    return rpc.get_worker_info().name


def run(source, **names):
    """The value of an expression, or of `result` after some statements."""
    names |= globals()
    try:
        code = compile(source, "<test>", "eval")
    except SyntaxError:
        exec(source, names)
        return names.get("result")
    return eval(code, names)


def count(key):
    return int(rpc.get_debug_info()[key])


def keep(key, value):
    state[key] = value


def forget(key):
    del state[key]


def gate(key):
    return state.setdefault(key, threading.Event())


def wait_at(key, result=None):
    gate(key).wait(PATIENCE)
    return result


def open_gate(key):
    gate(key).set()


def new_key():
    return uuid.uuid4().hex


def bounce(names, depth, how):
    """Calls round the names, each call waiting for the next."""
    if depth == 0:
        return 0
    arguments = names[depth % len(names)], bounce, (names, depth - 1, how)
    if how == "rpc_sync":
        return 1 + rpc.rpc_sync(*arguments)
    if how == "remote":
        return 1 + rpc.remote(*arguments).to_here()
    done = threading.Event()
    future = rpc.rpc_async(*arguments).then(lambda future: future.value() + 1)
    future.add_done_callback(lambda _: done.set())
    done.wait(PATIENCE)
    return future.value()


def relay(names, delay):
    """Starts a chain of calls that nobody waits for."""
    time.sleep(delay)
    if names:
        rpc.rpc_async(names[0], relay, (names[1:], delay))
    else:
        print("the chain ended", flush=True)


def fetch(rref):
    return rref.to_here()


def forward(to, function, *args):
    return rpc.rpc_sync(to, function, args)


class Refusal(Exception):
    def __init__(self, status, *, reason):
        super().__init__(f"{status}: {reason}")
        self.status = status


def refuse():
    raise Refusal(404, reason="gone")


@rpc.functions.async_execution
def add_there(to, x, y):
    return rpc.rpc_async(to, echo, (x,)).then(lambda future: future.wait() + y)


@rpc.functions.async_execution
def promise(key):
    return state.setdefault(key, rpc.Future())


@rpc.functions.async_execution
def not_a_future():
    return 1


async def sum_from(to, values):
    return sum(await asyncio.gather(*(rpc.rpc_async(to, echo, (value,)) for value in values)))


async def refuse_later():
    await asyncio.sleep(0)
    refuse()


class Counter:
    """Tells through `state` when it has been freed."""

    def __init__(self, key=None, total=0):
        self.key, self.total = key, total
        state[key] = "alive"

    def add(self, amount=1):
        self.total += amount
        return self.total

    @rpc.functions.async_execution
    def add_there(self, to, x):
        return add_there(to, x, self.total)

    async def doubled(self):
        return 2 * self.total

    def __del__(self):
        state[self.key] = "freed"


def resources():
    return {kind: len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")}


def shared_mappings():
    with open("/proc/self/maps") as maps:
        return sum("memfd:ferrule" in line for line in maps)


def main():
    worker, rank, size, init_method, threads = sys.argv[1:]
    settings = options(init_method, num_worker_threads=int(threads))
    rpc.init_rpc(worker, rank=int(rank), world_size=int(size), rpc_backend_options=settings)
    print("joined", flush=True)
    if not int(size):
        input()
    rpc.shutdown()
    print("left", flush=True)
