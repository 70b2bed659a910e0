"""What a check finds, and running many checks so that one that hangs holds up no other."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from kuntur.core.errors import KunturError


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    BROKEN = "broken"


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str
    fix: str = ""


Check = Callable[[], Iterable[Finding]]


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: object, fix: str) -> Finding:
    return Finding(Level.WARNING, str(text), fix)


def broken(text: object, fix: str) -> Finding:
    return Finding(Level.BROKEN, str(text), fix)


class Turns:
    """So many at once, or they would starve each other into timeouts. One that lingers no longer counts."""

    def __init__(self, at_once: int, linger: float) -> None:
        self._free, self._linger = threading.Semaphore(at_once), linger

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        self._free.acquire()
        once = threading.Lock()

        def leave() -> None:
            if once.acquire(blocking=False):
                self._free.release()

        timer = threading.Timer(self._linger, leave)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            leave()


def run_all(checks: Mapping[str, Check], patience: float) -> dict[str, list[Finding]]:
    """Gives up on the rest once none has finished for `patience`, as on a dead mount or a silent resolver."""
    found: dict[str, list[Finding]] = {name: [] for name in checks}
    finished: queue.SimpleQueue[str] = queue.SimpleQueue()
    turns, waiting = Turns(32, 0.1), set(checks)

    def run(name: str) -> None:
        try:
            with turns.turn():
                for finding in checks[name]():
                    found[name].append(finding)
        except (KunturError, OSError) as error:
            found[name].append(broken(error, "Mend that, and run `kuntur doctor` as the instance's owner."))
        except Exception as error:  # such as an answer of an unknown form; the other checks still count
            found[name].append(broken(f"the check failed: {error!r}", "Try the same by hand, and report it."))
        finished.put(name)

    for name in checks:
        threading.Thread(target=run, args=[name], daemon=True).start()
    with contextlib.suppress(queue.Empty):
        while waiting:
            waiting.remove(finished.get(timeout=patience))
    late = broken(
        f"the check did not end within {patience:g} s",
        "Look for a mount, a name server or a service that hangs. If it is only slow, raise --timeout.",
    )
    return {name: [*dict.fromkeys(found[name]), *[late] * (name in waiting)] for name in checks}
