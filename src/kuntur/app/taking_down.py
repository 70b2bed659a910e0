"""Taking an instance down: cancelling its pilots, and then stopping it."""

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import replace

import psutil
from filelock import Timeout

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.lifecycle import count_jobs, masters_of, stop
from kuntur.app.processes import find_processes, send
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.core.waiting import wait_until
from kuntur.factory.fleet import Fleet
from kuntur.frontend.schedds import Schedd

_RECALL_TIMEOUT = 75


def take_down(layout: Layout) -> None:
    """Cancel the pilots while the schedd can still take their jobs back, then stop."""
    if layout.recorded("folder") != str(layout.root):
        stop(layout)  # it was moved, so its daemons are of no more use
    try:
        instance = Instance.load(layout)
    except KunturError:
        stop(layout)
        raise
    obstacles = []
    with contextlib.ExitStack() as cleanup:
        if instance and instance.factory_premises.ledger.exists():
            cleanup.enter_context(_in_the_factorys_place(instance))
            obstacles = _recall_pilots(instance)
        was_up = bool(masters_of(layout))
        stop(layout)
    if instance and was_up and (frontend := instance.config.frontend) and frontend.factories:
        from kuntur.frontend.links import Links  # slow to import

        premises = replace(instance.frontend_premises, has_factory=False)
        obstacles += Links(frontend, premises).await_answers().recall(frontend, instance.id)
    if obstacles:
        raise KunturError(
            "the instance is down, but some pilots could not be cancelled; run `kuntur down` again later\n  "
            + "\n  ".join(obstacles)
        )


@contextlib.contextmanager
def _in_the_factorys_place(instance: Instance) -> Iterator[None]:
    """The master starts a new factory, which waits for the lock."""
    lock = instance.factory_premises.lock()
    for how in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        for process in find_processes(instance.layout).get("factory", ()):
            send(process, how)
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=3, poll_interval=0.01)
            break
    else:
        raise KunturError(f"another process holds {lock.lock_file}")
    try:
        yield
    finally:
        lock.release()


def _recall_pilots(instance: Instance) -> list[str]:
    fleet = Fleet(instance.factory_premises, Alarm())
    recalled = {pilot.id for pilot in fleet.ledger.live() if pilot.started}
    if not fleet.ledger.live() and not fleet.in_doubt:
        return []
    with contextlib.suppress(OSError):  # their last reports are welcome, but not needed
        fleet.listen()
    try:
        obstacles = fleet.recall(_RECALL_TIMEOUT)
    finally:
        if fleet.inbox:
            fleet.inbox.close()
    if instance.config.has_builtin_pool and (master := find_processes(instance.layout).get("master")):
        _take_jobs_back(instance, recalled - {pilot.id for pilot in fleet.ledger.live()}, master[0])
    return obstacles


def _take_jobs_back(instance: Instance, pilots: set[str], master: psutil.Process) -> None:
    def none_runs() -> bool:
        return not count_jobs(instance.tools, "JobStatus == 2 && RemoteHost isnt undefined")

    if not wait_until(none_runs, 2):
        from kuntur.frontend.orphans import requeue_jobs_of  # slow to import

        with contextlib.suppress(KunturError):
            requeue_jobs_of(pilots, Schedd(instance.tools, None), master)
        wait_until(none_runs, 5)
