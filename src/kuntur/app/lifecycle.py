"""Starting and stopping an instance."""

import contextlib
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock

from kuntur.app import prepare
from kuntur.app.config import Config
from kuntur.app.daemons_role import daemons_are_ready, note_turned_off
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.pool_knobs import spools
from kuntur.app.preflight import preflight
from kuntur.app.processes import await_end, find_processes, is_alive, masters, send, with_descendants
from kuntur.app.worker_files import worker_is_ready
from kuntur.app.worker_life import worker_carries_on
from kuntur.condor.debian import Progress
from kuntur.condor.tools import Tools
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.waiting import wait_until
from kuntur.frontend.schedds import Schedd

_START_TIMEOUT = 600  # a schedd with a million jobs takes minutes to read them
_STOP_TIMEOUT = 30


@contextlib.contextmanager
def exclusively(layout: Layout) -> Iterator[None]:
    prepare.claim_folder(layout.root)
    with FileLock(layout.lock, mode=0o600):
        yield


def masters_of(layout: Layout) -> list[psutil.Process]:
    return masters(find_processes(layout))


def runs_with(layout: Layout, config: Config) -> Instance | None:
    instance = Instance.load(layout)
    same = instance and instance.config.model_dump(mode="json") == config.model_dump(mode="json")
    return instance if same and layout.ready_file("master").exists() and is_whole(layout) else None


def is_whole(layout: Layout) -> bool:
    """Whether each of its masters runs."""
    instance = Instance.load(layout)
    return bool(instance and len(masters_of(layout)) == len(_families(instance)))


def _families(instance: Instance) -> list[tuple[Tools, Path, Path, list[str]]]:
    """For each master: its tools, its logs, the folder for what it prints, and the words to start it with."""
    layout, families = instance.layout, []
    if instance.config.has_main_master:  # with several users it keeps root, to act as each job's owner
        prefix = [] if instance.config.is_shared else instance.services_account.prefix(as_service=True)
        families.append((instance.tools, layout.logs, layout.logs, prefix))
    if instance.config.gateway:  # it keeps root, so that its schedd touches each job's files as their owner
        families.append((instance.gateway_premises.tools, layout.gateway_logs, layout.gateway, []))
    if instance.config.worker:
        families.append((instance.worker_tools, layout.worker_logs, layout.worker_logs, []))
    return families


def start(
    layout: Layout,
    config: Config,
    config_file: Path | None,
    progress: Progress,
    warn: Callable[[str], None],
    while_stopped: Callable[[], object] = lambda: None,
    *,
    may_end_jobs: bool = True,
) -> Instance:
    """Afresh. The pilots and jobs of a running instance carry over. If it fails, that instance comes back."""
    for warning in preflight(config, config_file):
        warn(f"warning: {warning}")
    instance = prepare.design(layout, config, config_file, progress)
    before = Instance.load(layout) if masters_of(layout) else None
    has_worker = worker_carries_on(instance, warn if may_end_jobs else _refuse)
    if before:
        note_turned_off(before)
    stop(layout, but_worker=has_worker)
    while_stopped()
    try:
        return _launch(instance, has_worker)
    except (KunturError, OSError) as error:
        if before is None or before.config == config:
            stop(layout)
            raise
        stop(layout, but_worker=has_worker)
        outcome = "It runs again with the configuration that it had."
        try:
            _launch(before, has_worker)
        except (KunturError, OSError) as further:
            stop(layout)
            outcome = f"Nor does it start with the configuration that it had: {further}"
        raise KunturError(f"{error}\n{outcome}") from None
    except BaseException:
        stop(layout)
        raise


def _refuse(_: str) -> None:
    raise BadInputError(
        "this change restarts the worker, which has jobs. `kuntur worker leave` lets them finish first; "
        "`kuntur restart` sends them back to the queue."
    )


def _launch(instance: Instance, has_worker: bool) -> Instance:
    layout, config, port = instance.layout, instance.config, instance.port
    instance = prepare.with_free_ports(instance)
    if has_worker and not (has_worker := instance.port == port):
        stop_worker(layout)
    instance = prepare.write_files(instance)
    if config.frontend and config.frontend.pool:
        _greet_pool(instance, config.frontend.pool.collector)
    families = [each for each in _families(instance) if not (has_worker and each[1] == layout.worker_logs)]
    _await_ready(instance, {family[1]: _start_master(*family) for family in families})
    layout.ready_file("master").touch()
    return instance


def _greet_pool(instance: Instance, collector: str) -> None:
    try:
        instance.pool_tools.ads("condor_status", "-schedd", attributes=["Name"])
    except KunturError as error:
        raise KunturError(
            f"cannot read the pool at {collector} with frontend.pool.token_file: {error}"
        ) from None


