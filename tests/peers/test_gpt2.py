"""The GPT-2 example, with the real weights."""

import subprocess
import sys
from pathlib import Path

import pytest

for module in ("jax", "huggingface_hub", "safetensors", "tokenizers"):
    pytest.importorskip(module)

SCRIPT = Path(__file__).parents[2] / "examples" / "gpt2" / "generate.py"


def test_greedy_tokens_equal_those_of_xla():
    command = [sys.executable, SCRIPT, "One, two, three, four,", "--tokens", "8"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "four, five, six, seven, eight," in run.stdout
    assert "All 8 tokens equal XLA's." in run.stdout
    assert run.stdout.count("tokens/s") == 2
