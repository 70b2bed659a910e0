"""The frontend's latest plan, on disk for the dashboard. Planning again would double the load on the schedds."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from kuntur.frontend.model import EntryPlan, Plan, Unmatched

_PAUSE = 2
_MOST_UNMATCHED = 20


@dataclass(frozen=True)
class Outlook:
    entries: dict[str, EntryPlan] = field(default_factory=dict)
    unmatched: list[Unmatched] = field(default_factory=list)


def read_outlook(folder: Path) -> Outlook:
    try:
        entries, unmatched = json.loads((folder / "outlook.json").read_bytes())
        return Outlook({e["name"]: EntryPlan(**e) for e in entries}, [Unmatched(**u) for u in unmatched])
    except (OSError, ValueError, TypeError):
        return Outlook()


class OutlookFile:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "outlook.json"
        self.plan: Plan | None = None
        self._written: object = None
        self._due = 0.0

    def keep_up(self) -> None:
        if not self.plan or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _PAUSE
        largest = sorted(self.plan.unmatched, key=lambda each: -each.jobs)[:_MOST_UNMATCHED]
        if (shown := (self.plan.entries, largest)) != self._written:
            with contextlib.suppress(OSError):  # a full disk must not stop the planning
                new = self._file.with_suffix(".new")
                new.write_text(json.dumps([[*map(asdict, part)] for part in shown]))
                new.replace(self._file)
                self._written = shown
