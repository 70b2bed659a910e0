"""The probes' part of an instance."""

import shlex
import shutil
import sys

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.master_scripts import master_entry, python_script
from kuntur.core.errors import BadInputError
from kuntur.core.files import write_atomically
from kuntur.core.units import plural
from kuntur.tasks.probes.history import History
from kuntur.tasks.probes.result import Status


def history_in(layout: Layout) -> History:
    return History(layout.role("probes"))


def check_probes(config: Config) -> list[str]:
    if not config.has_probe_service:
        return ["[alerts] has nothing to tell of; add [probes]"] if config.alerts else []
    from kuntur.app.probes_plan import probes_of
    from kuntur.tasks.probes.launch import check_account

    probes, alerts = probes_of(config), config.alerts
    # A plugin that has gone is the probe's to report, and no reason to keep the services down.
    warnings = [
        f"probes.{name}.command: cannot run {command[0]}"
        for name, probe in probes.items()
        if (command := probe.config.command) and not shutil.which(command[0])
    ]
    if (
        probes
        and config.gateway
        and "gateway" not in {*(config.probes or ()), *(p.kind for p in probes.values())}
    ):
        warnings.append("probes: a test job through the gateway needs probes.gateway.token_file")
    if alerts:
        check_account(alerts.account, "alerts.account", config.accounts.services)
        if alerts.command and not shutil.which(alerts.command[0]):
            raise BadInputError(f"alerts.command: cannot run {alerts.command[0]}")
        if alerts.token_file and not alerts.token_file.is_file():
            raise BadInputError(f"alerts.token_file: there is no file {alerts.token_file}")
    return warnings


def prepare_probes(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Writes their files. Returns the master's further daemons, and the settings."""
    if not instance.config.has_probe_service:
        return [], {}
    from kuntur.app.private_schedd import schedd_script
    from kuntur.app.probes_plan import prepared_plan
    from kuntur.app.probes_schedd import prepare_schedd

    layout, account = instance.layout, instance.services_account
    plan = prepared_plan(instance.config, instance.config_file, layout)
    plan = plan.model_copy(update={"runtime": instance.runtime, "ready_file": layout.ready_file("master")})
    plan_file = plan.folder / "plan.json"
    write_atomically(plan_file, plan.model_dump_json(), owner=account.uid)
    serve = (
        "kuntur.policy.serve",
        "kuntur.tasks.probes.service",
        plan_file,
        account.name,
        layout.condor / "lock",
    )
    settings = master_entry(
        instance, "PROBES", layout.condor / "probes", python_script(instance, "probes", *serve)
    )
    if not plan.probes:
        return ["PROBES"], settings
    config_file = prepare_schedd(instance, plan.schedd)
    job = shlex.join([sys.executable, "-P", "-m", "kuntur.app.probes_job", str(plan_file)])
    write_atomically(plan.job, f'#!/bin/sh\nexec {job} "$@"\n', 0o700, account.uid)
    script = schedd_script(instance, plan.schedd, config_file)
    settings |= master_entry(instance, "PROBE_SCHEDD", layout.condor / "condor_probe_schedd", script)
    return ["PROBE_SCHEDD", "PROBES"], settings


def probes_problems(instance: Instance) -> list[str]:
    if not instance.config.has_probe_service:
        return []
    history = history_in(instance.layout)
    problems = [
        f"the probe {state.name} {'' if state.stopped else f'is {state.status}: '}{state.summary}"
        for state in history.latest()
        if state.stopped or (state.last and state.status != Status.OK)
    ]
    return problems + [
        f"{plural(count, 'alert')} for the {channel} cannot be delivered: {error}"
        for channel, count, error in history.undelivered()
    ]
