"""gateway route, token and proxy: trying things out."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuntur.auth.identity import Identity
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show, show_json, show_table
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import parse_duration

if TYPE_CHECKING:
    from kuntur.gateway.premises import GatewayPremises

_lifetime_option = click.option(
    "--lifetime", default="1d", show_default=True, type=parse_duration, metavar="TIME"
)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--as", "name", default="", help="The client: a DN, or a token's ISSUER,SUBJECT.")
@click.option("--group", "groups", multiple=True, help="An FQAN or a token's group; the first names the VO.")
@click.option("--account", help="Default: the one that the client maps to, or the ad's Owner.")
@json_option
@click.pass_obj
def route(
    context: Context, file: Path, name: str, groups: tuple[str, ...], account: str | None, as_json: bool
) -> None:
    """Show which route would take each job in FILE, and why the others would not. Nothing is submitted.

    FILE is xRSL, ADL, or ads from `condor_q -long` or `condor_submit -dry-run`. Exits with 1 if a job would be
    refused.
    """
    from kuntur.gateway import dry_run

    config = context.config.require_gateway()
    jobs = dry_run.read_jobs(file)
    instance = context.running_instance()
    premises = instance.gateway_premises if instance and instance.config.gateway else None
    if premises:
        premises.give_up_root()
    who = dry_run.identity_named(name, groups) if name or groups else None
    account = account or (_mapped(context, premises, who) if who and name else None)
    results = dry_run.try_routes(config, premises, jobs, who, account)
    if as_json:
        show_json(results)
    for result in () if as_json else results:
        show(f"{result['job']}, {result['outcome']}: {result['reason']}")
        if result["routes"]:
            show_table(
                ["  ROUTE", "TAKES IT", ""],
                [
                    (f"  {each['route']}", "yes" if each["takes"] else "no", each["why"])
                    for each in result["routes"]
                ],
            )
        for key, value in (result["resources"] | result["attributes"]).items():
            show(f"    {key} = {value}")
    if any(result["outcome"] == "refused" for result in results):
        raise SystemExit(1)


def _mapped(context: Context, premises: "GatewayPremises | None", identity: Identity) -> str | None:
    if premises is None:
        return None
    authority = premises.authority(context.config.require_gateway().identity)
    try:
        return asyncio.run(authority.client_for(identity)).account
    except KunturError as error:
        raise KunturError(f"{error}; name an --account to try the routes all the same") from None


def _trial_premises(context: Context) -> "GatewayPremises":
    instance = context.last_instance()
    if not instance.config.require_gateway().identity.is_trial:
        raise BadInputError(
            "the gateway does not trust its own issuer; set trial = true under [gateway.identity]"
        )
    return instance.gateway_premises


@click.command()
@click.argument("subject")
@click.option("--group", "groups", multiple=True, help="Such as /astro/pilots. May be repeated.")
@click.option("--scope", "scopes", multiple=True, help="Default: all four compute scopes.")
@_lifetime_option
@click.pass_obj
def token(
    context: Context, subject: str, groups: tuple[str, ...], scopes: tuple[str, ...], lifetime: int
) -> None:
    """Print a token from the trial's issuer."""
    from kuntur.auth.minting import COMPUTE_SCOPES

    premises = _trial_premises(context)
    audience = premises.audiences[0]
    show(
        premises.trial.token(
            subject, audience=audience, groups=groups, scopes=scopes or COMPUTE_SCOPES, lifetime=lifetime
        )
    )


@click.command()
@click.argument("name")
@click.option("--fqan", "fqans", multiple=True, help="Such as /astro/Role=pilot. May be repeated.")
@_lifetime_option
@click.pass_obj
def proxy(context: Context, name: str, fqans: tuple[str, ...], lifetime: int) -> None:
    """Print a proxy, with its key, from the trial's CA."""
    show(_trial_premises(context).trial.proxy(name, fqans=fqans, lifetime=lifetime).rstrip())
