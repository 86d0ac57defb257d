import pytest
from jobs import jobs as jobs


@pytest.fixture(autouse=True)
def _on_loopback(jobs, monkeypatch):
    monkeypatch.setenv("FERRULE_TOKEN", "for this test")
    monkeypatch.setenv("FERRULE_INTERFACE", "lo")
