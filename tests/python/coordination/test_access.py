"""Tokens and limits."""

import base64
import hmac
import os
import signal

from jobs import WAIT_MS, fails, fetch, start, status, until

HTTP = "127.0.0.1:0"
SECRET = "correct horse"


def key(purpose):
    return hmac.new(SECRET.encode(), f"ferrule {purpose}".encode(), "sha256").hexdigest()


def test_a_token_closes_both_ports(jobs, tmp_path):
    clean, saved = tmp_path / "clean", tmp_path / "saved"
    clean.write_text(f"\ufeff{SECRET}\r\n")
    saved.write_text(f"{SECRET}\r\n", encoding="utf-16")
    server = jobs.serve(1, "--token-file", clean, "--http", HTTP)
    for token in None, "wrong", key("coordinator"):
        with fails("UNAUTHENTICATED", "token"):
            jobs.connect(server.address, [0], token=token)
    stranger = jobs.ferrule("preempt", server.address)
    stranger.finish(1)
    assert "FERRULE_TOKEN" in stranger.errors

    for path in "", "healthz", "metrics", "status.json":
        assert fetch(server.url + path)[0] == 401
        for wrong in SECRET, key("coordinator"):
            assert fetch(server.url + path, {"Authorization": f"Bearer {wrong}"})[0] == 401
    assert jobs.ferrule("http-key", "--token-file", saved).finish() == [key("http")]
    password = base64.b64encode(f"anyone:{key('http')}".encode()).decode()
    assert fetch(server.url, {"Authorization": f"Basic {password}"})[0] == 200
    code, text = fetch(server.url + "status.json", {"Authorization": f"Bearer {key('http')}"})
    assert code == 200 and '"keys":0' in text and '"never_started"' in text

    assert jobs.connect(server.address, [0], token=SECRET)[0].key_value_increment("n", 1) == 1
    report = jobs.ferrule("status", server.address, env={"FERRULE_TOKEN": SECRET}).finish()
    assert report[0] == "1 node: 1 running"


def test_an_empty_token_does_not_open_the_door(jobs, monkeypatch):
    with fails("INVALID_ARGUMENT", "empty"):
        jobs.service(1, token=" ")
    monkeypatch.setenv("FERRULE_TOKEN", "")
    with fails("INVALID_ARGUMENT", "FERRULE_TOKEN"):
        jobs.service(1)


def test_loopback_needs_no_warning_and_answers_only_to_its_own_name(jobs):
    server = jobs.serve(1, "--http", HTTP)
    assert fetch(server.url + "status.json", {"Host": "localhost:1234"})[0] == 200
    assert fetch(server.url + "status.json", {"Host": "elsewhere.invalid"})[0] == 403
    server.signal(signal.SIGINT)
    server.finish()
    assert server.errors == ""


def test_a_value_of_64_mib_passes_by_default(jobs):
    (client,) = jobs.connect(jobs.service(1).address, [0])
    value = os.urandom(1 << 20) * 64
    client.key_value_set_bytes("large", value)
    assert client.blocking_key_value_get_bytes("large", WAIT_MS) == value


def test_limits_give_a_clear_refusal(jobs):
    limits = "--max-value-bytes", 100_000, "--max-store-bytes", 250_000, "--max-waiters", 4
    server = jobs.serve(1, *limits, "--recoverable", "--http", HTTP)
    for use_compression in False, True:
        (client,) = jobs.connect(server.address, [0], use_compression=use_compression)
        for size in 100_001, 20_000_000:
            with fails("RESOURCE_EXHAUSTED", "limit of 100000"):
                client.key_value_set_bytes("too large", bytes(size))
        client.key_value_set_bytes(f"fits/{use_compression}", bytes(100_000))
    with fails("RESOURCE_EXHAUSTED", "limit of 250000"):
        client.key_value_set_bytes("one more", bytes(100_000))
    with fails("RESOURCE_EXHAUSTED", "a key has 20000 bytes"):
        client.key_value_set("k" * 20_000, "")

    # The client's own wait for a failure is the fourth.
    gets = [start(client.blocking_key_value_get, "late", WAIT_MS) for _ in range(3)]
    until(lambda: status(server)["waiting_calls"] == 4)
    with fails("RESOURCE_EXHAUSTED", "4 waiting calls"):
        client.blocking_key_value_get("late", WAIT_MS)
    client.key_value_set("late", "here")
    assert [get.result() for get in gets] == ["here"] * 3


def test_abandoned_gets_are_freed(jobs):
    service = jobs.service(1, http=HTTP)
    (client,) = jobs.connect(service.address, [0])
    for number in range(100):
        with fails("DEADLINE_EXCEEDED"):
            client.blocking_key_value_get(f"never/{number}", 1)
    until(lambda: not status(service)["awaited_keys"])
    start(client.blocking_key_value_get, "never", WAIT_MS)
    until(lambda: status(service)["awaited_keys"])
    client._node.close()
    until(lambda: status(service)["waiting_calls"] == 0)
