"""The same seeded key and barrier operations, sent to both services by both kinds of client."""

import os
import random
import sys

import pytest
from jobs import WAIT_MS, lasting_address, together

NODES = 3
PARTS = ["a", "b", "a0", "a.", "", ".", "..", "é", "x\0y"]
VALUES = ["", "7", "-3", " 12 ", "+4", "1.5", "text", "é" + "x" * 2000]


def key_operation(draw, clients):
    client = draw.choice(clients)
    key = "/".join(draw.choices(PARTS, k=draw.randint(1, 3)))
    call, *arguments = draw.choice(
        [
            (client.key_value_set, key, draw.choice(VALUES)),
            (client.key_value_set, key, draw.choice(VALUES), True),
            (client.key_value_try_get, key),
            (client.key_value_dir_get, key),
            (client.key_value_increment, key, draw.randint(-9, 9)),
            (client.key_value_delete, key),
        ]
    )
    seen = outcome(call, *arguments)
    if call.__name__ == "key_value_set":
        seen = seen, outcome(draw.choice(clients).blocking_key_value_get, key, WAIT_MS)
    return call.__name__, arguments, seen


def barrier_operation(draw, clients, number):
    def wait(nodes, name, timeout, members):
        orders = {node: members and draw.sample(members, len(members)) for node in nodes}
        return together(
            nodes, lambda n: outcome(clients[n].wait_at_barrier, name, timeout, orders[n])
        )

    members = draw.choice([None, [0, 1, 2], [0, 2], [1, 2], [1]])
    nodes, name = members or [0, 1, 2], f"used again by {members}"
    match draw.randrange(12):
        case 0 if len(nodes) > 1:
            # The last node comes after the timeout, and gets the same verdict.
            return "late", wait(nodes[:-1], name, 1, members), wait(nodes[-1:], name, 1, members)
        case 1:
            return "not listed", wait([0], f"fresh {number}", WAIT_MS, [1, 2])
        case 2:
            return "unknown node", wait([0], f"fresh {number}", WAIT_MS, [0, 9])
        case 3:
            name = f"fresh {number}"
            return "other list", wait([1], name, WAIT_MS, [1]), wait([1], name, WAIT_MS, [1, 2])
        case _:
            return "pass", wait(nodes, name, WAIT_MS, members)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except RuntimeError as error:
        return "error", str(error).split(":")[0]


def trace(service_api, client_api, seed):
    address, draw = lasting_address(), random.Random(seed)
    service = service_api.get_distributed_runtime_service(address, NODES)
    clients = [
        client_api.get_distributed_runtime_client(address, node, use_compression=node == 0)
        for node in range(NODES)
    ]
    together(clients, lambda client: client.connect())
    seen = [
        barrier_operation(draw, clients, number)
        if number % 10 == 0
        else key_operation(draw, clients)
        for number in range(400)
    ]
    together(clients, lambda client: client.shutdown())
    service.shutdown()
    return seen


def main(seed):
    from jaxlib import _jax

    import ferrule

    expected = trace(_jax, _jax, seed)
    assert {"late", "not listed", "unknown node", "other list"} <= {seen[0] for seen in expected}
    for apis in (ferrule, _jax), (_jax, ferrule), (ferrule, ferrule):
        for theirs, ours in zip(expected, trace(*apis, seed), strict=True):
            assert theirs == ours, (apis, theirs, ours)


@pytest.mark.parametrize("seed", [1, 2])
def test_both_services_give_the_same_answers(jobs, seed):
    # In a process of its own, since jaxlib's client aborts on what it does not like.
    path = os.pathsep.join(sys.path)
    jobs.run(sys.executable, __file__, seed, env={"PYTHONPATH": path}).finish()


if __name__ == "__main__":
    main(int(sys.argv[1]))
