"""One run of a probe. It needs a process to itself, for it ends every child of that process."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable

from filelock import FileLock
from pydantic import TypeAdapter

from kuntur.core.errors import KunturError
from kuntur.pilot.processes import adopt_orphans, end_all
from kuntur.tasks.probes.launch import timed_out
from kuntur.tasks.probes.ledger import Ledger
from kuntur.tasks.probes.plan import Plan, Probe
from kuntur.tasks.probes.result import Result, Status

BuiltIn = Callable[[Probe], Result]


def run(plan: Plan, probe: Probe, built_in: BuiltIn, *, only_if_due: bool) -> Result | None:
    """It waits for a run that is under way. One that is interrupted is not recorded, and so stays due."""
    adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with FileLock(plan.folder / f"locks/{probe.name}.lock", mode=0o600):
        ledger, started = Ledger(plan), time.time()
        with contextlib.closing(ledger.db):
            if only_if_due and ledger.due().get(probe.name, 0) > started:
                return None
            try:
                result = _find(probe, built_in).tidied()
            finally:
                end_all()
            ledger.record(probe, result, started, time.time())
    return result


def _find(probe: Probe, built_in: BuiltIn) -> Result:
    def attempt() -> Result:
        try:
            if probe.launcher:
                return probe.launcher.check(probe.config.command, probe.timeout, probe.config.environment)
            return built_in(probe)
        except Exception as error:
            named = isinstance(error, KunturError | OSError)
            return Result(Status.UNKNOWN, str(error) if named else f"{type(error).__name__}: {error}")

    # In a thread, since nothing interrupts a look at a hung mount, or the wait for a process that is stuck on one.
    results: list[Result] = []
    thread = threading.Thread(target=lambda: results.append(attempt()), daemon=True)
    thread.start()
    thread.join(probe.timeout + (5 if probe.launcher else 0))
    return results[0] if results else timed_out(probe.timeout)


def run_apart(plan: Plan, probes: list[Probe], built_in: BuiltIn, at_once: int = 8) -> dict[str, Result]:
    """Each in a process of its own, which keeps to the timeout even if this one is killed."""
    adapter = TypeAdapter[Result](Result)
    Ledger(plan).db.close()
    running: dict[int, tuple[str, int]] = {}
    results: dict[str, Result] = {}

    def collect() -> None:
        pid = os.wait()[0]
        if pid in running:
            name, answer = running.pop(pid)
            with open(answer, "rb") as file:
                file.seek(0)
                text = file.read()
            results[name] = (
                adapter.validate_json(text) if text else Result(Status.UNKNOWN, "it was interrupted")
            )

    for probe in probes:
        while len(running) >= at_once:
            collect()
        answer = os.memfd_create("result")
        if pid := os.fork():
            running[pid] = (probe.name, answer)
            continue
        try:
            try:
                result = run(plan, probe, built_in, only_if_due=False)
            except Exception as error:
                result = Result(Status.UNKNOWN, f"cannot keep its record in {plan.folder}: {error}")
            os.write(answer, adapter.dump_json(result) if result else b"")
        finally:
            os._exit(0)
    while running:
        collect()
    return {probe.name: results[probe.name] for probe in probes}
