"""The live page in Chromium, and the metrics in Prometheus's own parser."""

import html
import os
import re

import pytest
from jobs import WAIT_MS, fetch, start, status, until
from prometheus_client.parser import text_string_to_metric_families

NAME = '<b id="bold">epoch</b> & "3"'


@pytest.fixture
def server(jobs):
    """A job in which a barrier waits for a dead node and a busy one."""
    server = jobs.serve(4, "--recoverable", "--http", "127.0.0.1:0")
    a, b, c, d = jobs.connect(server.address, range(4))
    for client in a, b:
        start(client.wait_at_barrier, NAME, 10 * WAIT_MS)
    start(c.blocking_key_value_get, "<i>weights</i>", 10 * WAIT_MS)
    d._node.abort("<u>MemoryError</u>")
    until(lambda: all("waiting" in node["detail"] for node in status(server)["nodes"][:3]))
    return server


def test_the_page_shows_who_is_missing_and_names_stay_text(jobs, server, tmp_path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--virtual-time-budget=2500",
        "--window-size=1000,640",
        "--dump-dom",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    page = "\n".join(jobs.run("chromium", *flags, server.url).finish())

    cells = [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", page)]
    assert cells[0] == NAME and cells[2:4] == ["2 of 4", "nodes 2\N{EN DASH}3"]
    assert "dead (<u>MemoryError</u>)" in cells and "<i>weights</i>" in cells
    assert sum(cell.endswith(" s ago") for cell in cells) == 4
    assert not re.search("<[biu][ >]", page)
    assert not re.search(r"https?://|\bsrc=", fetch(server.url)[1])


def test_metrics(server):
    families = text_string_to_metric_families(fetch(server.url + "metrics")[1])
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert (samples["ferrule_nodes", "running"], samples["ferrule_nodes", "dead"]) == (3, 1)
    assert samples["ferrule_open_barriers",] == 1
    assert samples["ferrule_calls_total", "RegisterTask", "OK"] == 4
