"""The exceptions."""


class XlaRuntimeError(RuntimeError):
    """A failure whose text starts with a status code, as in ``INVALID_ARGUMENT: ...``."""

    __module__ = "ferrule"

    @property
    def code(self) -> str:
        """The status code's name. Match on this, never on the rest of the text."""
        code, separator, _ = str(self).partition(": ")
        return code if separator and code.isupper() else "UNKNOWN"


class ExchangeError(XlaRuntimeError, BufferError):
    """A failure in DLPack or the buffer protocol, whose consumers expect ``BufferError``."""
