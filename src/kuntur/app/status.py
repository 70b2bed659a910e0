"""The state of an instance, from its processes, its ledger and its pool."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from kuntur.app.accounting_role import accounting_problems
from kuntur.app.catalog_role import catalog_problems
from kuntur.app.daemons_role import daemons_problems
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.probes_role import probes_problems
from kuntur.app.processes import find_processes, masters
from kuntur.core.errors import KunturError
from kuntur.factory.census import Census, Tally, census_of
from kuntur.factory.records import Failure, Pilot
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.credentials import credential_warnings
from kuntur.frontend.schedds import Schedd, find_schedds
from kuntur.gateway.downtime import Downtime
from kuntur.gateway.hotline import ask_service

if TYPE_CHECKING:
    from kuntur.frontend.links import Links

_PATIENCE = 5
_RECENT = 10
_far_links: dict[str, "Links"] = {}  # each keeps processes, so one who asks again and again keeps them


@dataclass
class Process:
    name: str
    pid: int


@dataclass
class EntryStatus:
    name: str
    kind: str
    queued: int
    running: int
    note: str
    failures: dict[str, int] = field(default_factory=dict)  # ever, by kind
    failing: int = 0  # failures in a row
    down: bool = False


@dataclass
class EndedPilot:
    id: str
    entry: str
    outcome: str
    reason: str
    host: str
    jobs: int
    core_seconds: float
    ended: float | None


@dataclass
class GatewayStatus:
    doors: dict[str, str]
    jobs: dict[str, int] | None  # the unfinished ones; None if it does not answer
    draining: str | None


@dataclass
class Status:
    folder: str
    running: bool = False
    ports: dict[str, int] = field(default_factory=dict)
    services: list[Process] = field(default_factory=list)
    daemons: list[Process] = field(default_factory=list)
    entries: list[EntryStatus] = field(default_factory=list)
    jobs: dict[str, int] | None = None  # None if the queue could not be read
    last_pilots: list[EndedPilot] = field(default_factory=list)
    standing_by: bool = False
    gateway: GatewayStatus | None = None
    problems: list[str] = field(default_factory=list)


def status_of(layout: Layout, instance: Instance | None = None) -> Status:
    status = Status(str(layout.root))
    if (instance := instance or Instance.load(layout)) is None:
        return status
    processes = find_processes(layout)
    found = {name: Process(name, same[0].pid) for name, same in processes.items()}
    roles = instance.services
    status.ports = instance.ports
    status.running = bool(masters(processes))
    status.services = [found[role] for role in roles if role in found]
    status.daemons = [process for name, process in found.items() if name not in roles]
    if instance.factory_premises.ledger.exists():
        with census_of(instance.factory_premises.ledger) as census:
            status.entries = _entry_statuses(instance, census)
            status.last_pilots = [_ended(pilot) for pilot in census.last_ended(_RECENT)]
    if status.running:
        status.problems = [
            f"the {role} is not running; see `kuntur logs {role}`" for role in roles if role not in found
        ]
        _count_jobs(instance, status)
        status.problems += catalog_problems(instance) + probes_problems(instance) + daemons_problems(instance)
    status.problems += accounting_problems(instance)
    if frontend := instance.config.frontend:
        status.problems += credential_warnings(frontend)
        if frontend.factories and status.running:
            _add_other_factories(instance, frontend, status)
    if instance.config.gateway:
        premises = instance.gateway_premises
        downtime, doors = Downtime.read(premises.state), premises.addresses(instance.config.gateway.doors)
        status.gateway = GatewayStatus(doors, None, str(downtime) if downtime else None)
        try:
            if "gateway" in found:
                answer = ask_service(premises.state)
                status.gateway.jobs = answer["jobs"]
                status.problems += answer["problems"]
        except KunturError as error:
            status.problems.append(str(error))
    return status


def _entry_statuses(instance: Instance, census: Census) -> list[EntryStatus]:
    """An entry that has left the configuration is listed until its last pilot is gone."""
    entries = instance.config.factory.entries if instance.config.factory else {}
    statuses, tallies, by_entry = [], census.tallies(), census.track_records()
    for name in dict.fromkeys([*entries, *tallies]):
        tally, records = tallies.get(name, Tally()), by_entry[name]
        downtime = entries[name].downtime(time.time()) if name in entries else "no longer configured"
        note = downtime or next((each.last_failure for each in records if each.last_failure), tally.reason)
        kind = entries[name].kind if name in entries else ""
        failures = {str(each): sum(record.counts.get(each, 0) for record in records) for each in Failure}
        failing = max((record.health.failures for record in records), default=0)
        statuses.append(
            EntryStatus(name, kind, tally.queued, tally.running, note, failures, failing, bool(downtime))
        )
    return statuses


def _add_other_factories(instance: Instance, config: FrontendConfig, status: Status) -> None:
    from kuntur.frontend.links import Links  # slow to import

    if (key := repr(config.factories)) not in _far_links:
        _far_links[key] = Links(config, replace(instance.frontend_premises, has_factory=False))
    links = _far_links[key].await_answers()
    own = {entry.name: entry for entry in status.entries}
    for offer in links.offers():
        if offer.name not in own:
            note, failing = offer.down or offer.health.last_failure, offer.health.failures
            status.entries.append(EntryStatus(offer.name, "", 0, 0, note, {}, failing, bool(offer.down)))
        entry = own.get(offer.name, status.entries[-1])
        entry.queued += sum(pilots.queued for pilots in offer.pilots)
        entry.running += sum(pilots.running for pilots in offer.pilots)
    status.problems += links.troubles()
    if leader := next(
        (o.frontends[0] for o in links.offers() if o.frontends[:1] not in ((), (instance.id,))), None
    ):
        if config.standby:
            status.standing_by = True
        else:
            status.problems.append(
                f"a factory obeys another frontend of {config.vo}, {leader}; set standby on one"
            )


def _ended(pilot: Pilot) -> EndedPilot:
    return EndedPilot(
        pilot.id,
        pilot.entry,
        pilot.phase,
        pilot.reason,
        pilot.host,
        pilot.jobs,
        pilot.core_seconds,
        pilot.ended,
    )


def _count_jobs(instance: Instance, status: Status) -> None:
    if not (instance.config.frontend or instance.config.has_builtin_pool):
        return
    premises = replace(instance.frontend_premises, tools=replace(instance.pool_tools, timeout=_PATIENCE))

    def count(schedd: Schedd) -> Counter[str]:
        try:
            return schedd.totals()
        except KunturError as error:
            status.problems.append(f"{schedd}: {error}")
            return Counter()

    try:
        with ThreadPoolExecutor(16) as threads:
            counts = [
                count
                for count in threads.map(count, find_schedds(instance.config.require_frontend(), premises))
                if count
            ]
    except KunturError as error:
        status.problems.append(str(error))
    else:
        status.jobs = (
            {state: sum(count[state] for count in counts) for state in counts[0]} if counts else None
        )
