"""policy: the batch policy, as files for the config.d of an existing pool."""

import shlex
import sys

import click

from kuntur.app import existing_pool_changes as changes
from kuntur.app.existing_pool import existing_host
from kuntur.app.existing_pool_reload import needing_restart, reload_commands
from kuntur.app.policy_files import check_policy
from kuntur.cli.context import Context
from kuntur.cli.output import agreed, json_option, say, show, show_json
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import plural

_IN_PLACE = "The pool's files are up to date."


@click.group()
def policy() -> None:
    """Put [policy], [schedds], [kerberos], [drain] and [worker] into the HTCondor that this host already has.

    That is the one that condor_config_val finds. An instance of Kuntur reads these sections when it starts.
    """


def _plan(context: Context) -> changes.Plan:
    if context.config_file is None:
        raise BadInputError("there is no kuntur.toml here; name the policy's file with -c")
    for warning in check_policy(context.config):
        say(f"Warning: {warning}")
    return changes.plan(context.config, existing_host(context.config))


def _diff(plan: changes.Plan) -> str:
    return "\n".join(line for change in plan.changes for line in change.diff())


def _summary(plan: changes.Plan) -> dict[str, object]:
    return {
        "changes": [{"path": c.path, "action": c.action, "diff": "\n".join(c.diff())} for c in plan.changes],
        "needs": "restart" if needing_restart(plan) else "reconfig" if plan.changes else None,
    }


@policy.command()
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything would change.")
@json_option
@click.pass_obj
def diff(context: Context, exit_code: bool, as_json: bool) -> None:
    """Show what `apply` would write, and write nothing."""
    plan = _plan(context)
    if as_json:
        show_json(_summary(plan))
    elif plan.changes:
        show(_diff(plan))
        say(f"{plural(len(plan.changes), 'change')}. HTCondor would then need a {_summary(plan)['needs']}.")
    else:
        say(_IN_PLACE)
    sys.exit(exit_code and bool(plan.changes))


@policy.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--reconfig", is_flag=True, help="Then have this host's daemons read the files.")
@json_option
@click.pass_obj
def apply(context: Context, yes: bool, reconfig: bool, as_json: bool) -> None:
    """Show the diff, ask, and write the files. If HTCondor cannot read the result, the old ones come back."""
    plan = _plan(context)
    if plan.changes:
        (say if as_json else show)(_diff(plan))
        if not yes and not agreed("Write these files?"):
            raise KunturError("nothing was written; --yes writes without asking")
        changes.apply(plan)
    say(f"Made {plural(len(plan.changes), 'change')}." if plan.changes else _IN_PLACE)
    warnings = changes.overridden(plan)
    for warning in warnings:
        say(f"Warning: {warning}.")
    commands = reload_commands(plan)
    if reconfig:
        for command in commands:
            plan.host.tools.run(*command)
        say("HTCondor has been told to read them.")
    elif plan.changes:
        say(f"They take effect after: {' && '.join(map(shlex.join, commands))}")
    if names := needing_restart(plan):
        say(f"A change of {', '.join(names)} needs a restart. condor_restart -peaceful lets jobs finish.")
    if as_json:
        show_json(_summary(plan) | {"warnings": warnings})
