"""Runs the tests of buffers, DLPack and shared memory under valgrind.

Python, NumPy and the dynamic loader have reports of their own, so only those count whose stacks
pass through Ferrule's library.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

TESTS = ["test_buffers.py", "test_dlpack.py", "collectives/test_group.py", "rpc/test_arrays.py"]
VALGRIND = ["valgrind", "--fair-sched=yes", "--num-callers=12", "--xml=yes"]
VALGRIND += ["--child-silent-after-fork=yes", "--show-leak-kinds=definite"]


def reports(file):
    for error in ElementTree.parse(file).iter("error"):
        frames = [(it.findtext("obj", ""), it.findtext("fn", "?")) for it in error.iter("frame")]
        # PyO3 gives each class a table once, for the life of the process.
        if error.findtext("kind").startswith("Leak") and "create_type_object" in frames[1][1]:
            continue
        if any("ferrule/_native" in library for library, _ in frames):
            what = error.findtext("what") or error.findtext("xwhat/text")
            yield "\n    ".join([what, *(name for _, name in frames)])


def main():
    tests = [Path(__file__).parents[1] / "python" / name for name in TESTS]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.xml")
        command = [*VALGRIND, f"--xml-file={file}", sys.executable, "-m", "pytest", *tests]
        status = subprocess.call(command, env=os.environ | {"PYTHONMALLOC": "malloc"})
        found = [*reports(file)]
    print(*found, f"valgrind has {len(found)} reports on Ferrule", sep="\n\n")
    return status or bool(found)


if __name__ == "__main__":
    sys.exit(main())
