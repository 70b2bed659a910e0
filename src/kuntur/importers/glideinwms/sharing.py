"""Entries, with what they share said once: in the defaults, or a template for a kind, a site or a family."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

from kuntur.batch.backend import backend_class
from kuntur.factory.config import Entry
from kuntur.importers.draft import free_name
from kuntur.importers.glideinwms.layout import Block
from kuntur.importers.glideinwms.report import Table

Flat = dict[tuple[str, ...], Any]

_ADDRESS = (("gatekeeper",), ("queue",), ("ssh",), ("endpoint",))
_SITE = ("attrs", "GLIDEIN_Site")


def shared_once(entries: Mapping[str, Table]) -> list[Block]:
    own = {name: _flat(table) for name, table in entries.items()}
    usual = {name: _usual(table["kind"]) for name, table in entries.items()}
    defaults = _worth_sharing(list(own.values()), list(usual.values()))
    inherited = {name: usual[name] | defaults for name in own}
    templates: dict[str, Flat] = {}
    uses: dict[str, list[str]] = defaultdict(list)

    def layer(likeness: Callable[[Flat], str], title: Callable[[str, list[str]], str]) -> None:
        alike = defaultdict(list)
        for name, flat in own.items():
            alike[likeness(flat)].append(name)
        for key, names in sorted(alike.items()):
            shared = _worth_sharing([own[name] for name in names], [inherited[name] for name in names])
            if key and len(shared) > 1:
                templates[template := free_name(title(key, names), templates)] = shared
                for name in names:
                    inherited[name] |= shared
                    uses[name].append(template)

    layer(lambda flat: flat["kind",], lambda kind, _: kind)
    layer(lambda flat: str(flat.get(_SITE, "")), lambda site, _: site)
    layer(
        lambda flat: repr({k: v for k, v in flat.items() if k not in _ADDRESS}),
        lambda _, names: _family(names),
    )
    blocks = [Block(("factory", "defaults"), _nested(defaults))] if defaults else []
    blocks += [Block(("factory", "templates", name), _nested(flat)) for name, flat in templates.items()]
    for name, flat in own.items():
        rest = {key: value for key, value in flat.items() if repr(inherited[name].get(key)) != repr(value)}
        use = {"use": uses[name] if uses[name][1:] else uses[name][0]} if uses[name] else {}
        blocks.append(Block(("factory", "entries", name), use | _nested(rest)))
    return blocks


def _usual(kind: str) -> Flat:
    """Kuntur's own limits, which need no line."""
    most = backend_class(kind).usual_size(1)[1]
    return {("max_pilots",): most, ("max_queued",): Entry.model_fields["max_queued"].default}


def _worth_sharing(members: list[Flat], inherited: list[Flat]) -> Flat:
    """Only keys that all members have, since an entry can override a key but not unset it."""
    shared = {}
    for key in members[0] if len(members) > 1 else ():
        if all(key in member for member in members):
            values = [repr(member[key]) for member in members]  # to Python, 1 and True are equal
            [(usual, count)] = Counter(values).most_common(1)
            had = sum(repr(below.get(key)) == value for below, value in zip(inherited, values, strict=True))
            if count > had + 1 and count * 2 > len(members):
                shared[key] = members[values.index(usual)][key]
    return shared


def _family(names: list[str]) -> str:
    """What the names have in common at their start and their end."""
    start = _common_start(names)
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    stem = start.rstrip("0123456789_.-") + (end if end[:1] in "_-" else "")
    return stem if len(stem) > 3 else f"like-{names[0]}"


def _common_start(names: list[str]) -> str:
    return "".join(
        column[0] for column in takewhile(lambda each: len(set(each)) == 1, zip(*names, strict=False))
    )


def _flat(table: Table) -> Flat:
    flat: Flat = {}
    for key, value in table.items():
        flat |= (
            {(key, inner): value[inner] for inner in sorted(value)}
            if isinstance(value, dict)
            else {(key,): value}
        )
    return flat


def _nested(flat: Flat) -> Table:
    table: Table = {}
    for (key, *inner), value in flat.items():
        if inner:
            table.setdefault(key, {})[inner[0]] = value
        else:
            table[key] = value
    return table
