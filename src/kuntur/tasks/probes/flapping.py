"""Which changes of state are worth an alert."""

from dataclasses import dataclass, replace

from kuntur.tasks.probes.result import Status

_FLAPPING = 4


@dataclass(frozen=True)
class Watch:
    state: Status = Status.OK  # the last one that was confirmed
    doubts: int = 0  # runs in a row that showed another
    changes: tuple[tuple[float, Status], ...] = ()  # the last time that it changed to each state, of late
    times: tuple[float, ...] = ()  # of the last few changes
    flapping: bool = False


def observe(watch: Watch, status: Status, now: float, confirm: int, calm: float) -> tuple[Watch, str | None]:
    """The watch after one more run, and the kind of alert that is due: change, flapping or settled."""
    seen = {state: at for at, state in watch.changes if at > now - calm}
    times = tuple(at for at in watch.times if at > now - calm)
    doubts = 0 if status == watch.state else watch.doubts + 1
    if doubts < confirm:
        settled = watch.flapping and not times and not doubts
        return replace(
            watch, doubts=doubts, flapping=watch.flapping and not settled
        ), "settled" if settled else None
    times = (*times, now)[-_FLAPPING:]
    changes = tuple((at, state) for state, at in (seen | {status: now}).items())
    changed = Watch(status, 0, changes, times, watch.flapping or len(times) == _FLAPPING)
    if not watch.flapping:
        return changed, "flapping" if changed.flapping else "change"
    return changed, "change" if all(status.badness > state.badness for state in [*seen, Status.OK]) else None