def _start_master(tools: Tools, logs: Path, output_folder: Path, prefix: list[str]) -> psutil.Process:
    with (output_folder / "master.stderr").open("wb") as output:
        process = subprocess.Popen(
            [*prefix, str(tools.runtime.program("condor_master")), "-f", "-log", str(logs)],
            env=tools.environment(),
            cwd=logs,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return psutil.Process(process.pid)


def _await_ready(instance: Instance, started: dict[Path, psutil.Process]) -> None:
    layout, config = instance.layout, instance.config
    schedds = [instance.tools] if config.has_builtin_pool else []
    schedds += (
        [instance.gateway_premises.tools] if config.gateway and "condor" in config.gateway.doors else []
    )

    def ready() -> bool:
        if not all(layout.ready_file(role).exists() for role in instance.services):
            return False
        if not all(count_jobs(tools, "false") is not None for tools in schedds):
            return False
        if not (_has_every_schedd(instance) and daemons_are_ready(instance)):
            return False
        return not config.worker or worker_is_ready(instance)

    def is_broken(logs: Path, master: psutil.Process) -> bool:
        text = (logs / "MasterLog").read_text(errors="replace") if (logs / "MasterLog").exists() else ""
        return text.partition(f"** PID = {master.pid} ")[2].count("restarting ") > 2 or not is_alive(master)

    def broken() -> bool:
        return any(is_broken(*each) for each in started.items())

    if not wait_until(lambda: broken() or ready(), _START_TIMEOUT) or broken():
        folders = " and ".join(map(str, started))
        raise KunturError(f"the instance did not start. From its logs in {folders}:\n{_last_words(layout)}")


def _has_every_schedd(instance: Instance) -> bool:
    if not instance.frontend_premises.has_several_schedds:
        return True
    return len(instance.tools.ads("condor_status", "-schedd", attributes=["Name"])) >= len(spools(instance))


def _last_words(layout: Layout) -> str:
    folders = [layout.condor, layout.logs, layout.worker_logs, layout.gateway_logs, layout.gateway]
    folders += [layout.log_of("gateway").parent, layout.condor / "policy", layout.worker / "policy"]
    patterns = ("*.stderr", "*.log", "*Log")
    files = [file for folder in folders for pattern in patterns for file in sorted(folder.glob(pattern))]
    files = [file for file in files if file.stem != "audit"]
    lines = [
        f"  {file.name}: {line[:300]}"
        for file in files
        for line in file.read_text(errors="replace").splitlines()[-60:]
        if file.suffix == ".stderr"
        or re.search(r"\bERROR[ :]|WARNING |exited with status [1-9]|died|Cannot", line)
    ]
    return "\n".join(lines[-15:])


def stop(layout: Layout, *, but_worker: bool = False) -> None:
    """End the daemons and services. Pilots go on, and so do their jobs."""
    former = Layout(Path(layout.recorded("folder") or layout.root))
    if former != layout and not former.record.exists():
        stop(former)  # the folder was moved while they ran
    if not but_worker:
        stop_worker(layout)  # first, so that the schedd hears that its jobs have ended
    _end({name: same for name, same in find_processes(layout).items() if not name.startswith("worker-")})
    _forget_ready(layout, "any", "gateway")


def stop_worker(layout: Layout) -> None:
    _end({name: same for name, same in find_processes(layout).items() if name.startswith("worker-")})
    _forget_ready(layout, "worker-any")


def _end(found: dict[str, list[psutil.Process]]) -> None:
    family = with_descendants([process for same in found.values() for process in same])
    # A fast shutdown leaves running jobs to be reconnected. Without a master, tell what it left behind.
    leaders = {same[0] for name, same in found.items() if not name.endswith("procd")}
    led = set(masters(found))
    for process in led | (leaders - with_descendants(list(led))):
        send(process, signal.SIGQUIT)
    await_end(leaders, _STOP_TIMEOUT)
    if not await_end(family, 1):
        for process in family:
            send(process, signal.SIGKILL)
        await_end(family, _STOP_TIMEOUT)


def _forget_ready(layout: Layout, *services: str) -> None:
    for service in services:
        for ready in layout.ready_file(service).parent.glob("*.ready"):
            ready.unlink(missing_ok=True)


def count_jobs(tools: Tools, constraint: str) -> int | None:
    """Jobs in its queue, or None if the schedd does not answer."""
    try:
        return Schedd(replace(tools, timeout=_STOP_TIMEOUT), None).totals(constraint).total()
    except KunturError:
        return None
