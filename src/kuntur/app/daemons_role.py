"""The daemons' part of an instance."""

import shutil
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.master_scripts import master_entry, python_script
from kuntur.app.processes import find_processes
from kuntur.core.errors import BadInputError
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import ISOLATED, render, verbatim
from kuntur.tasks.daemons.config import DaemonConfig

if TYPE_CHECKING:
    from kuntur.tasks.daemons.charge import Report

_ACCOUNT = "kuntur-daemon"


def service_of(name: str) -> str:
    """What its supervisor and its log are found under."""
    return f"daemon-{name}"


def operator(instance: Instance, name: str) -> str:
    return f"{name}@operators.{instance.domain}"


def _report_file(layout: Layout, name: str) -> Path:
    return layout.ready_file(service_of(name)).with_suffix(".json")


def off_file(layout: Layout, name: str) -> Path:
    return layout.role("daemons") / name / "off"


def note_turned_off(instance: Instance) -> None:
    """Before a restart, those that condor_off has stopped. Once the master has gone, all look like that."""
    if instance.config.daemons and "master" in find_processes(instance.layout):
        for name, report in reports(instance).items():
            if report.state == "stopped":
                off_file(instance.layout, name).touch()


def reports(instance: Instance) -> dict[str, "Report"]:
    """As each supervisor last wrote it."""
    if not instance.config.daemons:
        return {}
    from kuntur.tasks.daemons.charge import Report

    return {name: Report.read(_report_file(instance.layout, name)) for name in instance.config.daemons}


def check_daemons(config: Config) -> list[str]:
    taken: dict[str, str] = {}
    for name, daemon in config.daemons.items():
        from kuntur.tasks.daemons.charge import master_name

        for setting in (
            master_name(name) + end for end in ("", "_ARGS", "_ENVIRONMENT", "_LOG", "_FLAG", "_USERID")
        ):
            if taken.setdefault(setting, name) != name:
                raise BadInputError(f"daemons: HTCondor cannot tell {taken[setting]} from {name}; rename one")
        _check(f"daemons.{name}", daemon, config.accounts.services)
    return []


def _check(table: str, daemon: DaemonConfig, services: str) -> None:
    from kuntur.auth.idtokens import read_token
    from kuntur.tasks.probes.launch import check_account

    check_account(daemon.account, f"{table}.account", services)
    for key, command in (("command", daemon.command), ("health", daemon.health)):
        if command and not shutil.which(command[0], path=str(daemon.environment.get("PATH", "")) or None):
            raise BadInputError(f"{table}.{key}: cannot run {command[0]}")
    for key, files in (("files", daemon.files), ("watch", daemon.watch)):
        if missing := next((file for file in files if not file.is_file()), None):
            raise BadInputError(f"{table}.{key}: there is no file {missing}")
    try:
        if daemon.token_file:
            read_token(daemon.token_file)
    except BadInputError as error:
        raise BadInputError(f"{table}.token_file: {error}") from None


def prepare_daemons(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Writes their files. Returns the master's further daemons, and the settings."""
    config, layout, owner = instance.config, instance.layout, instance.services_account.uid
    folder = layout.condor / "daemons"
    shutil.rmtree(folder, ignore_errors=True)
    if not config.daemons:
        return [], {}
    from kuntur.app.open_places import open_folder, open_place
    from kuntur.tasks.daemons.charge import Charge, master_name
    from kuntur.tasks.probes.launch import Launcher, account_for

    open_place(instance, "daemons")
    open_folder(folder, 0o711)  # a shared pool's master looks for the scripts as the services' account
    settings: dict[str, object] = {"MASTER.ALLOW_ADMINISTRATOR": f"{ours}, {operator(instance, '*')}"}
    for name, daemon in config.daemons.items():
        account = account_for(daemon.account, _ACCOUNT, f"daemons.{name}.account", config.accounts.services)
        open_folder(place := layout.role("daemons").resolve() / name, 0o711)
        home, _ = (private_folder(place / each, account.uid) for each in ("work", "data"))
        open_folder(own := folder / name, 0o711)
        central = {daemon.collector: _line_to_central(instance, own, daemon)} if daemon.collector else {}
        charge = Charge(
            name=name,
            host=instance.host if config.network else socket.gethostname(),
            config=daemon,
            launcher=Launcher(account, home),
            report_file=_report_file(layout, name),
            off_file=off_file(layout, name),
            runtime=instance.runtime,
            master_config=layout.condor_config,
            collectors={"the collector": layout.condor_config, **central},
            alerts=config.alerts,
            alerts_folder=layout.role("probes"),
        )
        charge.report_file.unlink(missing_ok=True)
        write_atomically(own / "charge.json", charge.model_dump_json(), owner=owner)
        script = python_script(instance, service_of(name), "kuntur.tasks.daemons.serve", own / "charge.json")
        settings |= master_entry(instance, master_name(name), own / "serve", script)
    return [*map(master_name, config.daemons)], settings


def _line_to_central(instance: Instance, folder: Path, daemon: DaemonConfig) -> Path:
    """HTCondor's configuration, with the token for that collector and nothing else."""
    from kuntur.app.knobs import places
    from kuntur.auth.idtokens import read_token

    assert daemon.token_file
    account = instance.services_account
    tokens = private_folder(folder / "tokens", account.uid)
    write_atomically(tokens / "token", read_token(daemon.token_file) + "\n", owner=account.uid)
    settings = {
        **ISOLATED,
        **places(instance.runtime, instance.layout.condor, account),
        "COLLECTOR_HOST": verbatim(daemon.collector),
        "SEC_TOKEN_DIRECTORY": verbatim(tokens),
    }
    write_atomically(folder / "condor_config", render(settings), owner=account.uid)
    return folder / "condor_config"


def daemons_are_ready(instance: Instance) -> bool:
    """One that fails is a problem to report, and no reason to keep the rest down."""
    return all(each.failures or each.state != "starting" for each in reports(instance).values())


def daemons_problems(instance: Instance) -> list[str]:
    problems = []
    for name, report in reports(instance).items():
        hint = f"see `kuntur daemon logs {name}`"
        if report.state == "stopped":
            problems.append(f"the daemon {name} is turned off; start it with `kuntur daemon on {name}`")
        elif report.state == "unhealthy":
            problems.append(f"the daemon {name} is unhealthy: {report.summary}; {hint}")
        elif report.failures and report.state != "healthy":
            problems.append(f"the daemon {name} has failed: {report.last_failure}; {hint}")
    return problems
