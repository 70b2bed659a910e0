"""The built-in probes, aimed at an instance."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from kuntur.accounting.config import AccountingConfig
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.probes_plan import watched_files
from kuntur.condor.ads import whole
from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.core.units import format_duration, parse_duration, plural
from kuntur.frontend.schedds import Schedd, find_schedds
from kuntur.tasks.probes.config import ProbeConfig
from kuntur.tasks.probes.plan import Probe
from kuntur.tasks.probes.result import Measure, Result, Status, worst_of

_DAY = 86400
_BUSY = 0.95  # of a daemon's time; at 1 it keeps its clients waiting
_DUTY = "RecentDaemonCoreDutyCycle"


def built_in(config: Config, layout: Layout, probe: Probe) -> Result:
    own, kind = probe.config, str(probe.kind)
    if kind == "gateway":
        from kuntur.app.probes_gateway import check_doors

        return check_doors(None if own.url else instance_in(layout), probe)
    if kind == "accounting":
        assert config.accounting
        return _accounting(layout, config.accounting, own)
    if kind in ("collector", "schedd"):
        return (_collectors if kind == "collector" else _schedds)(instance_in(layout), probe.timeout / 3)
    paths = own.paths or watched_files(config, kind, layout)
    if kind == "disk":
        from kuntur.tasks.probes.disk import check_disks

        return check_disks(own, paths)
    from kuntur.tasks.probes.expiry import check_expiry

    return check_expiry(kind, own, paths)


def instance_in(layout: Layout) -> Instance:
    if instance := Instance.load(layout):
        return instance
    raise KunturError(f"no instance has run in {layout.root}; start it with `kuntur up`")


def _all_of(checks: dict[str, Callable[[str], Result]]) -> Result:
    def one(name: str) -> Result:
        try:
            return checks[name](name)
        except KunturError as error:
            return Result(Status.CRITICAL, f"the {name} does not answer: {error}")

    with ThreadPoolExecutor(16) as threads:
        return worst_of(threads.map(one, checks))


def _collectors(instance: Instance, timeout: float) -> Result:
    def check(tools: Tools, name: str) -> Result:
        started = time.monotonic()
        ads = replace(tools, timeout=timeout).ads("condor_status", "-collector", attributes=["Name", _DUTY])
        seconds = time.monotonic() - started
        measures = (Measure(f"{name} time", round(seconds, 3), "s"),)
        if any(isinstance(duty := ad.get(_DUTY), float) and duty > _BUSY for ad in ads):
            return Result(Status.WARNING, f"the {name} is busy over {_BUSY:.0%} of the time", "", measures)
        return Result(Status.OK, f"the {name} answered in {seconds:.2f} s", "", measures)

    collectors = {"collector": instance.tools}
    if instance.config.frontend and instance.config.frontend.pool:
        collectors["pool's collector"] = instance.pool_tools
    return _all_of({name: partial(check, tools) for name, tools in collectors.items()})


def _schedds(instance: Instance, timeout: float) -> Result:
    def check(schedd: Schedd, name: str) -> Result:
        started, counts = time.monotonic(), schedd.totals()
        measures = [Measure(f"{name} {state}", count) for state, count in counts.items()]
        measures.append(Measure(f"{name} time", round(time.monotonic() - started, 3), "s"))
        status, summary = Status.OK, f"the {name} has {plural(counts.total(), 'job')}"
        if (duty := duties.get(name, 0)) > _BUSY:
            status, summary = Status.WARNING, f"the {name} is busy {duty:.0%} of the time"
        return Result(status, summary, "", tuple(measures))

    config, schedds, duties = instance.config, dict[str, Schedd](), dict[str, float]()
    if config.frontend or config.has_builtin_pool:
        premises = replace(instance.frontend_premises, tools=replace(instance.pool_tools, timeout=timeout))
        try:
            found = find_schedds(config.require_frontend(), premises)
            ads = premises.tools.ads("condor_status", "-schedd", attributes=["Name", _DUTY])
        except KunturError as error:
            return Result(Status.CRITICAL, f"the schedds cannot be listed: {error}")
        if len(found) < (expected := config.pool.schedds if config.pool else 1):
            return Result(
                Status.CRITICAL, f"the collector knows {len(found)} of {plural(expected, 'schedd')}"
            )
        duties = {f"schedd {ad.get('Name')}": duty for ad in ads if isinstance(duty := ad.get(_DUTY), float)}
        duties["schedd"] = max(duties.values(), default=0)  # where there is only one
        schedds = {f"schedd {each.name or ''}".strip(): each for each in found}
    checks: dict[str, Callable[[str], Result]] = {
        name: partial(check, each) for name, each in schedds.items()
    }
    if config.gateway and "condor" in config.gateway.doors:
        checks["gateway's schedd"] = partial(_door, instance, timeout)
    return _all_of(checks)


def _door(instance: Instance, timeout: float, name: str) -> Result:
    premises, started = instance.gateway_premises, time.monotonic()
    replace(premises.tools, timeout=timeout).run("condor_q", "-totals", prefix=premises.account.prefix())
    seconds = round(time.monotonic() - started, 3)
    return Result(
        Status.OK, f"the {name} answered in {seconds:.2f} s", "", (Measure(f"{name} time", seconds, "s"),)
    )


def _accounting(layout: Layout, section: AccountingConfig, own: ProbeConfig) -> Result:
    from kuntur.app.accounting_role import accounting_problems

    every = section.publish_every or _DAY
    limits = {
        Status.CRITICAL: parse_duration(own.critical or every + 3 * _DAY),
        Status.WARNING: parse_duration(own.warning or every + _DAY),
    }

    def lag(label: str, oldest: float | None, what: str) -> Result:
        age = max(time.time() - oldest, 0) if oldest else 0
        status = next((status for status, limit in limits.items() if age > limit), Status.OK)
        summary = f"{what} for {format_duration(age)}" if oldest else f"nothing is {label}"
        return Result(status, summary, "", (Measure(label, round(age), "s"),))

    results = [
        lag("unpublished", _oldest_unpublished(layout, section), "a job has waited to be published"),
        lag("unsent", _oldest_message(section.outgoing), f"a message has waited in {section.outgoing}"),
    ]
    instance = Instance.load(layout)
    results += [Result(Status.WARNING, text) for text in (accounting_problems(instance) if instance else ())]
    return worst_of(results)


def _oldest_unpublished(layout: Layout, section: AccountingConfig) -> float | None:
    from kuntur.accounting.ledger import FILE, OURS, Ledger

    if not (layout.role("accounting") / FILE).exists():
        return None
    ledger = Ledger(layout.role("accounting"), section)
    with contextlib.closing(ledger.db):
        sent = min(ledger.fact(f"sent {form}", 0) for form in section.messages)
        ours = f"traits IN (SELECT id FROM traits WHERE {OURS})"
        query = f"SELECT min(end) FROM jobs WHERE number > ? AND end >= ? AND {ours}"
        return whole(ledger.db.execute(query, [sent, section.first_moment]).fetchone()[0]) or None


def _oldest_message(queue: Path) -> float | None:
    """A message's name begins with the time at which it was queued."""
    digit = "[0-9a-f]"
    return min((int(file.name[:8], 16) for file in queue.glob(f"{digit * 8}/{digit * 14}")), default=None)
