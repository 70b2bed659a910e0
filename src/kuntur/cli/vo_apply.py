"""Carrying out a VO's plan: all of it, or none."""

import tempfile
from pathlib import Path

from kuntur.app import lifecycle
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.taking_down import take_down
from kuntur.auth.expiry import claims_of
from kuntur.cli.context import Context
from kuntur.cli.entry_add import rewrite
from kuntur.cli.lifecycle import not_halfway
from kuntur.cli.output import progress_bar, say
from kuntur.core.accounts import account_exists
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically
from kuntur.ops.vo import proof
from kuntur.ops.vo.invitation import invitation, link_to, write_token
from kuntur.ops.vo.making import Undo, make, remove_account
from kuntur.ops.vo.plan import Plan


def carry_out(
    context: Context,
    vo: str,
    plan: Plan,
    new: Config,
    text: bytes,
    credentials: dict[str, Path],
    timeout: int,
    tell: proof.Tell,
) -> str:
    """With a timeout of 0 it sends no job, and starts no instance. Returns the lines for the VO's frontend."""
    file, undo = context.config_file, Undo()
    assert file
    was = context.running_instance()
    try:
        with undo:
            if plan.clients and timeout:
                proof.prove_keys(new, vo, tell)
            make(plan, context.config, vo, undo)
            if text != (before := file.read_bytes()):
                facts = file.stat()
                rewrite(file, text, f"So {vo} was not taken on.")
                undo.by(write_atomically, file.resolve(), before, facts.st_mode & 0o777, facts.st_uid)
            lines = ""
            if was or timeout:
                instance = _in_force(context, new, was, plan, vo, undo)
                tell("the configuration is in force")
                lines = _prove(instance, vo, plan, credentials, timeout, tell)
            undo.pop_all()
            return lines
    except KunturError as error:
        outcome = (
            "\n  ".join(["Not all could be taken back:", *undo.left]) if undo.left else "Nothing is changed."
        )
        advice = (
            "" if isinstance(error, BadInputError) or not timeout else f"\n--no-test takes {vo} on untested."
        )
        raise type(error)(f"{error}\n{outcome}{advice}") from None


def _reload(layout: Layout, config: Config, file: Path | None) -> Instance:
    with lifecycle.exclusively(layout), progress_bar() as progress, not_halfway():
        running = lifecycle.runs_with(layout, config)
        return running or lifecycle.start(layout, config, file, progress, say, may_end_jobs=False)


def _stop(layout: Layout) -> None:
    with lifecycle.exclusively(layout):
        take_down(layout)


def _in_force(
    context: Context, new: Config, was: Instance | None, plan: Plan, vo: str, undo: Undo
) -> Instance:
    """The undoing goes from the last line to the first: the services must let go of an account before it goes."""
    layout, own = context.layout, f"kuntur-vo-{vo.lower()}"[:32]
    if plan.serves_frontend and not account_exists(own):  # the start makes it
        undo.by(remove_account, own)
    undo.by(proof.forget_accounts, layout, plan.new_accounts)
    undo.by(_reload, layout, was.config, was.config_file) if was else undo.by(_stop, layout)
    return _reload(layout, new, context.config_file)


def _prove(
    instance: Instance, vo: str, plan: Plan, credentials: dict[str, Path], timeout: int, tell: proof.Tell
) -> str:
    for client in plan.clients if timeout else ():
        proof.prove_job(instance, client, plan.accounts, timeout, tell)
    for kind, file in credentials.items() if plan.clients else ():
        proof.prove_credential(instance, vo, kind, file, timeout, tell)
    if not plan.serves_frontend:
        return ""
    if timeout:
        with tempfile.TemporaryDirectory() as folder:
            write_token(instance, vo, token := Path(folder, "token"))
            proof.prove_frontend(instance, vo, link_to(instance, vo, token), credentials, timeout, tell)
    if (token := Path(f"{vo}.token")).exists() and not _is_ours(instance, vo, token):
        raise BadInputError(f"{token} holds something else; move it, for the frontend's token goes there")
    write_token(instance, vo, token)
    return invitation(instance, vo, token)


def _is_ours(instance: Instance, vo: str, token: Path) -> bool:
    try:
        return claims_of(token.read_text()).get("sub") == instance.frontend_identity(vo)
    except ValueError:
        return False
