"""Exceptions as values that can travel, and be raised any number of times."""

import contextlib
import pickle
import traceback
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Failure:
    """An exception without its frames, which would keep their arguments and references alive.

    Its pieces are pickled apart, so that a receiver can use those that it is able to load.
    """

    whole: bytes | None
    kind: bytes | None
    state: bytes | None
    name: str
    text: str
    note: str | None

    @classmethod
    def capture(cls, error: BaseException, where: str | None = None) -> "Failure":
        """With ``where``, the traceback is kept as a note under that heading."""
        note = where and f"{where}:\n{''.join(traceback.format_exception(error)).rstrip()}"
        kind = type(error)
        try:
            text = str(error)
        except Exception:
            text = "(its text cannot be shown)"
        if not isinstance(error, Exception):
            # SystemExit or KeyboardInterrupt there is no reason for the caller to end.
            return cls(None, None, None, kind.__qualname__, text, note)
        state = _dump((error.args, error.__dict__))
        return cls(_dump(error), _dump(kind), state, kind.__qualname__, text, note)

    def exception(self) -> Exception:
        """A new exception, of the first one's type unless this process does not have that."""
        error = self._rebuild()
        if self.note is not None:
            # The note quotes any earlier ones.
            error.__notes__ = [self.note]
        return error

    def _rebuild(self) -> Exception:
        kind, error, state = _load(self.kind), _load(self.whole), _load(self.state)
        if kind is not None:
            with contextlib.suppress(Exception):
                # A constructor often takes other arguments than those that it stores.
                rebuilt: Exception = error if type(error) is kind else kind.__new__(kind)
                rebuilt.args, attributes = state or ((self.text,), {})
                rebuilt.__dict__.update(attributes)
                return rebuilt
        return RuntimeError(f"{self.name}: {self.text}")


def _dump(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _load(data: bytes | None) -> Any:
    try:
        return data and pickle.loads(data)
    except Exception:
        return None
