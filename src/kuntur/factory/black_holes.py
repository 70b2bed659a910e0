"""Nodes that pass validation and then burn jobs, found by how the same kinds of job fare on other nodes."""

import math
import statistics
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, Field

Key = TypeVar("Key")
Value = TypeVar("Value")
Node = tuple[str, str]  # its entry and its host

_TIMES_SOONER = 10
_TELLING_TIME = 2  # a job that is shorter than this elsewhere says nothing by being short here
_LEAST_EVIDENCE = 3  # jobs, on other nodes
_MAJORITY = 2 / 3
_APPEALS_KEPT = 20
_NODES_KEPT, _JOBS_KEPT, _KINDS_KEPT, _HISTORIES_KEPT = 30, 20, 5000, 50_000


class Run(BaseModel):
    kind: str = Field(max_length=32)  # a hash of its owner, program and size; none if it was evicted
    seconds: float = Field(ge=0, allow_inf_nan=False)  # so far, if it still runs
    ok: bool = True


class _Elsewhere(NamedTuple):
    """How a kind of job fares on each other node."""

    times: list[float]  # the lower quartile, so that a kind with many short jobs counts as short
    succeeds: list[bool]


class Comparison:
    """Of one VO's jobs. Each node has one vote, however many jobs it burns."""

    def __init__(self) -> None:
        self._ended: OrderedDict[str, OrderedDict[Node, deque[Run]]] = OrderedDict()
        self._running: OrderedDict[str, OrderedDict[Node, list[Run]]] = OrderedDict()
        self._latest: OrderedDict[Node, deque[Run]] = OrderedDict()
        self._afresh: OrderedDict[str, float] = OrderedDict()  # by kind: since when
        self._condemned: OrderedDict[Node, deque[Run]] = OrderedDict()

    def note(
        self, node: Node, ended: Iterable[Run], running: Iterable[Run], most: int, now: float = math.inf
    ) -> None:
        def is_evidence(run: Run) -> bool:
            return now - run.seconds >= self._afresh.get(run.kind, 0)

        for run in (run for run in ended if run.kind):
            if is_evidence(run):
                by_node = _touch(self._ended, run.kind, OrderedDict(), _KINDS_KEPT)
                _touch(by_node, node, deque(maxlen=_JOBS_KEPT), _NODES_KEPT).append(run)
            _touch(self._latest, node, deque(maxlen=most), _HISTORIES_KEPT).append(run)
        by_kind: dict[str, list[Run]] = {}
        for run in filter(is_evidence, running):
            by_kind.setdefault(run.kind, []).append(run)
        for kind, runs in by_kind.items():
            _touch(_touch(self._running, kind, OrderedDict(), _KINDS_KEPT), node, [], _NODES_KEPT)[:] = runs

    def verdict(self, node: Node, in_a_row: int) -> str:
        """Why the node is a black hole, if it is."""
        runs = self._latest.get(node, ())
        if not in_a_row or len(runs) < in_a_row:
            return ""
        elsewhere = {kind: self._elsewhere(kind, node) for kind in {run.kind for run in runs}}
        signs = [_sign(run, elsewhere[run.kind]) for run in runs]
        return f"its last {len(runs)} jobs {statistics.mode(signs)}" if all(signs) else ""

    def forget(self, node: Node, now: float) -> None:
        """And all that condemned it. If it is the jobs that have changed, that would condemn every node in turn."""
        runs = self._latest.pop(node, deque())
        self._condemned.pop(node, None)
        for kind in {run.kind for run in _touch(self._condemned, node, runs, _APPEALS_KEPT)}:
            for evidence in self._ended, self._running, self._afresh:
                evidence.pop(kind, None)
            _touch(self._afresh, kind, now, _KINDS_KEPT)
        for ended in self._ended.values():
            ended.pop(node, None)
        for running in self._running.values():
            running.pop(node, None)

    def acquitted(self) -> list[Node]:
        """Those whose jobs have since fared as badly elsewhere: it was the jobs that had changed."""
        cleared = []
        for node, runs in self._condemned.items():
            long = max((run.seconds for run in runs), default=0) * _TIMES_SOONER
            since = {kind: self._elsewhere(kind, node, long) for kind in {run.kind for run in runs}}
            if all(_is_usual(run, since[run.kind]) for run in runs):
                cleared.append(node)
        for node in cleared:
            del self._condemned[node]
        return cleared

    def _elsewhere(self, kind: str, but: Node, telling: float = 0) -> _Elsewhere:
        ended, running = self._ended.get(kind, OrderedDict()), self._running.get(kind, OrderedDict())
        # A job that has only just started says nothing yet.
        seen = {
            node: [
                *ended.get(node, ()),
                *(run for run in running.get(node, ()) if run.seconds >= max(telling, _TELLING_TIME)),
            ]
            for node in (ended.keys() | running.keys()) - {but}
        }
        times = [sorted(run.seconds for run in runs)[len(runs) // 4] for runs in seen.values() if runs]
        done = [runs for node, runs in ended.items() if node != but]
        succeeds = [statistics.fmean(run.ok for run in runs) >= 0.9 for runs in done]
        return _Elsewhere(
            times if sum(map(len, seen.values())) >= _LEAST_EVIDENCE else [],
            succeeds if sum(map(len, done)) >= _LEAST_EVIDENCE else [],
        )


def _sign(run: Run, elsewhere: _Elsewhere) -> str:
    longer = [seconds >= max(run.seconds * _TIMES_SOONER, _TELLING_TIME) for seconds in elsewhere.times]
    if not run.ok and elsewhere.succeeds and statistics.fmean(elsewhere.succeeds) >= _MAJORITY:
        return "failed, while their like succeed on other nodes"
    if longer and statistics.fmean(longer) >= _MAJORITY:
        return f"ended over {_TIMES_SOONER} times sooner than their like on other nodes"
    return ""


def _is_usual(run: Run, elsewhere: _Elsewhere) -> bool:
    """By jobs that have ended: one that is still young may yet run long."""
    return bool(elsewhere.succeeds) and not _sign(run, elsewhere)


def _touch(recent: OrderedDict[Key, Value], key: Key, new: Value, most: int) -> Value:
    value = recent.setdefault(key, new)
    recent.move_to_end(key)
    if len(recent) > most:
        recent.popitem(last=False)
    return value
