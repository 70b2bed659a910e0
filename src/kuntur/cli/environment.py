"""exec and env."""

import os
import shlex
import signal
from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show_json
from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import aimed_at, without_condor

# For root these insist that the daemons' account could read the configuration with no capability.
_DAEMON_CONTROLS = ("condor_on", "condor_off", "condor_restart", "condor_reconfig")
_factory_option = click.option(
    "--factory", is_flag=True, help="With an existing pool: aim at the instance's own collector instead."
)
_gateway_option = click.option(
    "--gateway", is_flag=True, help="Beside a pool: aim at the gateway's schedd instead."
)


def _variables(context: Context, factory: bool, gateway: bool) -> dict[str, str]:
    context.insist_on_running()
    aims = context.layout.recorded("aims") or context.last_instance().model_dump()["aims"]
    if gateway and "gateway" not in aims:
        raise BadInputError("the configuration has no [gateway] section; add one")
    variables = aimed_at(*aims["gateway" if gateway else "factory" if factory else "pool"])
    if url := context.layout.recorded("web_url"):
        variables |= {"KUNTUR_WEB_URL": url, "KUNTUR_WEB_TOKEN_FILE": str(context.layout.web_token)}
    if "gateway" in aims:
        from kuntur.gateway.clients import client_variables

        instance = context.last_instance()
        variables |= client_variables(instance.config.require_gateway(), instance.gateway_premises)
    return variables


@click.command("exec", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@_factory_option
@_gateway_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def execute(context: Context, factory: bool, gateway: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND with HTCondor's tools aimed at the pool, and ARC's at the gateway: kuntur exec -- condor_q"""
    environment = without_condor(os.environ) | _variables(context, factory, gateway)
    if command[0] in _DAEMON_CONTROLS and Path(environment["CONDOR_CONFIG"]).parent == context.layout.condor:
        instance = context.last_instance()
        prefix = [] if instance.config.is_shared else instance.services_account.prefix(as_service=True)
        command = (*prefix, *command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise BadInputError(f"cannot run {command[0]}: {error.strerror}") from None


@click.command()
@_factory_option
@_gateway_option
@json_option
@click.pass_obj
def env(context: Context, factory: bool, gateway: bool, as_json: bool) -> None:
    """Print the variables that aim HTCondor's tools at the pool, for: eval "$(kuntur env)" """
    variables = _variables(context, factory, gateway)
    if as_json:
        show_json(variables)
    else:
        click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
