"""Where buffers and executables were made."""

import sys
from types import CodeType, FrameType
from typing import NamedTuple

from ferrule import _native


class Frame(NamedTuple):
    file_name: str
    function_name: str
    function_start_line: int
    line_num: int

    def __str__(self) -> str:
        return f"{self.file_name}:{self.line_num} ({self.function_name})"


class _Switch(type):
    @property
    def enabled(cls) -> bool:
        """Whether new buffers and executables get a traceback, which slows each call."""
        return _native.tracebacks_enabled()

    @enabled.setter
    def enabled(cls, enabled: bool) -> None:
        _native.tracebacks_enabled(bool(enabled))


class Traceback(metaclass=_Switch):
    """A Python stack. It keeps no frame alive, and so none of their variables."""

    __module__ = "ferrule"
    __slots__ = ("_places",)

    def __init__(self, frame: FrameType | None) -> None:
        places: list[tuple[CodeType, int]] = []
        while frame is not None:
            places.append((frame.f_code, frame.f_lineno or 0))
            frame = frame.f_back
        self._places = tuple(places)

    @staticmethod
    def get_traceback() -> "Traceback | None":
        """Return the caller's stack, or ``None`` unless ``Traceback.enabled`` is true."""
        return Traceback(sys._getframe().f_back) if Traceback.enabled else None

    @property
    def frames(self) -> list[Frame]:
        """The calls, the innermost first."""
        return [
            Frame(code.co_filename, code.co_name, code.co_firstlineno, line)
            for code, line in self._places
        ]

    def __eq__(self, other: object) -> bool:
        return self.frames == other.frames if isinstance(other, Traceback) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.frames))

    def __str__(self) -> str:
        return "\n".join(map(str, self.frames))
