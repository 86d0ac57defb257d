"""Where the time goes, as a Chrome trace that Perfetto opens."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Self

from ferrule import _native

__all__ = ["TraceMe", "merge", "trace"]


@contextlib.contextmanager
def trace(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record all that this process does within the block, and write it to a JSON file.

    That is compile passes, launches, kernels, transfers, collectives, RPC calls and each
    ``TraceMe``. Work that is still running at the end is left out, so wait for your results.
    """
    recording, process = _native.Recording(), os.getpid()
    with contextlib.ExitStack() as stack:
        stack.callback(recording.finish)
        # A path that cannot be written should fail before the work, not after it.
        file = stack.enter_context(open(path, "wb"))
        try:
            yield
        finally:
            if os.getpid() == process:
                text, dropped = recording.finish()
                file.write(text)
                if dropped:
                    warnings.warn(f"the trace is full, and lacks {dropped} spans", stacklevel=3)


class TraceMe:
    """A context manager that marks some work of your own in a trace, with any details."""

    __slots__ = ("_details", "_name", "_span")

    def __init__(self, name: str, /, **details: object) -> None:
        self._name, self._details = name, details
        self._span: _native.Span | None = None

    @staticmethod
    def is_enabled() -> bool:
        """Whether a trace is being recorded."""
        return _native.is_tracing()

    def __enter__(self) -> Self:
        if _native.is_tracing():
            self._span = _native.Span(self._name, self._details)
        return self

    def __exit__(self, *_: object) -> None:
        if self._span is not None:
            self._span.end()
            self._span = None


def merge(paths: Iterable[str | os.PathLike[str]], output: str | os.PathLike[str]) -> None:
    """Write the traces of several processes as one timeline, placed by their hosts' clocks."""
    import json

    if isinstance(paths, str | os.PathLike):
        raise TypeError(f"expected a list of paths, but got the one path {paths!r}")
    traces = []
    for path in paths:
        with open(path, "rb") as file:
            trace = json.load(file)
        if not isinstance(trace, dict) or not {"traceEvents", "baseTimeNanoseconds"} <= set(trace):
            raise ValueError(f"{path} is not a trace from ferrule.profiler")
        traces.append((os.path.splitext(os.path.basename(path))[0], trace))
    base = min((trace["baseTimeNanoseconds"] for _, trace in traces), default=0)
    # Processes on different hosts may have had the same id.
    events, pids = [], dict[tuple[int, object], int]()
    for position, (name, trace) in enumerate(traces):
        for event in trace["traceEvents"]:
            event["pid"] = pids.setdefault((position, event.get("pid")), len(pids) + 1)
            if "ts" in event:
                event["ts"] += (trace["baseTimeNanoseconds"] - base) // 1000
            if event.get("name") == "process_name" and event["args"] == {"name": "ferrule"}:
                event["args"] = {"name": name}
            events.append(event)
    dropped = sum(trace.get("droppedSpans", 0) for _, trace in traces)
    with open(output, "w") as out:
        json.dump(
            {"baseTimeNanoseconds": base, "droppedSpans": dropped, "traceEvents": events}, out
        )
