"""Assigning and moving users, for many threads at once."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.core.waiting import wait_until
from kuntur.policy.schedds.balance import Balance
from kuntur.policy.schedds.known import Assignment, Known, parsed
from kuntur.policy.schedds.store import Change, Store
from kuntur.policy.schedds.survey import Survey, Surveyor

log = logging.getLogger(__name__)

_CHANGES_AT_ONCE = 1000  # then others get a turn


class Desk:
    def __init__(self, known: Known, store: Store, surveyor: Surveyor, timeout: float) -> None:
        self._known, self._store, self._surveyor, self._timeout = known, store, surveyor, timeout
        self._lock = threading.Lock()
        self.trouble = ""  # with the store

    def follow(self) -> bool:
        """Whether there is more to read at once."""
        try:
            with self._lock:
                more = self._store.refresh()
        except (KunturError, OSError) as error:
            self.trouble = str(error)
            raise
        self.trouble = ""
        return more

    def assign(self, user: str) -> Assignment:
        if not (assignment := self._known.users.get(user)):
            survey = self._survey()
            with self._writing() as store:
                store.change({user: lambda held: held or self._first(user, survey)})
                assignment = self._known.users[user]
            log.info("%s has %s", user, assignment.current)
        else:
            self._known.learn(user, assignment, look=True)  # the lookup asks only if the file is lost
        return assignment

    def move(self, user: str, schedd: str | None, *, may_be_closed: bool) -> Assignment:
        """Without a schedd, to the other one with the least load."""
        survey = self._survey()
        target = schedd and _named(schedd, set(survey.jobs))

        def moved(held: Assignment | None) -> Assignment:
            if target in self._known.closed and not may_be_closed:
                raise KunturError(f"{target} is closed to new users")
            if not held and not target:
                return self._first(user, survey)
            chosen = target or self._balance(survey).take(but=held.current if held else "")
            return held.moved(chosen, time.time()) if held else _beside_jobs(chosen, user, survey)

        with self._writing() as store:
            store.change({user: moved})
            return self._known.users[user]

    def set_closed(self, schedd: str, closed: bool) -> str:
        name = _named(schedd, self._all_schedds(self._surveyor.survey()))
        with self._writing() as store:
            store.set_closed(name, closed)
        return name

    def empty(self, schedd: str) -> dict[str, Any]:
        """Closes it, and spreads its users over the others."""
        survey = self._survey()
        name = _named(schedd, self._all_schedds(survey))
        self._balance(survey).take(but=name)  # before anything changes, be sure that there is another
        self.set_closed(name, True)
        balance = self._balance(survey)

        def away(held: Assignment | None) -> Assignment | None:
            return held.moved(balance.take(but=name), time.time()) if held and held.current == name else held

        users = [user for user, each in self._known.users.copy().items() if each.current == name]
        self._change_all(users, away)
        return {"schedd": name, "moved": len(users)}

    def retire(self, schedd: str) -> str:
        """Forgets one that is gone for good, and so cannot say that it holds no jobs."""
        survey, users = self._survey(), self._known.users.copy()
        name = _named(schedd, self._all_schedds(survey))
        if name in survey.jobs or any(each.current == name for each in users.values()):
            raise KunturError(f"{name} still runs, or has users; empty it and stop it first")
        self._change_all(
            [user for user, each in users.items() if name in each.old], partial(_without, name, math.inf)
        )
        with self._writing() as store:
            store.set_closed(name, False)
        return name

    def carry_over(self, schedds: Sequence[str]) -> None:
        """An instance's schedds are named after its host and their number. One that it has dropped had no jobs."""
        by_number = {_number(name): name for name in schedds}

        def renamed(names: Iterable[str]) -> list[str]:
            return [by_number[_number(name)] for name in names if _number(name) in by_number]

        def carried(held: Assignment | None) -> Assignment | None:
            if not held:
                return None
            current = by_number.get(_number(held.current)) or next(others)
            return parsed(current, " ".join(renamed(held.old)), held.since)

        with self._writing() as store:
            store.refresh()
            was_closed, closed = self._known.closed, set(renamed(self._known.closed))
            others = itertools.cycle([name for name in schedds if name not in closed] or schedds)
            store.change(dict.fromkeys(self._known.users, carried))
            for name in sorted(closed ^ was_closed, key=was_closed.__contains__):
                store.set_closed(name, name in closed)

    def forget(self, grace: float) -> None:
        """Old schedds that hold no more of a user's jobs. For `grace` after a move, a submission may be on its way."""
        survey, settled = self._surveyor.survey(), time.time() - grace
        doubts = defaultdict[str, list[str]](list)
        for user, each in self._known.users.copy().items():
            for schedd in each.old if each.since < settled else ():
                if not survey.jobs_of(user).get(schedd):
                    doubts[schedd].append(user)
        for schedd, users in doubts.items():
            try:
                done = self._surveyor.without_jobs(schedd, users)
            except KunturError:
                continue  # its jobs come back with it
            self._change_all(list(done), partial(_without, schedd, settled))

    def overview(self) -> dict[str, Any]:
        survey, closed = self._surveyor.survey(), self._known.closed
        balance = self._balance(survey)
        former = [schedd for each in self._known.users.copy().values() for schedd in each.old]
        schedds = [
            {
                "name": name,
                "state": "closed" if name in closed else "open" if name in survey.jobs else "absent",
                "users": balance.users[name],
                "former_users": former.count(name),
                "jobs": survey.jobs.get(name),
                "load": round(balance.load(name)),
            }
            for name in sorted(self._all_schedds(survey))
        ]
        return {
            "schedds": schedds,
            "troubles": [each for each in (self.trouble, self._surveyor.trouble) if each],
        }

    def _change_all(self, users: list[str], change: Change) -> None:
        for start in range(0, len(users), _CHANGES_AT_ONCE):
            with self._writing() as store:
                store.change(dict.fromkeys(users[start : start + _CHANGES_AT_ONCE], change))
            time.sleep(0.01)

    def _first(self, user: str, survey: Survey) -> Assignment:
        """Whoever has jobs from before there were assignments stays with most of them."""
        balance, jobs = self._balance(survey), survey.jobs_of(user)
        homes = [schedd for schedd in balance.open if schedd in jobs]
        return _beside_jobs(max(homes, key=jobs.__getitem__) if homes else balance.take(), user, survey)

    def _survey(self) -> Survey:
        """A pool that has just started has no schedd in its collector yet."""
        surveyor = self._surveyor
        wait_until(lambda: surveyor.survey().jobs or surveyor.trouble, self._timeout / 2)
        survey = surveyor.survey()
        if not survey.jobs and self._surveyor.trouble:
            raise KunturError(self._surveyor.trouble)
        return survey

    def _balance(self, survey: Survey) -> Balance:
        return Balance(survey, list(self._known.users.values()), self._known.closed, time.time())

    def _all_schedds(self, survey: Survey) -> set[str]:
        assigned = {name for each in list(self._known.users.values()) for name in (each.current, *each.old)}
        return {*survey.jobs, *self._known.closed, *assigned}

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Store]:
        if self.trouble or not self._lock.acquire(timeout=self._timeout):
            raise KunturError(self.trouble or "the store of assignments does not answer")
        try:
            yield self._store
        finally:
            self._lock.release()


def _number(schedd: str) -> str:
    """An instance's only schedd has its host's name, and is the first of several."""
    return schedd.rpartition("@")[0] or "schedd1"


def _beside_jobs(schedd: str, user: str, survey: Survey) -> Assignment:
    return Assignment(schedd, tuple(each for each in survey.jobs_of(user) if each != schedd), time.time())


def _without(schedd: str, settled: float, held: Assignment | None) -> Assignment | None:
    if not held or held.since >= settled:  # moved again since the schedd was asked
        return held
    return held._replace(old=tuple(each for each in held.old if each != schedd))


def _named(word: str, schedds: set[str]) -> str:
    """The part before the "@" or the first dot is enough, if only one schedd has it."""
    if word in schedds:
        return word
    starts = (f"{word.lower()}@", f"{word.lower()}.")
    found = sorted(
        name for name in schedds if name.lower() == word.lower() or name.lower().startswith(starts)
    )
    if len(found) > 1:
        raise BadInputError(f'"{word}" could be {" or ".join(found)}')
    if not found:
        raise BadInputError(unknown("schedd", word, schedds))
    return found[0]
