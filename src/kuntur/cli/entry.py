"""entry: adding, testing and revoking."""

from pathlib import Path

import click

from kuntur.auth.idtokens import pilot_identity
from kuntur.auth.revocation import revocation_expression, revoked
from kuntur.cli.context import Context
from kuntur.cli.entry_add import add
from kuntur.cli.lifecycle import ensure_up, revoke_and_restart
from kuntur.cli.output import json_option, say, show, show_json
from kuntur.core.errors import BadInputError
from kuntur.core.units import parse_duration


@click.group()
def entry() -> None:
    """Add, test and revoke the places that pilots go to."""


entry.add_command(add)


@entry.command()
@click.argument("name")
@click.option("--group", help="Whose scripts and credentials to use. Default: the first group's.")
@click.option(
    "--credential", "credentials", multiple=True, metavar="KIND=FILE", help="Such as token=site.token."
)
@click.option("--timeout", default="30m", show_default=True, type=parse_duration, metavar="TIME")
@json_option
@click.pass_obj
def test(
    context: Context, name: str, group: str | None, credentials: tuple[str, ...], timeout: int, as_json: bool
) -> None:
    """Send one pilot to the entry NAME, and show each step. It takes no job. Exits with 0 if it joins the pool."""
    from kuntur.app.entry_test import run_test

    if wrong := next((each for each in credentials if "=" not in each), None):
        raise BadInputError(f'--credential: write "{wrong}" as KIND=FILE')
    files = {kind: Path(file).absolute() for kind, _, file in (each.partition("=") for each in credentials)}
    steps: list[dict[str, object]] = []

    def tell(seconds: float, text: str) -> None:
        steps.append({"seconds": round(seconds, 1), "text": text})
        (say if as_json else show)(f"{seconds:7.1f} s  {text}")

    passed, log = run_test(ensure_up(context)[0], name, group, files, timeout, tell)
    if as_json:
        show_json({"entry": name, "passed": passed, "steps": steps, "log": log})
    else:
        show(f"\nIts log:\n{log.rstrip()}\n" if log else "")
        show(f"{name} {'works' if passed else 'does not work'}.")
    raise SystemExit(0 if passed else 1)


@entry.command()
@click.argument("name")
@click.pass_obj
def revoke(context: Context, name: str) -> None:
    """Make the tokens of the entry NAME's pilots void, and end those pilots. New ones get new tokens."""
    from kuntur.app.inquiry import Inquiry
    from kuntur.frontend.credentials import trust_domain

    instance = context.require_running()
    config = instance.config.require_frontend()
    offer = Inquiry(instance).offer(name)
    if (config.pool and not config.pool.signing_key_file) or any(
        g.pilot_token_file for g in config.groups.values()
    ):
        raise BadInputError(
            "with pilot_token_file all entries share one token; ask the pool's admin to revoke that"
        )
    identity = pilot_identity(name, trust_domain(config, instance.domain), cloud=offer.cloud)
    revoke_and_restart(context, identity)
    say(f"The pilots at {name} are being ended, and get no new token.")
    if config.pool:
        say("Until their tokens expire, the pool takes them. To stop that now, its admin sets:")
        # It takes the place of the last one, so it names every entry revoked so far.
        ever = revoked(instance.layout.revoked)
        rule = revocation_expression({who: when for who, when in ever.items() if "@frontends." not in who})
        show(f"SEC_TOKEN_REVOCATION_EXPR = {rule}")
