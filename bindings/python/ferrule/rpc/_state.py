"""What the whole process shares: its agent if it has one, its pickler and its log."""

import logging
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.rpc._agent import Agent

log = logging.getLogger("ferrule.rpc")
agent: "Agent | None" = None
pickler: Any = None
"""The one that ``_use_rpc_pickler`` has put in place."""
_was_inherited = False


def require_agent() -> "Agent":
    if agent is None:
        cause = ", and the parent's did not survive fork()" if _was_inherited else ""
        raise RuntimeError(f"RPC has not been initialized in this process{cause}: call init_rpc")
    return agent


def _disown() -> None:
    global agent, _was_inherited
    _was_inherited |= agent is not None
    agent = None


os.register_at_fork(after_in_child=_disown)
