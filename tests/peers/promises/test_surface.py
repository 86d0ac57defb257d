"""A program written against a release works in every later one.

A line of surface.txt may gain an optional parameter, and no more. To record what is new:

    python tests/peers/promises/surface.py > tests/peers/promises/surface.txt
"""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RECORDED = set((HERE / "surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def present():
    lines = subprocess.check_output([sys.executable, HERE / "surface.py"], text=True)
    return set(lines.splitlines())


def test_nothing_public_has_gone_or_changed(present):
    assert sorted(RECORDED - present) == []


def test_nothing_is_public_by_accident(present):
    assert sorted(present - RECORDED) == []
