"""A modelled pilot, and the account of what its cores did."""

from dataclasses import dataclass, field

from kuntur.core.messages import Offer, Size
from kuntur.factory import records
from kuntur.frontend.model import Slot

UNUSED = {
    "startup": "starting up, or failing to",
    "idle": "in pilots with no job",
    "leftover": "left over beside running jobs",
    "draining": "in retired pilots that wait for their last jobs",
}


@dataclass(eq=False, slots=True)
class Pilot:
    record: records.Pilot  # what the factory knows
    site: int
    offer: Offer
    group: str
    state: str = "queued"  # then starting, joined and gone
    accepts_until: float = 0
    runs_until: float = 0
    free: tuple[int, int, int, int] = (0, 0, 0, 0)
    jobs: dict[int, float] = field(default_factory=dict)  # when each started
    changed: float = 0
    _slot: Slot | None = None

    @property
    def used(self) -> bool:
        return self.record.used

    @property
    def slot(self) -> Slot:
        if self._slot is None:
            offer, times = self.offer, (self.accepts_until, self.runs_until)
            self._slot = Slot(
                self.record.id, offer.name, self.group, Size(*self.free), *times, bool(self.jobs), offer.attrs
            )
        return self._slot

    def start(self, now: float) -> None:
        size = self.offer.size
        self.state, self.changed = "starting", now
        self.accepts_until, self.runs_until = now + self.offer.accepts_for, now + self.offer.runs_for
        self.free = (size.cpus, size.memory, size.disk, size.gpus)

    def can_take(self, need: list[int], runtime: int, now: float) -> bool:
        cpus, memory, disk, gpus = self.free
        return (
            need[1] <= memory
            and need[0] <= cpus
            and need[3] <= gpus
            and need[2] <= disk
            and now < self.accepts_until
            and now + runtime <= self.runs_until
        )

    def claim(self, need: list[int], count: int) -> None:
        self._slot = None
        cpus, memory, disk, gpus = self.free
        self.free = (
            cpus - count * need[0],
            memory - count * need[1],
            disk - count * need[2],
            gpus - count * need[3],
        )

    def settle(self, now: float, core_seconds: dict[str, float]) -> None:
        """Books the cores that ran nothing since the last change. Call it before each change."""
        since, self.changed, cores = self.changed, now, self.free[0]
        if not self.jobs:
            core_seconds["startup" if self.state == "starting" else "idle"] += cores * (now - since)
        elif cores:
            retired = min(max(self.accepts_until, since), now)
            core_seconds["leftover"] += cores * (retired - since)
            core_seconds["draining"] += cores * (now - retired)
