"""completion: the shells' scripts, and the names that they offer."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from kuntur.cli.context import Context
from kuntur.core.errors import KunturError

_MOST_PILOTS = 200
Names = Callable[[Context, str], Iterable[str]]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for tab completion. In ~/.bashrc: eval "$(kuntur completion bash)"."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(ctx.find_root().command, {}, "kuntur", "_KUNTUR_COMPLETE").source())


def _entries(context: Context, _: str) -> Iterable[str]:
    return context.config.factory.entries if context.config.factory else ()


def _frontends(context: Context, _: str) -> Iterable[str]:
    return context.config.factory.frontends if context.config.factory else ()


def _daemons(context: Context, _: str) -> Iterable[str]:
    return context.config.daemons


def _probes(context: Context, _: str) -> Iterable[str]:
    from kuntur.app.probes_plan import probes_of

    return probes_of(context.config)


def _pilots(context: Context, start: str) -> Iterable[str]:
    """The newest. A `Ledger` would read every live one first."""
    ledger = context.last_instance().factory_premises.ledger
    if not ledger.exists():
        return ()
    query = "SELECT id FROM pilots WHERE id >= ? AND id < ? ORDER BY submitted DESC LIMIT ?"
    with contextlib.closing(sqlite3.connect(ledger, timeout=1)) as db:
        return [name for (name,) in db.execute(query, (start, f"{start}~", _MOST_PILOTS))]


def _logs(context: Context, start: str) -> Iterable[str]:
    from kuntur.app.logs import log_files

    return [*log_files(context.last_instance()), *(_pilots(context, start) if start else ())]


# By a command's words, for its first argument or else for the option that is named.
_NAMES: dict[str, Names] = {
    "entry test": _entries,
    "entry revoke": _entries,
    "doctor": _entries,
    "vo add --entry": _entries,
    "vo invite": _frontends,
    "pilot show": _pilots,
    "logs": _logs,
    "probe run": _probes,
    "probe history": _probes,
    "daemon": _daemons,
}


def teach(command: click.Command, words: str) -> None:
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        teach(inner, f"{words} {name}")
    for param in command.params:
        if isinstance(param, click.Argument):
            names = _NAMES.get(words) or _NAMES.get(words.split()[0])
        else:
            names = _NAMES.get(f"{words} {param.opts[-1]}")
        if names:
            param.shell_complete = partial(_offer, names)  # type: ignore[method-assign]


def _offer(names: Names, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    """A bad file or a missing instance is no reason to write over the user's line."""
    options = ctx.find_root().params
    file = options["config"] and options["config"].expanduser()
    try:
        found = names(Context(file, options["folder"]), incomplete)
    except (KunturError, OSError, sqlite3.Error):
        return []
    return [CompletionItem(name) for name in found if name.startswith(incomplete)]
