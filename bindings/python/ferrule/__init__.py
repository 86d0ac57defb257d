"""A small, fast runtime for StableHLO."""

from ferrule._errors import XlaRuntimeError as XlaRuntimeError
from ferrule._native import __version__ as __version__
from ferrule._native import is_optimized_build as is_optimized_build
