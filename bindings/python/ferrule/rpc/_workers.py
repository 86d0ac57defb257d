"""Who a worker is, and where it meets the others."""

import numbers
import os
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

_LONGEST_NAME = 127


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's name and rank."""

    __module__ = "ferrule.rpc"

    name: str
    id: int

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"[\w:-]{{1,{_LONGEST_NAME}}}", self.name, re.ASCII):
            raise RuntimeError(
                f"a worker's name must have 1 to {_LONGEST_NAME} letters, digits, '_', ':' or '-', "
                f"and cannot be {self.name!r}"
            )

    def __repr__(self) -> str:
        return f"WorkerInfo(id={self.id}, name={self.name})"


class Placement(NamedTuple):
    rank: int
    size: int | None
    """None in a dynamic group."""
    meeting: tuple[str, int] | str
    """Rank 0's host and the job's port, or a path."""


def find_placement(init_method: str, rank: int, world_size: int | None) -> Placement:
    """Fill in what is not given from the URL's query, and then from the launcher's variables."""
    for name, value in ("rank", rank), ("world_size", world_size or 0):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    url = urlsplit(init_method)
    if url.scheme not in ("env", "tcp", "file"):
        raise ValueError(f"init_method must start with env://, tcp:// or file://: {init_method!r}")
    query = dict(parse_qsl(url.query))
    variables = os.environ if url.scheme == "env" else {}

    def find(key: str, *names: str) -> int | None:
        if key in query:
            return _number(f"{key} in {init_method!r}", query[key])
        return next((_number(name, variables[name]) for name in names if variables.get(name)), None)

    # A worker that is told its rank and no size is in a dynamic group, whatever started it.
    size = int(world_size) if world_size else None
    if size == -1 or (size is None and (rank == -1 or "world_size" in query)):
        size = find("world_size", "FERRULE_NUM_NODES", "WORLD_SIZE")
        if size is None and world_size:
            raise ValueError("the world size is not known: pass world_size, or set WORLD_SIZE")
    found = find("rank", "FERRULE_NODE_ID", "RANK") if rank == -1 else int(rank)
    if found is None:
        advice = "set RANK" if url.scheme == "env" else "add ?rank= to init_method"
        raise ValueError(f"the rank is not known: pass rank, or {advice}")
    if found < 0 or (size is not None and found >= size):
        raise ValueError(f"there is no rank {found} in a group of {size or 'any size'}")

    if url.scheme == "file":
        if not url.path or url.netloc not in ("", "localhost"):
            raise ValueError(f"a file's URL must be file:///ABSOLUTE/PATH, not {init_method!r}")
        return Placement(found, size, unquote(url.path))
    if url.scheme == "env":
        return Placement(found, size, _master(size))
    if not url.hostname or not url.port:
        raise ValueError(f"init_method needs a host and a port: {init_method!r}")
    return Placement(found, size, (url.hostname, url.port))


def _number(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{name} is {text!r}, which is not a whole number") from None


def _master(size: int | None) -> tuple[str, int]:
    host, port = os.environ.get("MASTER_ADDR", "").strip(), os.environ.get("MASTER_PORT")
    if not (host and port):
        host, _, port = os.environ.get("FERRULE_COORDINATOR", "").rpartition(":")
    if not (host and port):
        raise ValueError(
            "env:// needs MASTER_ADDR and MASTER_PORT; torchrun sets them, and `ferrule launch` "
            "needs neither"
        )
    number = _number("MASTER_PORT", port)
    if not 0 < number < 1 << 16:
        raise ValueError(f"MASTER_PORT is {number}, which is not a port")
    is_one_host = os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get("WORLD_SIZE") == str(size)
    return "127.0.0.1" if is_one_host else host.strip("[]"), number
