"""Two hosts, made of network namespaces, and a cable between them that can be pulled."""

import os
import signal
import subprocess
import sys

import pytest
from jobs import WAIT_MS

NEAR, FAR = "10.99.0.1", "10.99.0.2"


class Hosts:
    def __init__(self):
        self.names = [f"ferrule-{os.getpid()}-{side}" for side in ("near", "far")]
        self.near, self.far = (("ip", "netns", "exec", name) for name in self.names)

    def create(self):
        near, far = self.names
        for name in self.names:
            ip(f"netns add {name}")
        ip(f"-n {near} link add cable type veth peer name cable netns {far}")
        for name, address in (near, NEAR), (far, FAR):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set cable up")

    def plug(self, state):
        ip(f"-n {self.names[1]} link set cable {state}")


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    hosts = Hosts()
    try:
        try:
            hosts.create()
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces cannot be made here")
        yield hosts
    finally:
        for name in hosts.names:
            if os.path.exists(f"/run/netns/{name}"):
                ip(f"netns delete {name}")


def test_each_side_of_a_partition_gets_an_error_that_names_the_other(hosts, jobs):
    server = jobs.serve(2, "--heartbeat-timeout", 5, bind=f"{NEAR}:0", within=hosts.near)
    source = f"""
        print("joined"); input()
        try:
            client.wait_at_barrier("step", {WAIT_MS})
        except ferrule.XlaRuntimeError as error:
            print(error)
    """
    near = jobs.worker(source, server.address, 0, hosts.near)
    far = jobs.worker(source, server.address, 1, hosts.far, heartbeat_timeout=5)
    assert near.line() == far.line() == "joined"
    hosts.plug("down")
    near.tell()
    far.tell()
    assert "node 1 is dead: it sent no heartbeat for 5s" in near.finish()[0]
    assert f"the coordinator at {server.address} has not answered" in far.finish()[0]
    server.signal(signal.SIGTERM)
    server.finish()
    assert "neither a token nor TLS" in server.errors


def test_a_short_partition_only_delays(hosts, jobs):
    server = jobs.serve(1, bind=f"{NEAR}:0", within=hosts.near)
    source = """
        import threading
        print("joined"); input()
        threading.Timer(1, print, ["still waiting"]).start()
        print([client.key_value_increment("n", 1) for _ in range(3)])
    """
    far = jobs.worker(source, server.address, 0, hosts.far)
    far.line()
    hosts.plug("down")
    far.tell()
    assert far.line() == "still waiting"
    hosts.plug("up")
    assert far.finish() == ["[1, 2, 3]"]


def test_initialize_on_two_hosts_binds_beyond_loopback_with_the_secret(hosts, jobs):
    source = """
        import ferrule
        client = ferrule.distributed.initialize()
        client.wait_at_barrier("both", 180_000)
        print(client.address)
        input()
    """
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": NEAR, "FERRULE_TOKEN": "s"}
    nodes = [
        jobs.run(*host, sys.executable, jobs.script(source), env={**shared, "RANK": rank})
        for rank, host in (("0", hosts.near), ("1", hosts.far))
    ]
    address = nodes[0].line()
    assert address == nodes[1].line() and address.startswith(NEAR)
    stranger = jobs.run(*hosts.far, sys.executable, "-m", "ferrule", "status", address)
    stranger.finish(1)
    assert "UNAUTHENTICATED" in stranger.errors
    for node in nodes:
        node.tell()
    assert [node.finish() for node in nodes] == [[], []] and nodes[0].errors == ""


def test_rpc_between_two_hosts(hosts, jobs):
    source = """
        import os, numpy as np
        from ferrule import rpc
        rank = int(os.environ["RANK"])
        rpc.init_rpc(f"worker{rank}")
        rref = rpc.remote((rank + 1) % 3, np.ones, (1 << 20,))
        print(rpc.rpc_sync((rank + 2) % 3, rpc.RRef.to_here, (rref,)).sum())
        rpc.shutdown()
    """
    shared = {"WORLD_SIZE": "3", "MASTER_ADDR": NEAR, "MASTER_PORT": "29500", "FERRULE_TOKEN": "s"}
    workers = [
        jobs.run(*host, sys.executable, jobs.script(source), env={**shared, "RANK": str(rank)})
        for rank, host in enumerate([hosts.near, hosts.far, hosts.far])
    ]
    assert [(worker.finish(), worker.errors) for worker in workers] == [(["1048576.0"], "")] * 3
