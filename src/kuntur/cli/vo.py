"""vo: the VOs that this host serves."""

from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.lifecycle import ensure_up, revoke_and_restart
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.cli.vo_add import add
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.factory.ledger import Ledger
from kuntur.factory.records import Phase
from kuntur.ops.vo.invitation import invitation, write_token


@click.group()
def vo() -> None:
    """Take on a VO at the gateway, or let its frontend use the factory."""


vo.add_command(add)


@vo.command()
@click.argument("name")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: NAME.token.")
@click.option("--revoke", "replace", is_flag=True, help="Make its earlier tokens void.")
@click.pass_obj
def invite(context: Context, name: str, output: Path | None, replace: bool) -> None:
    """Write a token for the frontend under [factory.frontends.NAME], and print the lines for its kuntur.toml."""
    served = context.config.factory.frontends if context.config.factory else {}
    if name not in served:
        raise BadInputError(
            f"{unknown('frontend', name, served)}. To serve it, add [factory.frontends.{name}]"
        )
    instance, _ = ensure_up(context)
    if replace:
        revoke_and_restart(context, instance.frontend_identity(name))
    file = output or Path(f"{name}.token")
    write_token(instance, name, file)
    say(f"Wrote {file}. It is a secret; give it to {name}'s admin, with these lines:")
    show(invitation(instance, name, file))


@vo.command("list")
@json_option
@click.pass_obj
def listing(context: Context, as_json: bool) -> None:
    """List the frontends that the factory serves, with their pilots."""
    instance = context.last_instance()
    config, premises = instance.config.factory, instance.factory_premises
    pilots = Ledger(premises.ledger).live() if premises.ledger.exists() else []
    found = (
        [
            {
                "name": name,
                "account": premises.account_of(name).name,
                "entries": sum(map(served.may_use, config.entries)),
                "queued": sum(p.served == name and p.phase != Phase.RUNNING for p in pilots),
                "running": sum(p.served == name and p.phase == Phase.RUNNING for p in pilots),
            }
            for name, served in config.frontends.items()
        ]
        if config
        else []
    )
    if as_json:
        show_json(found)
    else:
        show_table(["VO", "ACCOUNT", "ENTRIES", "QUEUED", "RUNNING"], [list(each.values()) for each in found])
