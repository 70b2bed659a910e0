"""entry add."""

import codecs
import os
import re
import socket
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import click
import tomlkit
from pydantic import ValidationError

from kuntur.app import network
from kuntur.app.config import load_config
from kuntur.app.preflight import preflight
from kuntur.batch.backend import Place, backend_class
from kuntur.batch.sizing import proposals
from kuntur.cli.context import DEFAULT_FILE, Context
from kuntur.cli.output import json_option, say, show, show_json
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically
from kuntur.core.section import plain_key
from kuntur.factory.config import Entry, FactoryConfig

Tables = dict[str, Any]
_QUEUE_KEYS = ("partition", "queue")


@click.command("add")
@click.argument("kind", type=click.Choice(["slurm", "htcondor", "arc"], case_sensitive=False))
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--name", help="What the entries' names start with. Default: the remote host's first name.")
@click.option("--host", help="This host's name for the nodes, if the file needs one. Default: its full name.")
@click.option("--dry-run", is_flag=True, help="Print the entries, and change nothing.")
@json_option
@click.pass_obj
def add(
    context: Context,
    kind: str,
    pairs: tuple[str, ...],
    name: str | None,
    host: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Ask a cluster for its queues and nodes, and add entries that fit them to the configuration.

    Each KEY=VALUE goes into every entry, as in `kuntur entry add slurm ssh=me@login.example.org account=astro`.
    `partition` or `queue` picks one queue. --json, like --dry-run, changes nothing.
    """
    from kuntur.batch.discovery import DISCOVERERS  # its HTTP client is slow to import

    given, entry = given_keys(kind, pairs)
    backend = backend_class(kind)(entry.options, Place("", Path(), Account.current()))
    queues = DISCOVERERS[kind](backend)
    wanted = next((str(given.pop(key)).split(",") for key in _QUEUE_KEYS if key in given), [])
    if missing := set(wanted) - {queue.name for queue in queues}:
        names = ", ".join(queue.name for queue in queues)
        raise BadInputError(f'no queue "{min(missing)}" is open to you there, only: {names}')
    remote = re.match(
        r"(?>(?:.*@|https://)?)([A-Za-z][\w-]*)", given.get("ssh") or given.get("gatekeeper", "")
    )
    start = name or (remote[1] if remote else "")
    entries = {
        re.sub(r"[^A-Za-z0-9_-]+", "-", f"{start}-{queue.name}{end}").strip("-_"): {"kind": kind}
        | keys
        | given
        for queue in queues
        if queue.name in (wanted or [queue.name])
        for end, keys in proposals(queue, entry.cpus).items()
    }
    if not entries:
        raise KunturError(
            f"found no node{f' with {entry.cpus} cores' if entry.cpus else ''} in a queue that is open"
        )
    if as_json:
        show_json({"entries": entries})
    elif dry_run:
        show(tomlkit.dumps({"factory": {"entries": entries}}).strip())
    else:
        needs_host = not all(map(network.is_own, backend.hosts()[:20]))
        _append(
            context.config_file or DEFAULT_FILE, entries, host or (socket.getfqdn() if needs_host else None)
        )


def given_keys(kind: str, pairs: tuple[str, ...], base: Tables | None = None) -> tuple[Tables, Entry]:
    """The keys as they are to be written, and as an entry."""
    given: Tables = {}
    fields = Entry.model_fields | backend_class(kind).options_model.model_fields
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not equals or (key := plain_key(key.strip())) == "kind":
            raise BadInputError(f'"{key}" must be KEY=VALUE, with a key of an entry other than kind')
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        annotation = str(fields[key].annotation) if key in fields else ""
        if annotation.startswith("tuple"):
            value = value if isinstance(value, list) else [text]
        elif re.search(r"\bstr\b", annotation) and isinstance(value, int | float):
            value = text
        given[key] = value
    try:
        table = {"entries": {"new": {"kind": kind} | (base or {}) | given}}
        entry = FactoryConfig.model_validate(table, context={"folder": Path.cwd()}).entries["new"]
    except ValidationError as error:
        problems = (
            [*map(str, each["loc"][2:3]), each["msg"].removeprefix("Value error, ")]
            for each in error.errors()
        )
        raise BadInputError("\n".join(map(": ".join, problems))) from None
    return given | {
        key: str(path) for key in given if isinstance(path := getattr(entry, key, None), Path)
    }, entry


def _append(file: Path, entries: Tables, host: str | None) -> None:
    """All that is in the file stays as it is."""
    config = load_config(file) if file.exists() else None
    before = file.read_bytes() if config else b""
    tables = tomllib.loads(before.decode("utf-8-sig"))
    factory = spelled(tables, "factory")
    inner = spelled(tables.get(factory, {}), "entries")
    for name in sorted(entries.keys() & tables.get(factory, {}).get(inner, {}).keys()):
        say(f"{file} has an entry {name} already; it stays as it is. Use --name to add another.")
        del entries[name]
    if not entries:
        return
    new: Tables = {} if {"frontend", "factory"} & set(map(plain_key, tables)) else {"frontend": {}}
    new |= {"network": {"host": host}} if host and not (config and config.network) else {}
    addition = tomlkit.dumps(new | {factory: {inner: entries}})
    advice = "--host names this host" if "network" in new else "--dry-run prints the entries"
    warnings = rewrite(file, appended(before, addition), f"So nothing was added; {advice}.")
    show(addition.strip())
    for warning in warnings:
        say(f"warning: {warning}")
    if "network" in new:
        say(f"The nodes are to reach this host as {host}, so the instance will listen on the network.")
    say(f"Added {', '.join(entries)} to {file}. Next: kuntur entry test {next(iter(entries))}")


def appended(before: bytes, addition: str) -> bytes:
    gap = "" if before in (b"", codecs.BOM_UTF8) else "\n" if before.endswith(b"\n") else "\n\n"
    return before + (gap + addition).replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()


def rewrite(file: Path, after: bytes, or_else: str) -> list[str]:
    """The file changes only if the result is valid. Returns the warnings about it."""
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".new-") as trial:
        Path(trial.name).write_bytes(after)
        try:
            warnings = preflight(load_config(Path(trial.name)), file)
        except BadInputError as error:
            raise BadInputError(f"{str(error).replace(trial.name, str(file))}\n{or_else}") from None
    old = file.stat() if file.exists() else None
    write_atomically(
        file.resolve(), after, *((old.st_mode & 0o777, old.st_uid) if old else (0o644, os.getuid()))
    )
    return warnings


def spelled(table: Tables, key: str) -> str:
    return next((each for each in table if plain_key(each) == key), key)
