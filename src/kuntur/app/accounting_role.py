"""What accounting asks of an instance."""

import contextlib
import json
import shutil
from datetime import date

from kuntur.accounting.ad_traits import MACHINE_ATTRIBUTES, PILOT_ATTRIBUTES
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.core.errors import BadInputError
from kuntur.core.service import Alarm, Role
from kuntur.core.units import plural

PROBLEMS = "problems.json"  # of the service's last round


def check_accounting(config: Config) -> list[str]:
    if not (section := config.accounting):
        return []
    if section.outgoing.exists() and not section.outgoing.is_dir():
        raise BadInputError(f"accounting.outgoing: {section.outgoing} is not a folder")
    programs = {"send": section.send[:1], "sacct": ["sacct"] * section.sacct}
    for key, names in programs.items():
        if names and not shutil.which(names[0]):
            raise BadInputError(f"accounting.{key}: there is no program {names[0]}")
    warnings = [f"accounting.files: {file} does not exist" for file in section.files if not file.exists()]
    if section.publish_from > date.today():
        warnings.append(f"accounting.publish_from: nothing is published before {section.publish_from}")
    if not (section.files or section.schedds or section.sacct or config.gateway or config.has_collector):
        warnings.append("accounting has no source of its own; set files, schedds or sacct, or ingest by hand")
    return warnings


def accounting_knobs(instance: Instance) -> dict[str, object]:
    """For the built-in pool: the node's strength, whether it was a pilot, and a history that outlasts a long stop."""
    if not (instance.config.accounting and instance.config.has_builtin_pool):
        return {}
    names = " ".join(["$(SYSTEM_JOB_MACHINE_ATTRS)", *MACHINE_ATTRIBUTES, *PILOT_ATTRIBUTES])
    return {"SYSTEM_JOB_MACHINE_ATTRS": names, "MAX_HISTORY_LOG": 100 * 1024**2, "MAX_HISTORY_ROTATIONS": 100}


def accounting_problems(instance: Instance) -> list[str]:
    from kuntur.accounting.ledger import FILE, Ledger

    folder, section = instance.layout.role("accounting"), instance.config.accounting
    if not (section and (folder / FILE).exists()):
        return []
    problems = json.loads((folder / PROBLEMS).read_bytes()) if (folder / PROBLEMS).exists() else []
    with contextlib.closing(Ledger(folder, section).db) as db:
        if count := db.execute("SELECT count(*) FROM aside WHERE open").fetchone()[0]:
            problems.append(f"{plural(count, 'record')} set aside; see `kuntur accounting aside`")
    return [f"accounting: {problem}" for problem in problems]


def accounting_service(instance: Instance, alarm: Alarm) -> Role:
    from kuntur.app.accounting_service import Accounting

    return Accounting(instance)
