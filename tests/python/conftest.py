import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ferrule


@pytest.fixture
def client():
    return ferrule.get_cpu_client()


@pytest.fixture
def run_python():
    """Run a script in a new interpreter, and return its output if it ends well and quietly."""

    def run(script):
        imports = (
            f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
            "import ferrule, programs, numpy as np\n"
        )
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c"]
        done = subprocess.run(
            [*command, imports + textwrap.dedent(script)],
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run
