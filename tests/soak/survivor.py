"""A node of a recoverable job. For each line of input it joins a group, until a member dies."""

import sys

import numpy as np

import ferrule

job = ferrule.distributed.initialize()
me, size = job.node_id, job.num_nodes
count = job.key_value_increment(f"steps/{me}", 0)

for line in sys.stdin:
    with ferrule.distributed.ProcessGroup(job, me, size, name=line.strip()) as group:
        group.barrier().wait()
        print("working")
        try:
            while True:
                count += 1
                assert job.key_value_increment(f"steps/{me}", 1) == count
                for length in 1, 100_000:
                    values = np.ones(length, np.float32)
                    group.allreduce(values).wait()
                    assert (values == size).all()
        except ferrule.XlaRuntimeError as error:
            print(error)
