"""Starting and stopping an instance."""

import contextlib
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from kuntur.app import prepare
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.preflight import preflight
from kuntur.app.processes import await_end, find_processes, is_alive, send, with_descendants
from kuntur.condor.debian import Progress
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.core.waiting import wait_until
from kuntur.factory.fleet import Fleet
from kuntur.frontend.orphans import requeue_jobs_of
from kuntur.frontend.schedds import Schedd

_START_TIMEOUT = 600  # a schedd with a million jobs takes minutes to read them
_STOP_TIMEOUT = 30
_RECALL_TIMEOUT = 75


@contextlib.contextmanager
def exclusively(layout: Layout) -> Iterator[None]:
    prepare.claim_folder(layout.root)
    with FileLock(layout.lock, mode=0o600):
        yield


def master_of(layout: Layout) -> psutil.Process | None:
    return next(iter(find_processes(layout).get("master", ())), None)


def runs_with(layout: Layout, config: Config) -> Instance | None:
    instance = Instance.load(layout)
    same = instance and instance.config.model_dump(mode="json") == config.model_dump(mode="json")
    return instance if same and layout.ready_file("master").exists() else None


def start(
    layout: Layout, config: Config, config_file: Path | None, progress: Progress, warn: Callable[[str], None]
) -> Instance:
    """Afresh. The pilots and jobs of a running instance carry over."""
    for warning in preflight(config, config_file):
        warn(f"warning: {warning}")
    instance = prepare.design(layout, config, config_file, progress)
    stop(layout)
    instance = prepare.with_free_ports(instance)
    prepare.write_files(instance)
    if config.frontend and config.frontend.pool:
        _greet_pool(instance, config.frontend.pool.collector)
    master = [str(instance.runtime.program("condor_master")), "-f", "-log", str(layout.logs)]
    with (layout.logs / "master.stderr").open("wb") as output:
        process = subprocess.Popen(
            [*instance.services_account.prefix(as_service=True), *master],
            env=instance.tools.environment(),
            cwd=layout.logs,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        _await_ready(instance, psutil.Process(process.pid))
    except BaseException:
        stop(layout)
        raise
    layout.ready_file("master").touch()
    return instance


def _greet_pool(instance: Instance, collector: str) -> None:
    try:
        instance.pool_tools.ads("condor_status", "-schedd", attributes=["Name"])
    except KunturError as error:
        raise KunturError(
            f"cannot read the pool at {collector} with frontend.pool.token_file: {error}"
        ) from None


def _await_ready(instance: Instance, master: psutil.Process) -> None:
    layout = instance.layout

    def ready() -> bool:
        if not all(layout.ready_file(role).exists() for role in instance.config.roles):
            return False
        return not instance.config.has_builtin_pool or _count(instance, "false") is not None

    def broken() -> bool:
        log = layout.logs / "MasterLog"
        text = log.read_text(errors="replace") if log.exists() else ""
        return text.partition(f"** PID = {master.pid} ")[2].count("restarting ") > 2 or not is_alive(master)

    if not wait_until(lambda: broken() or ready(), _START_TIMEOUT) or broken():
        raise KunturError(
            f"the instance did not start. From its logs in {layout.logs}:\n{_last_words(layout)}"
        )


def _last_words(layout: Layout) -> str:
    files = [file for pattern in ("*.stderr", "*.log", "*Log") for file in sorted(layout.logs.glob(pattern))]
    lines = [
        f"  {file.name}: {line[:300]}"
        for file in files
        for line in file.read_text(errors="replace").splitlines()[-60:]
        if file.suffix == ".stderr"
        or re.search(r"\bERROR[ :]|WARNING |exited with status [1-9]|died|Cannot", line)
    ]
    return "\n".join(lines[-15:])


def stop(layout: Layout) -> None:
    """End the daemons and services. Pilots go on, and so do their jobs."""
    former = Layout(Path(layout.recorded("folder") or layout.root))
    if former != layout and not former.record.exists():
        stop(former)  # the folder was moved while they ran
    found = find_processes(layout)
    family = with_descendants([process for same in found.values() for process in same])
    # A fast shutdown leaves running jobs to be reconnected. Without a master, tell what it left behind.
    leaders = {same[0] for name, same in found.items() if name != "procd"}
    for process in found.get("master") or leaders:
        send(process, signal.SIGQUIT)
    await_end(leaders, _STOP_TIMEOUT)
    if not await_end(family, 1):
        for process in family:
            send(process, signal.SIGKILL)
        await_end(family, _STOP_TIMEOUT)
    for ready in layout.ready_file("*").parent.glob("*.ready"):
        ready.unlink()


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
        stop(layout)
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
    if instance.config.has_builtin_pool and (master := master_of(instance.layout)):
        _take_jobs_back(instance, recalled - {pilot.id for pilot in fleet.ledger.live()}, master)
    return obstacles


def _take_jobs_back(instance: Instance, pilots: set[str], master: psutil.Process) -> None:
    def none_runs() -> bool:
        return not _count(instance, "JobStatus == 2 && RemoteHost isnt undefined")

    if not wait_until(none_runs, 2):
        with contextlib.suppress(KunturError):
            requeue_jobs_of(pilots, Schedd(instance.tools, None), master)
        wait_until(none_runs, 5)


def _count(instance: Instance, constraint: str) -> int | None:
    """Jobs in the instance's own queue, or None if the schedd does not answer."""
    try:
        return Schedd(replace(instance.tools, timeout=_STOP_TIMEOUT), None).totals(constraint).total()
    except KunturError:
        return None
