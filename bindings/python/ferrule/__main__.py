"""The ``ferrule`` command."""

import os
import signal
import sys

from ferrule import _native


def main() -> int:
    """Run the command in ``sys.argv`` and return its exit status."""
    arguments = sys.argv[1:]
    if arguments == ["demo"]:
        from ferrule import demo

        return demo.main()
    os.environ.setdefault("FERRULE_PYTHON", sys.executable)
    # No Python code runs from here on, so Ctrl-C must act as it does on the stand-alone binary.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(arguments)


if __name__ == "__main__":
    sys.exit(main())
