"""Stands between condor_master and a daemon that does not know its ways.

The master restarts it, with its usual pauses: when the daemon dies or hangs, this process ends too.
"""

import logging
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.core.units import format_duration
from kuntur.pilot.processes import adopt_orphans, end_all
from kuntur.tasks.daemons.charge import FAST_STOP, Charge, master_name
from kuntur.tasks.daemons.child import Child, copy_files, listening, stamps
from kuntur.tasks.daemons.health import Health
from kuntur.tasks.daemons.herald import Herald
from kuntur.tasks.probes.result import Result, Status

log = logging.getLogger(__name__)

_PACE = 0.5
_STILL = 2  # so long must a changed file rest, for an upgrade takes a while


class Supervisor:
    def __init__(self, charge: Charge, heartbeat: Callable[[], None]) -> None:
        self._charge, self._config, self._heartbeat = charge, charge.config, heartbeat
        self._herald, self._alarm, self._master = Herald(charge), Alarm(), os.getppid()
        self._signals: set[int] = set()
        self._seen: dict[Path, tuple[object, float]] = {}
        adopt_orphans()
        for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT, signal.SIGINT):
            signal.signal(number, self._note_signal)

    def _note_signal(self, number: int, _: object) -> None:
        self._signals.add(number)
        self._alarm.ring()

    @property
    def _in_a_hurry(self) -> bool:
        return signal.SIGQUIT in self._signals or os.getppid() != self._master

    @property
    def _is_ending(self) -> bool:
        return self._in_a_hurry or bool(self._signals - {signal.SIGHUP})

    def run(self) -> int:
        """Returns the exit status."""
        herald, child = self._herald, None
        if herald.report.pid:
            herald.failure("its supervisor was killed, or the master found it hung")
        try:
            self._heed_off()
            # It stays open across an upgrade, so that clients wait and are not refused.
            listener = listening(self._config.listen) if self._config.listen and not self._is_ending else None
            while not self._is_ending:
                self._heartbeat()  # the master expects none until it has had one
                child = Child(self._charge, listener, self._alarm.ring)
                herald.update(
                    state="starting", summary="", pid=child.process.pid, starts=herald.report.starts + 1
                )
                herald.update(state="stopping", summary=self._watch(child))
                self._stop(child, gracefully=True)
            herald.update(state="stopped", summary="", pid=None, performance=())
            return 0
        except (KunturError, OSError) as error:
            if child:
                self._stop(child, gracefully=False)
            herald.failure(str(error), child.last_words() if child else "")
            return 1
        finally:
            herald.finish()
            end_all()

    def _heed_off(self) -> None:
        """A new master starts all its daemons, and must be told again. Any later start is an admin's condor_on."""
        charge = self._charge
        if charge.report_file.exists() or not charge.off_file.exists():
            charge.off_file.unlink(missing_ok=True)
            return
        while not self._is_ending:
            try:
                Tools(charge.runtime, charge.master_config).run(
                    "condor_off", "-daemon", master_name(charge.name)
                )
            except KunturError as error:
                log.warning("cannot tell the master that it is turned off: %s", error)
            self._wait(lambda: self._is_ending, 2)

    def _watch(self, child: Child) -> str:
        """Until there is a reason to stop it, which it returns."""
        health = Health(self._charge, child, self._alarm.ring)
        limit, complaint = self._config.start_timeout, "its health check has not answered"
        unwell_since: float | None = time.monotonic()
        try:
            while not self._is_ending:
                if not child.runs:
                    raise KunturError(_obituary(child))
                if result := health.news():
                    self._take(result)
                    if result.status == Status.OK:
                        unwell_since, limit = None, self._config.hang_timeout
                    else:
                        unwell_since, complaint = unwell_since or time.monotonic(), result.summary
                if unwell_since is None:
                    self._heartbeat()
                elif time.monotonic() > unwell_since + limit:
                    raise KunturError(f"it was not healthy for {format_duration(limit)}: {complaint}")
                if reason := self._upgrade(child) or self._reload(child):
                    return reason
                self._alarm.sleep(_PACE)
        finally:
            health.close()
        return "as the master asked"

    def _take(self, result: Result) -> None:
        herald, is_well = self._herald, result.status == Status.OK
        state = "healthy" if is_well else "starting" if herald.report.state == "starting" else "unhealthy"
        summary = "" if is_well and result.summary == "no output" else result.summary
        if is_well:
            herald.alert(Result(Status.OK, "it is healthy"))
        herald.update(state=state, summary=summary, performance=result.performance)

    def _changed(self, known: dict[Path, object]) -> Path | None:
        now, present = time.monotonic(), stamps(known)
        for file, stamp in present.items():
            if file not in self._seen or self._seen[file][0] != stamp:
                self._seen[file] = (stamp, now)
        changed = [file for file, stamp in present.items() if stamp != known[file]]
        is_still = all(present[file] and now > self._seen[file][1] + _STILL for file in changed)
        return changed[0] if changed and is_still else None

    def _upgrade(self, child: Child) -> str | None:
        if not (file := self._changed(child.programs)):
            return None
        self._herald.alert(Result(Status.OK, reason := f"restarting, since {file} has changed"), notice=True)
        return reason

    def _reload(self, child: Child) -> str | None:
        if signal.SIGHUP not in self._signals and not self._changed(child.files):
            return None
        self._signals.discard(signal.SIGHUP)
        try:
            child.files = stamps(self._config.files)
            copy_files(self._charge)
        except OSError as error:
            log.warning("not reloading: %s", error)
            return None
        if self._config.reload == "restart":
            return "to reload"
        if self._config.reload != "none":
            log.info("reloading")
            child.send(self._config.reload)
        return None

    def _stop(self, child: Child, *, gracefully: bool) -> None:
        if gracefully and not self._in_a_hurry:
            child.send(self._config.stop_signal)
            self._wait(lambda: self._in_a_hurry or not child.runs, self._config.stop_timeout)
        child.send(self._config.fast_signal)
        child.send("CONT")
        self._wait(lambda: not child.runs, FAST_STOP)
        child.send("KILL")
        self._wait(lambda: not child.runs, FAST_STOP)
        end_all()

    def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._alarm.sleep(0.05)


def _obituary(child: Child) -> str:
    status = child.process.returncode
    if status == 0:
        return "it exited with status 0; a daemon must stay in the foreground"
    how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
    last = child.last_words().rpartition("\n")[2][:200] if status > 0 else ""
    return f"it {how}{last and f': {last}'}"
