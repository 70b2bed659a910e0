"""The whole instance at one moment: its status, its load, and what needs attention."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal

from kuntur.app.instance import Instance
from kuntur.app.probes_role import history_in
from kuntur.app.status import EntryStatus, Status, status_of
from kuntur.condor.ads import whole
from kuntur.core.errors import KunturError
from kuntur.core.units import plural
from kuntur.factory.census import census_of
from kuntur.frontend.outlook import Outlook, read_outlook
from kuntur.tasks.probes.history import State
from kuntur.tasks.probes.result import Status as Verdict

_PATIENCE = 10
_FAILING = 3  # in a row
_VERDICTS = {Verdict.CRITICAL: "is critical", Verdict.WARNING: "warns", Verdict.UNKNOWN: "cannot tell"}
_SLOT_FACTS = ("GLIDEIN_Entry_Name", "TotalSlotCpus", "Cpus", "PartitionableSlot", "State")


@dataclass
class Load:
    """Of the instance, or of one entry."""

    waiting_jobs: float = 0
    running_jobs: float = 0
    wanted_pilots: float = 0
    queued_pilots: float = 0
    running_pilots: float = 0
    used_cores: float = 0
    idle_cores: float = 0
    gateway_waiting: float = 0
    gateway_running: float = 0


@dataclass(frozen=True)
class Concern:
    severity: Literal["critical", "warning"]
    title: str
    detail: str = ""
    page: str = ""  # the dashboard's, such as entries/NAME


@dataclass(frozen=True)
class EntryRow:
    name: str
    kind: str
    state: Literal["failing", "down", "working", "waiting", "unused"]
    note: str
    failures: dict[str, int]
    load: Load


@dataclass(frozen=True)
class Picture:
    taken: float
    status: Status
    load: Load
    entries: dict[str, EntryRow]
    probes: list[State]
    concerns: list[Concern] = field(default_factory=list)


def take_picture(instance: Instance) -> Picture:
    status, outlook = status_of(instance.layout, instance), read_outlook(instance.frontend_premises.folder)
    outlook = outlook if instance.config.frontend else Outlook()
    cores = _cores(instance, status)
    rows = sorted((_row(entry, outlook, cores[entry.name]) for entry in status.entries), key=_urgency)
    jobs, at_gateway = status.jobs or {}, (status.gateway and status.gateway.jobs) or {}
    load = Load(
        waiting_jobs=jobs.get("idle", 0),
        running_jobs=jobs.get("running", 0),
        wanted_pilots=sum(row.load.wanted_pilots for row in rows),
        queued_pilots=sum(row.load.queued_pilots for row in rows),
        running_pilots=sum(row.load.running_pilots for row in rows),
        used_cores=sum(each.used_cores for each in cores.values()),
        idle_cores=sum(each.idle_cores for each in cores.values()),
        gateway_waiting=sum(count for state, count in at_gateway.items() if state != "RUNNING"),
        gateway_running=at_gateway.get("RUNNING", 0),
    )
    probes = history_in(instance.layout).latest() if instance.config.probes is not None else []
    picture = Picture(time.time(), status, load, {row.name: row for row in rows}, probes)
    concerns = sorted(_concerns(instance, picture, outlook), key=lambda each: each.severity)
    return replace(picture, concerns=concerns)


def _cores(instance: Instance, status: Status) -> defaultdict[str, Load]:
    """By entry; permanent workers have none."""
    cores: defaultdict[str, Load] = defaultdict(Load)
    if not (instance.config.frontend or instance.config.has_builtin_pool):
        return cores
    tools = replace(instance.pool_tools, timeout=_PATIENCE)
    try:
        slots = tools.ads(
            "condor_status", constraint="DynamicSlot =!= true", attributes=["Name", *_SLOT_FACTS]
        )
    except KunturError as error:
        status.problems.append(f"the collector: {error}")
        return cores
    for slot in slots:
        entry, size, left, is_shared, state = (slot.get(name) for name in _SLOT_FACTS)
        idle = whole(left) if is_shared or state != "Claimed" else 0
        cores[str(entry or "")].idle_cores += idle
        cores[str(entry or "")].used_cores += max(whole(size or left) - idle, 0)
    return cores


def _row(entry: EntryStatus, outlook: Outlook, cores: Load) -> EntryRow:
    plan = outlook.entries.get(entry.name)
    load = replace(
        cores,
        wanted_pilots=plan.wanted if plan else 0,
        queued_pilots=entry.queued,
        running_pilots=entry.running,
    )
    note = entry.note or (plan.reason if plan else "")
    if entry.down or entry.failing >= _FAILING:
        return EntryRow(
            entry.name, entry.kind, "down" if entry.down else "failing", note, entry.failures, load
        )
    state: Literal["working", "waiting", "unused"]
    state = "working" if entry.running else "waiting" if entry.queued else "unused"
    return EntryRow(entry.name, entry.kind, state, note, entry.failures, load)


def _urgency(row: EntryRow) -> tuple[bool, bool, float, float, str]:
    load = row.load
    return row.state != "failing", row.state != "down", -load.running_pilots, -load.queued_pilots, row.name


def _concerns(instance: Instance, picture: Picture, outlook: Outlook) -> list[Concern]:
    status, of_probes = picture.status, {f"the probe {probe.name} " for probe in picture.probes}
    found = [
        Concern("critical" if "is not running" in text else "warning", text, page="services")
        for text in status.problems
        if not text.startswith(tuple(of_probes))
    ]
    found += [
        Concern(
            "critical" if probe.status == Verdict.CRITICAL else "warning",
            f"the probe {probe.name} {_VERDICTS[probe.status]}",
            probe.summary,
            f"probes/{probe.name}",
        )
        for probe in picture.probes
        if probe.stopped or (probe.last and probe.status != Verdict.OK)
    ]
    found += [
        Concern(
            "warning", f"no entry can run {plural(each.jobs, 'job')}", each.reason, f"jobs/{each.example}"
        )
        for each in outlook.unmatched
        if not (
            instance.config.worker or picture.load.used_cores + picture.load.idle_cores > _in_pilots(picture)
        )
    ]
    failing = [row for row in picture.entries.values() if row.state == "failing"]
    severity: Literal["critical", "warning"] = (
        "critical" if len(failing) == len(picture.entries) else "warning"
    )
    found += [
        Concern(severity, f"pilots fail at {row.name}", row.note, f"entries/{row.name}") for row in failing
    ]
    if held := (status.jobs or {}).get("held"):
        found.append(Concern("warning", f"{plural(held, 'job')} held", page="jobs?state=held"))
    with census_of(instance.factory_premises.ledger) as census:
        found += [
            Concern("warning", f"the node {bar.host} is barred", bar.reason, f"entries/{bar.entry}")
            for bar in census.barred.listing(picture.taken)
        ]
    if status.gateway and status.gateway.draining:
        found.append(Concern("warning", "the gateway takes no new jobs", status.gateway.draining, "gateway"))
    return found


def _in_pilots(picture: Picture) -> float:
    """Where there are other cores too, a job that fits no entry may yet run."""
    return sum(row.load.used_cores + row.load.idle_cores for row in picture.entries.values())
