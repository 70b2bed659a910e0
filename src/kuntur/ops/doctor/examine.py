"""All the checks that fit a configuration."""

import resource
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kuntur.app.preflight import checks
from kuntur.core.errors import KunturError
from kuntur.core.units import format_duration, plural
from kuntur.factory.config import Entry
from kuntur.factory.health import TrackRecord
from kuntur.factory.ledger import Ledger
from kuntur.ops.doctor import credentials, host, services
from kuntur.ops.doctor.clusters import Clusters
from kuntur.ops.doctor.findings import Check, Finding, Level, broken, ok, run_all, warning
from kuntur.ops.doctor.patient import Patient
from kuntur.ops.doctor.sites import Sites

_REMOTE = ("arc", "htcondor-ce", "ec2", "gce")
_PERSISTENT = 3  # failures in a row


def examine(patient: Patient, only: Sequence[str] = ()) -> dict[str, list[Finding]]:
    """By what was checked. With `only`, just those entries. A check that found fault says nothing else."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))  # each entry may hold a few
    config, clusters = patient.config, Clusters(patient)
    wanted = {} if only else _of_the_host(patient)
    for name, queue in config.gateway.queues.items() if config.gateway and not only else ():
        wanted[f"queue {name}"] = partial(clusters.queue, queue)
    try:
        records = _track_records(patient)
    except (sqlite3.Error, KunturError, OSError) as error:
        records = defaultdict(list)
        unreadable = broken(
            f"the factory's ledger cannot be read: {error}", "Restore it with `kuntur restore`."
        )
        wanted["ledger"] = lambda: [unreadable]
    with tempfile.TemporaryDirectory() as scratch:
        sites = Sites(patient, Path(scratch))
        for name, entry in config.factory.entries.items() if config.factory else ():
            if name in (only or [name]):
                check = partial((sites if entry.kind in _REMOTE else clusters).entry, name, entry)
                wanted[f"entry {name}"] = partial(_entry, name, entry, check, records[name])
        found = run_all(wanted, 2 * patient.timeout + 2)
    return {
        name: [each for each in findings if each.level != Level.OK] or findings[: 1 if " " in name else None]
        for name, findings in found.items()
        if findings
    }


def _of_the_host(patient: Patient) -> dict[str, Check]:
    own: dict[str, Callable[[Patient], Iterator[Finding]]] = {
        "htcondor": host.htcondor,
        "network": host.names_and_ports,
        "disk": host.folder,
        "files": host.open_files,
        "accounts": host.accounts,
        "secrets": credentials.secrets,
        "hostname": credentials.certificate_name,
        **{kind: partial(credentials.expiry, kind=kind) for kind in ("certificates", "crls", "tokens")},
        "trust": credentials.trust,
        "configuration": services.in_force,
        "services": services.services,
        "ports": host.listening,
        **{kind: partial(services.daemon, kind=kind) for kind in ("collector", "schedd")},
    }
    found: dict[str, Check] = {name: partial(check, patient) for name, check in own.items()}
    return found | {
        name: partial(services.section, patient, check) for name, check in checks(patient.config).items()
    }


def _track_records(patient: Patient) -> defaultdict[str, list[TrackRecord]]:
    found = defaultdict(list)
    if patient.instance and (file := patient.instance.factory_premises.ledger).exists():
        for key, record in Ledger(file).track_records.items():
            found[key.partition("@")[0]].append(record)
    return found


def _entry(name: str, entry: Entry, check: Check, records: list[TrackRecord]) -> Iterator[Finding]:
    if downtime := entry.downtime(time.time()):
        yield ok(f"not checked, for it is in downtime: {downtime}")
        return
    for health in (record.health for record in records if record.failures):
        left = health.retry_at - time.time()
        pause = f"; it backs off for {format_duration(left)} more" if left > 0 else ""
        yield (broken if health.failures >= _PERSISTENT and left > 0 else warning)(
            f"{plural(health.failures, 'failure')} in a row{pause}: {health.last_failure}",
            f"See `kuntur pilot list`, mend the cause, and try it with `kuntur entry test {name}`.",
        )
    yield from check()
