"""Choosing a schedd by load."""

from collections import Counter
from collections.abc import Collection, Iterable

from kuntur.core.errors import KunturError
from kuntur.policy.schedds.known import Assignment
from kuntur.policy.schedds.survey import Survey

FRESH = 3600  # the seconds for which an assignment counts as jobs to come


class Balance:
    """A schedd's load is its jobs, and the jobs of an average active user for each user that it has just got."""

    def __init__(
        self, survey: Survey, assignments: Iterable[Assignment], closed: Collection[str], now: float
    ) -> None:
        self._jobs = survey.jobs
        self._per_user = max(sum(survey.jobs.values()) / max(survey.submitters, 1), 1)
        self.open = [schedd for schedd in survey.jobs if schedd not in closed]
        self.users, self._fresh = Counter[str](), Counter[str]()
        for current, _, since in assignments:
            self.users[current] += 1
            if since > now - FRESH:
                self._fresh[current] += 1

    def load(self, schedd: str) -> float:
        return self._jobs.get(schedd, 0) + self._fresh[schedd] * self._per_user

    def take(self, but: str = "") -> str:
        """The open schedd with the least load, which then has one more user."""
        choices = [schedd for schedd in self.open if schedd != but]
        if not choices:
            raise KunturError(f"no {'other ' * bool(but)}schedd is running and open to new users")
        chosen = min(choices, key=lambda schedd: (self.load(schedd), self.users[schedd], schedd))
        self.users[chosen] += 1
        self._fresh[chosen] += 1
        return chosen
