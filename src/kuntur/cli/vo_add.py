"""vo add."""

import difflib
import shlex
import signal
import time
import tomllib
from pathlib import Path
from typing import Any

import click

from kuntur.app import lifecycle
from kuntur.app.config import Config, validated
from kuntur.cli.context import Context
from kuntur.cli.output import agreed, json_option, say, show, show_json
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import parse_duration
from kuntur.ops.vo.plan import Wish
from kuntur.policy.rules.config import parse_share

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_COUNT = click.IntRange(1, 10**7)


@click.command("add")
@click.argument("name")
@click.option("--issuer", metavar="URL", help="Its token issuer, exactly as in its tokens' iss.")
@click.option("--issuer-ca", type=_FILE, help="The CA of the issuer's HTTPS server. Default: the system's.")
@click.option("--jwks-file", type=_FILE, help="The issuer's keys, if they cannot be fetched.")
@click.option("--voms", type=_FILE, multiple=True, help="A VOMS server's .lsc file. May be repeated.")
@click.option(
    "--ca-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The CAs, if the gateway has none yet.",
)
@click.option("--account", help="Its account, or how its pool's accounts start. Default: NAME.")
@click.option("--pool", type=click.IntRange(1, 999), help="Give each client its own, of this many accounts.")
@click.option("--queue", help="The gateway's queue for its jobs. Default: where the routes send them now.")
@click.option(
    "--share", type=parse_share, metavar="PERCENT", help="Its part of the queue or the entries, as in 25%."
)
@click.option("--project", help="The accounting group or Slurm account to charge. Default: NAME.")
@click.option("--max-jobs", type=_COUNT, help="The most of its jobs in the queue at once.")
@click.option(
    "--entry", "entries", multiple=True, metavar="GLOB", help="Entries for its frontend. Default: all."
)
@click.option("--max-pilots", type=_COUNT, help="The most pilots for its frontend.")
@click.option("--token-file", type=_FILE, help="A token of the VO's, to test with as well.")
@click.option("--proxy", type=_FILE, help="A VOMS proxy of the VO's, to test with as well.")
@click.option(
    "--timeout", default="10m", show_default=True, type=parse_duration, metavar="TIME", help="For each test."
)
@click.option("--no-test", is_flag=True, help="Make the changes, and send no job.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@json_option
@click.pass_obj
def add(
    context: Context,
    /,
    token_file: Path | None,
    proxy: Path | None,
    timeout: int,
    no_test: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **wanted: Any,
) -> None:
    """Take on the VO NAME: trust, accounts, route, share and catalog. Then prove it with a test job.

    It shows the changes and asks first. If a step or the test fails, all is taken back. With NAME alone, a VO that
    is there already is tested again. On a factory's host it serves the VO's frontend.
    """
    from kuntur.cli.vo_apply import carry_out
    from kuntur.cli.vo_edit import edited
    from kuntur.ops.vo.making import file_changes
    from kuntur.ops.vo.planning import planned

    wish, config, file = Wish(**wanted), context.config, context.config_file
    credentials = {kind: each.absolute() for kind, each in (("token", token_file), ("proxy", proxy)) if each}
    if file is None:
        raise BadInputError("there is no kuntur.toml here; `kuntur init` writes one")
    if credentials and no_test:
        raise BadInputError("--token-file and --proxy are for the test; leave out --no-test")
    plan, before = planned(wish, config, file), file.read_bytes()
    after = edited(before, plan.edits)
    new = validated(
        Config, tomllib.loads(after.decode("utf-8-sig")), "with these changes", file.absolute().parent
    )
    texts = (each.decode("utf-8-sig").splitlines() for each in (before, after))
    diff = [*difflib.unified_diff(next(texts), next(texts), str(file), str(file), lineterm="")]
    diff += [line for change in file_changes(plan, config) for line in change.diff()]
    commands = [f"useradd {name}" for name in plan.new_accounts]
    commands += [shlex.join(["sacctmgr", *words]) for words, _ in (plan.slurm.commands if plan.slurm else ())]
    steps = [{"step": step, "text": text} for step, text in plan.steps]
    report: dict[str, Any] = {"vo": wish.name, "steps": steps, "diff": diff, "commands": commands}
    report |= {"applied": False, "proved": False, "test": [], "error": None}
    out, began = say if as_json else show, time.monotonic()
    for step, text in plan.steps:
        out(f"{step:<9} {text}")
    out("\n".join(["", *diff, *commands, ""]) if diff or commands else "\nNothing has to change.")

    def tell(text: str) -> None:
        report["test"].append(text)
        out(f"{time.monotonic() - began:7.1f} s  {text}")

    try:
        if dry_run:
            return
        if context.is_running and not lifecycle.runs_with(context.layout, config):
            say(f"warning: {file} has other changes that are not in force yet; they will be too.")
        start = " and start the instance" * (not no_test and not context.is_running)
        if (diff or commands or start) and not yes and not agreed(f"Take on {wish.name}{start}?"):
            raise KunturError("nothing was changed; --yes agrees without a question")
        if file.read_bytes() != before:
            raise KunturError(f"{file} has changed meanwhile; run this again")
        began = time.monotonic()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        lines = carry_out(context, wish.name, plan, new, after, credentials, 0 if no_test else timeout, tell)
        report |= {"applied": True, "proved": not no_test, "invitation": lines}
        out(f"\n{wish.name} is taken on{', untested' if no_test else ', and passed the tests above'}.")
        if plan.clients and not credentials and not no_test:
            out("No credential of its own was tried; --token-file or --proxy does that.")
        if plan.serves_frontend and not lines:
            out(f"`kuntur vo invite {wish.name}` starts the instance, and writes the frontend's token.")
        if lines:
            out(
                f"{wish.name}.token is a secret; give it to {wish.name}'s admin, with these lines:\n\n{lines}"
            )
    except KunturError as error:
        report["error"] = str(error)
        raise
    finally:
        if as_json:
            show_json(report)
