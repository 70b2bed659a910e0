"""Following jobs through an event log."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import htcondor2


class Stage(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Change:
    job: str
    stage: Stage
    note: str = ""  # set where the user should hear of it


class JobLog:
    def __init__(self, path: Path) -> None:
        self._log = htcondor2.JobEventLog(str(path))
        self.stages: dict[str, Stage] = {}
        self.counts: Counter[Stage] = Counter()
        self.any_started = False

    def read(self) -> list[Change]:
        changes = []
        for event in self._log.events(stop_after=0):
            if change := _change(event):
                self.set_stage(change.job, change.stage)
                changes.append(change)
        return changes

    def set_stage(self, job: str, stage: Stage) -> None:
        if before := self.stages.get(job):
            self.counts[before] -= 1
        self.stages[job] = stage
        self.counts[stage] += 1
        self.any_started |= stage == Stage.RUNNING

    def jobs(self, stage: Stage) -> list[str]:
        return [job for job, at in self.stages.items() if at == stage]


def _change(event: Any) -> Change | None:
    job = f"{event.cluster}.{event.proc}"
    match event.type.name:
        case "SUBMIT" | "JOB_RELEASED" | "JOB_EVICTED" | "JOB_RECONNECT_FAILED":
            return Change(job, Stage.IDLE)
        case "EXECUTE" | "JOB_RECONNECTED":
            return Change(job, Stage.RUNNING)
        case "JOB_DISCONNECTED":
            return Change(
                job, Stage.RUNNING, "has lost touch with its pilot; HTCondor is trying to reconnect"
            )
        case "SHADOW_EXCEPTION":
            return Change(job, Stage.IDLE, f"was interrupted: {event.get('Message', '')}")
        case "JOB_HELD":
            return Change(job, Stage.HELD, f"is held: {event.get('HoldReason', 'no reason was given')}")
        case "JOB_ABORTED":
            return Change(job, Stage.FAILED, f"was removed: {event.get('Reason', 'no reason was given')}")
        case "JOB_TERMINATED" if not event["TerminatedNormally"]:
            return Change(job, Stage.FAILED, f"was killed by signal {event['TerminatedBySignal']}")
        case "JOB_TERMINATED" if event["ReturnValue"] != 0:
            return Change(job, Stage.FAILED, f"exited with status {event['ReturnValue']}")
        case "JOB_TERMINATED":
            return Change(job, Stage.DONE)
    return None
