"""Exchanging one object among some workers. The first by name collects them."""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ferrule._errors import XlaRuntimeError
from ferrule.rpc import _state
from ferrule.rpc._failures import Failure
from ferrule.rpc._futures import Cell
from ferrule.rpc._serving import Later

if TYPE_CHECKING:
    from ferrule.rpc._agent import Agent

Members = tuple[tuple[str, int], ...]
"""Names and ids. A worker that joins again has a new id, so the count of gatherings starts anew."""


class Gatherings:
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._lock = threading.Lock()
        self._begun: Counter[Members] = Counter()
        self._open: dict[tuple[Members, int], tuple[dict[str, Any], Cell]] = {}

    def gather(self, value: object, names: Iterable[str], timeout: float) -> dict[str, Any]:
        agent, names = self._agent, sorted(set(names))
        members = tuple((name, agent._find(name)) for name in names)
        if agent.info.name not in names:
            raise ValueError(f"{agent.info.name!r} is not one of {names}")
        with self._lock:
            self._begun[members] += 1
            number = self._begun[members]
        arguments = members, number, agent.info.name, value
        gathered: dict[str, Any] = agent._call(members[0][1], _arrive, arguments, None, timeout)
        return gathered

    def arrive(self, members: Members, number: int, name: str, value: object) -> Cell:
        with self._lock:
            values, cell = self._open.setdefault((members, number), ({}, Cell()))
            values[name] = value
        self.review()
        return cell

    def review(self) -> None:
        """End the gatherings that are complete, or never will be."""
        with self._lock:
            outcomes = {key: self._outcome(key[0], it[0]) for key, it in self._open.items()}
            ended = [(self._open.pop(key)[1], it) for key, it in outcomes.items() if it is not None]
        for cell, outcome in ended:
            cell._complete(outcome)

    def _outcome(
        self, members: Members, values: dict[str, Any]
    ) -> tuple[Any, Failure | None] | None:
        if len(values) == len(members):
            return {name: values[name] for name, _ in members}, None
        try:
            for _, worker in members:
                self._agent.native.check_present(worker)
        except XlaRuntimeError as error:
            return None, Failure.capture(error)
        return None


def _arrive(members: Members, number: int, name: str, value: object) -> Later:
    return Later(_state.require_agent().gatherings.arrive(members, number, name, value))
