"""Two RPC workers. For each line of input, the first makes that many calls, of every kind."""

import operator
import sys

import numpy as np

from ferrule import rpc

BATCH = 1000


def batch():
    """Makes at least BATCH calls."""
    for number in range(BATCH // 2):
        assert rpc.rpc_sync(1, operator.add, (number, 1)) == number + 1
    futures = [rpc.rpc_async(1, operator.neg, (number,)) for number in range(BATCH // 2)]
    assert [-future.wait() for future in futures] == list(range(BATCH // 2))
    for size in 1, 100, 10_000, 300_000:
        ones = rpc.remote(1, np.ones, (size,))
        assert ones.rpc_sync().sum() == size
        # The reference goes to its owner, which sends it back in a call of its own.
        assert rpc.rpc_sync(1, rpc.rpc_sync, (0, rpc.RRef.to_here, (ones,))).sum() == size
    failure = rpc.rpc_async(1, operator.truediv, (1, 0))
    try:
        failure.wait()
    except ZeroDivisionError:
        return
    raise AssertionError("the failure was lost")


rank, meeting = int(sys.argv[1]), sys.argv[2]
options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{meeting}")
rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
if rank == 0:
    for line in sys.stdin:
        for _ in range(int(line) // BATCH):
            batch()
        print("done")
rpc.shutdown()
