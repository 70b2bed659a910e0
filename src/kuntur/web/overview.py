"""The instance as a whole, its entries and its logs."""

import socket
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from kuntur.app.daemons_role import reports, service_of
from kuntur.app.logs import last_lines, log_files
from kuntur.app.status import Status
from kuntur.core.spelling import unknown
from kuntur.factory.barred import Bar
from kuntur.factory.census import census_of
from kuntur.web.api import Limit, NotFoundError, Offset, Page, Word, route
from kuntur.web.history import Series, Span
from kuntur.web.picture import Concern, EntryRow, Load
from kuntur.web.sources import Sources

_MOST_CONCERNS, _BUSIEST = 50, 8
_ENTRY_FACTS = {"cpus", "memory", "gpus", "disk", "walltime", "max_pilots", "max_queued", "priority", "attrs"}


@dataclass(frozen=True)
class Overview:
    host: str
    taken: float
    pages: list[str]  # those that this host's roles fill
    concerns: list[Concern]  # the first 50
    concern_count: int
    load: Load
    held_jobs: int
    entry_states: dict[str, int]
    busiest: list[EntryRow]


@dataclass(frozen=True)
class EntryPage:
    entry: EntryRow
    settings: dict[str, Any]  # none for another factory's
    barred: list[dict[str, Any]]


@dataclass(frozen=True)
class Service:
    name: str
    pid: int | None
    has_log: bool
    state: str
    note: str = ""


@route("/api/status")
def status(sources: Sources) -> Status:
    """What `kuntur status --json` prints."""
    return sources.fresh_picture().status


@route("/api/overview")
def overview(sources: Sources) -> Overview:
    """What needs attention, and the present load."""
    picture, config = sources.picture(), sources.instance.config
    pages = {
        "entries": config.frontend or config.factory,
        "pilots": config.factory,
        "jobs": config.frontend or config.has_builtin_pool,
        "gateway": config.gateway,
        "accounting": config.accounting,
        "probes": config.probes is not None,
        "services": True,
    }
    rows = picture.entries.values()
    states = [row.state for row in rows]
    return Overview(
        config.network.host if config.network else socket.gethostname(),
        picture.taken,
        [name for name, is_filled in pages.items() if is_filled],
        picture.concerns[:_MOST_CONCERNS],
        len(picture.concerns),
        picture.load,
        (picture.status.jobs or {}).get("held", 0),
        {state: states.count(state) for state in set(states)},
        sorted(rows, key=lambda row: (-row.load.running_pilots, -row.load.queued_pilots))[:_BUSIEST],
    )


@route("/api/history")
def history(sources: Sources, span: Span = "hour", entry: Word = "") -> Series:
    """Mean loads over time, of the instance or of one entry."""
    return sources.history.series(span, entry, time.time())


@route("/api/entries")
def entries(
    sources: Sources,
    q: Word = "",
    state: Literal["", "failing", "down", "working", "waiting", "unused"] = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Page[EntryRow]:
    """The entries, those in trouble first and then the busiest. `q` is a part of the name or the kind."""
    rows = [
        row
        for row in sources.picture().entries.values()
        if state in ("", row.state) and q.lower() in f"{row.name} {row.kind}".lower()
    ]
    return Page.of(rows[offset : offset + limit + 1], limit)


@route("/api/entries/{name}")
def entry(sources: Sources, name: Word) -> EntryPage:
    """One entry, with its size, its limits and its barred nodes."""
    rows, factory = sources.picture().entries, sources.instance.config.factory
    if name not in rows:
        raise NotFoundError(unknown("entry", name, rows)[:300])
    settings = factory.entries.get(name) if factory else None
    with census_of(sources.instance.factory_premises.ledger) as census:
        bars: list[Bar] = [bar for bar in census.barred.listing(time.time()) if bar.entry == name]
    facts = settings.model_dump(mode="json", include=_ENTRY_FACTS) if settings else {}
    return EntryPage(rows[name], facts, [bar._asdict() for bar in bars])


@route("/api/services")
def services(sources: Sources) -> list[Service]:
    """Kuntur's services, the supervised daemons, and then HTCondor's. One that does not run has no pid."""
    found, logs = sources.picture().status, log_files(sources.instance)
    supervised = {service_of(name): report for name, report in reports(sources.instance).items()}
    pids: dict[str, int | None] = dict.fromkeys([*sources.instance.services, *supervised])
    pids |= {each.name: each.pid for each in (*found.services, *found.daemons)}
    rows = []
    for name, pid in pids.items():
        if (report := supervised.get(name)) and (
            pid or not report.pid
        ):  # else it was killed, and could not say
            note = report.summary or report.last_failure
            rows.append(Service(name, report.pid, name in logs, report.state, note))
        else:
            rows.append(Service(name, pid, name in logs, "running" if pid else "stopped"))
    return rows


@route("/api/logs/{name}")
def log(sources: Sources, name: Word, lines: Annotated[int, Field(ge=1, le=5000)] = 200) -> list[str]:
    """The end of a log, by the names that `kuntur logs` takes."""
    files = log_files(sources.instance)
    if name not in files:
        raise NotFoundError(unknown("log", name, files))
    return last_lines(files[name], lines)
