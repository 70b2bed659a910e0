"""catalog: taking a factory's entries from it, and watching them. Only `approve` changes an entry."""

import codecs
import sys
import tomllib
from typing import Any

import click
import tomlkit

from kuntur.app.catalog_entries import aim_of, aims, compare
from kuntur.app.config import Config
from kuntur.catalog.config import Approved
from kuntur.catalog.drift import KINDS, gatekeepers
from kuntur.catalog.model import Listing, Resource
from kuntur.catalog.proposal import changed_keys, new_keys, plain_name
from kuntur.cli.catalog_line import line_of
from kuntur.cli.context import DEFAULT_FILE, Context
from kuntur.cli.entry_add import Tables, appended, given_keys, rewrite, spelled
from kuntur.cli.output import agreed, json_option, say, show, show_json, show_table
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.section import plain_key
from kuntur.core.spelling import nearest
from kuntur.core.units import plural


@click.command()
@json_option
@click.pass_obj
def drift(context: Context, as_json: bool) -> None:
    """Compare the factory's entries at gateways with the catalog. Exits with 1 if any differs."""
    with line_of(context) as line:
        found, doubts = compare(context.config, line)
    for doubt in doubts:
        say(f"warning: {doubt}")
    if as_json:
        show_json([each._asdict() for each in found])
    elif found:
        show_table(["ENTRY", "SITE", "WHAT", "DIFFERENCE"], found)
        say("To take a site's change: kuntur catalog approve SITE/RESOURCE --name ENTRY")
    else:
        say(f"No drift, in {plural(len(aims(context.config)) - len(doubts), 'comparison')}.")
    raise SystemExit(bool(found))


@click.command()
@click.argument("target", metavar="SITE[/RESOURCE]")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--name", help="The entry's name. One that exists is brought in line with the resource.")
@click.option(
    "--door", type=click.Choice(list(KINDS), case_sensitive=False), help="Default: the site's first."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Only a terminal is asked.")
@click.option("--dry-run", is_flag=True, help="Print the changes, and make none.")
@json_option
@click.pass_obj
def approve(
    context: Context,
    target: str,
    pairs: tuple[str, ...],
    name: str | None,
    door: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Write an entry for a resource, or for each of a site's, into the configuration.

    Each KEY=VALUE goes into every entry. Approving again takes the site's changes. --json changes nothing.
    """
    site_name, _, wanted = target.partition("/")
    with line_of(context) as line:
        site = _pick("site", site_name, {each.site: each for each in line.read()})
    if site.fault or not site.resources:
        raise KunturError(f"{site.site} offers nothing: {site.fault or 'it lists no resource'}")
    chosen = [_pick("resource", wanted, {r.name: r for r in site.resources})] if wanted else site.resources
    if name and len(chosen) > 1:
        raise BadInputError(f"--name is for one resource, such as {site.site}/{chosen[0].name}")
    entries, records = {}, {}
    for resource in chosen:
        try:
            for entry in [name] if name else _names(context.config, site, resource):
                if entry in entries:
                    raise BadInputError(f"another resource would be named {entry} too; use --name")
                entries[entry] = _keys(context.config, entry, site, resource, door, pairs)
                records[entry] = _record(site, resource)
        except BadInputError as error:
            raise BadInputError(f"{site.site}/{resource.name}: {error}") from None
    tables = {"factory": {"entries": entries}, "catalog": {"approved": records}}
    if as_json:
        return show_json({"entries": entries, "approved": records})
    show(tomlkit.dumps(tables).strip())
    if site.absent:
        say(f"warning: {site.site} has stopped reporting")
    if not dry_run:
        if not yes and sys.stdin.isatty() and not agreed("Approve this?"):
            raise KunturError("nothing was approved")
        file = context.config_file or DEFAULT_FILE
        for warning in rewrite(file, _merged(file.read_bytes(), tables), "So nothing was approved."):
            say(f"warning: {warning}")
        say(f"Wrote {', '.join(entries)} to {file}. It takes effect at the next `kuntur up`.")
    return None


def _pick(what: str, name: str, known: dict[str, Any]) -> Any:
    if name not in known:
        hint = f'did you mean "{guess}"?' if (guess := nearest(name, known)) else "see `kuntur catalog`"
        raise BadInputError(f'the catalog has no {what} "{name}"; {hint}')
    return known[name]


def _names(config: Config, site: Listing, resource: Resource) -> list[str]:
    """A site chooses its resources' names, so it must not reach an entry that is another's by that."""
    approved = config.catalog.approved.items() if config.catalog else ()
    if names := [n for n, each in approved if (each.site, each.resource) == (site.site, resource.name)]:
        return names
    name = plain_name(f"{site.site.replace('.', '-')}-{resource.name}")
    if config.factory and name in config.factory.entries:
        raise BadInputError(f"there is an entry {name} already; choose that or another with --name")
    return [name]


def _keys(
    config: Config, name: str, site: Listing, resource: Resource, door: str | None, pairs: tuple[str, ...]
) -> Tables:
    doors, entry = gatekeepers(site), config.factory.entries.get(name) if config.factory else None
    kind = entry.kind if entry else KINDS[door] if door else next(iter(doors), "htcondor-ce")
    if kind not in doors or (door and KINDS[door] != kind):
        raise BadInputError(f"an entry of kind {kind} does not fit its doors: {'; '.join(site.doors)}")
    given, asked = given_keys(kind, pairs, {"gatekeeper": doors[kind]})
    if entry and (aim := aim_of(config, name, entry)):
        return changed_keys(aim, site, resource) | given
    keys = new_keys(site, resource, kind, asked.cpus, given.get("gpus") != 0)
    keys |= {key: keys.get(key, {}) | each if isinstance(each, dict) else each for key, each in given.items()}
    if "cpus" not in keys:
        raise BadInputError("the site does not say how large its nodes are; add cpus=N and memory=SIZE")
    given_keys(kind, (), keys)  # the site's words may not make an entry
    return keys


def _record(site: Listing, resource: Resource) -> Tables:
    facts = {key: getattr(resource, key) for key in ("cpus", "memory", "gpus", "walltime", "vos")}
    record = Approved(site=site.site, resource=resource.name, **facts)
    return record.model_dump(mode="json", exclude_defaults=True)


def _merged(before: bytes, tables: Tables) -> bytes:
    """Tables that the file has are edited where they are, and the others are appended."""
    document: Any = tomlkit.parse(before.decode("utf-8-sig").replace("\r\n", "\n"))
    plain = tomllib.loads(before.decode("utf-8-sig"))
    # With [catalog] in it, a file has no frontend by default.
    new: Tables = {} if {"frontend", "factory"} & set(map(plain_key, plain)) else {"frontend": {}}
    for section, groups in tables.items():
        ((group, members),) = groups.items()
        outer = spelled(plain, section)
        inner = spelled(plain.get(outer, {}), group)
        for name, keys in members.items():
            if (old := plain.get(outer, {}).get(inner, {}).get(name)) is None:
                new.setdefault(outer, {}).setdefault(inner, {})[name] = keys
                continue
            for key in (key for key in old if section == "catalog" and plain_key(key) not in keys):
                del document[outer][inner][name][key]
            for key, value in keys.items():
                document[outer][inner][name][spelled(old, key)] = value
    text = document.as_string().replace("\n", "\r\n" if b"\r\n" in before else "\n")
    edited = codecs.BOM_UTF8 * before.startswith(codecs.BOM_UTF8) + text.encode()
    return appended(edited, tomlkit.dumps(new)) if new else edited
