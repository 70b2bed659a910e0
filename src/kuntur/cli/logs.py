"""logs."""

import os
import re
from pathlib import Path

import click

from kuntur.app.instance import Instance
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show, show_json
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.factory.ledger import Ledger
from kuntur.gateway.audit import Audit

_DAEMON_LOGS = {
    "master": "MasterLog",
    "collector": "CollectorLog",
    "negotiator": "NegotiatorLog",
    "schedd": "SchedLog",
    "shadow": "ShadowLog",
}
# The collector notes every poll of the roles.
_ROUTINE = re.compile(r"^\S+ \S+ (Query info:|Got QUERY_|\w+ *: Updating \.\.\.).*\n", re.MULTILINE)


@click.command()
@click.argument("names", nargs=-1)
@click.option(
    "-n", "--lines", default=40, type=click.IntRange(0), show_default=True, help="From the end of each."
)
@click.option("-f", "--follow", is_flag=True, help="Keep showing new lines.")
@json_option
@click.pass_obj
def logs(context: Context, names: tuple[str, ...], lines: int, follow: bool, as_json: bool) -> None:
    """Show logs. NAMES are the roles (the default), master, collector, negotiator, schedd, shadow, the gateway's
    audit, or the id of a pilot."""
    layout = context.layout
    instance = context.last_instance()
    files = {role: layout.log_of(role) for role in instance.services}
    files |= {name: layout.logs / file for name, file in _DAEMON_LOGS.items()}
    if instance.config.gateway:
        prefix = "gateway-" if instance.config.has_collector else ""
        files |= {
            prefix + name: layout.gateway_logs / _DAEMON_LOGS[name]
            for name in ("master", "collector", "schedd")
        }
        files["audit"] = Audit(instance.gateway_premises.state).file
    if instance.config.catalog and instance.config.catalog.is_central:
        files["catalog"] = layout.logs / "CatalogLog"
    if instance.config.worker:
        files |= {
            "worker": layout.worker_logs / "StartLog",
            "worker-master": layout.worker_logs / "MasterLog",
        }
    chosen = (
        [name.lower() for name in names]
        or instance.services
        or ["worker" if instance.config.worker else "master"]
    )
    texts = {
        name: _read(files[name]) if name in files else _pilot_log(instance, name, files) for name in chosen
    }
    if follow:
        if as_json or not texts.keys() <= files.keys():
            raise BadInputError("--follow works for services and daemons, and without --json")
        os.execvp("tail", ["tail", "-F", f"-n{lines}", *(str(files[name]) for name in chosen)])
    ends = {name: text.splitlines()[-lines:] if lines else [] for name, text in texts.items()}
    if as_json:
        show_json(ends)
    else:
        show(
            "\n\n".join("\n".join([f"==> {name} <=="] * (len(ends) > 1) + end) for name, end in ends.items())
        )


def _read(file: Path) -> str:
    text = file.read_text(errors="replace") if file.exists() else ""
    return _ROUTINE.sub("", text)


def _pilot_log(instance: Instance, name: str, others: dict[str, Path]) -> str:
    ledger = instance.factory_premises.ledger
    pilot = Ledger(ledger).find(name) if ledger.exists() else None
    if pilot is None:
        raise BadInputError(unknown("log or pilot", name, others))
    return (
        pilot.log or f"The pilot has sent no log. It is {pilot.phase}{pilot.reason and f': {pilot.reason}'}."
    )
