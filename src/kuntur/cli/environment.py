"""exec and env."""

import os
import shlex
import signal
from typing import TYPE_CHECKING

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show_json
from kuntur.core.errors import BadInputError

if TYPE_CHECKING:
    from kuntur.app.instance import Instance
    from kuntur.condor.tools import Tools

# For root these insist that the daemons' account could read the configuration with no capability.
_DAEMON_CONTROLS = ("condor_on", "condor_off", "condor_restart", "condor_reconfig")
_factory_option = click.option(
    "--factory", is_flag=True, help="With an existing pool: aim at the instance's own collector instead."
)
_gateway_option = click.option(
    "--gateway", is_flag=True, help="Beside a pool: aim at the gateway's schedd instead."
)


def _tools(instance: "Instance", factory: bool, gateway: bool) -> "Tools":
    config = instance.config
    if gateway or (config.gateway and not config.has_collector):
        return instance.gateway_premises.tools
    if config.worker and not config.has_collector:
        return instance.worker_tools
    return instance.tools if factory else instance.pool_tools


def _for_clients(instance: "Instance") -> dict[str, str]:
    from kuntur.gateway.clients import client_variables

    config = instance.config.gateway
    return client_variables(config, instance.gateway_premises) if config else {}


@click.command("exec", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@_factory_option
@_gateway_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def execute(context: Context, factory: bool, gateway: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND with HTCondor's tools aimed at the pool, and ARC's at the gateway: kuntur exec -- condor_q"""
    instance = context.require_running()
    tools = _tools(instance, factory, gateway)
    environment = tools.environment() | _for_clients(instance)
    own = tools.config_file.parent == instance.layout.condor and not instance.config.is_shared
    if command[0] in _DAEMON_CONTROLS and own:
        command = (*instance.services_account.prefix(as_service=True), *command)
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
    instance = context.require_running()
    variables = _tools(instance, factory, gateway).variables() | _for_clients(instance)
    if as_json:
        show_json(variables)
    else:
        click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
