"""Putting the factory and the frontend together."""

import contextlib
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from kuntur.app import network
from kuntur.condor.ads import Ad
from kuntur.core.errors import BadInputError
from kuntur.frontend.matching.offered import offered_slot
from kuntur.importers.glideinwms.access import carry_access, carry_downtimes, is_allowed
from kuntur.importers.glideinwms.attributes import attrs_of
from kuntur.importers.glideinwms.documents import Node, read_documents
from kuntur.importers.glideinwms.entries import Imported, Vo, read_entries, validated
from kuntur.importers.glideinwms.frontend import Frontend
from kuntur.importers.glideinwms.layout import Block, toml
from kuntur.importers.glideinwms.report import Report, Table
from kuntur.importers.glideinwms.sharing import shared_once
from kuntur.importers.glideinwms.shipments import carry_files

_SUPPLIED = ("GLIDEIN_Site", "GLIDEIN_CPUS", "GLIDEIN_MaxMemMBs", "GLIDEIN_Max_Walltime")
_DEMAND = re.compile(r'TARGET\.(\w+) *(?:==|=\?=) *"([\w .-]*)"')


class Result(NamedTuple):
    toml: str
    notes: list[str]
    entries: dict[str, Table]  # each with all its settings


def import_glideinwms(paths: Sequence[Path]) -> Result:
    factory, frontend_node, downtime_files = read_documents(paths)
    report = Report()
    frontend = Frontend(frontend_node, report) if frontend_node else None
    entries, factory_blocks = _factory(factory, frontend, report) if factory else ({}, [])
    for file in downtime_files:
        carry_downtimes(file, entries, report)
    fit = {name: entry for name, entry in entries.items() if not entry.unfit}
    blocks = _network(factory, report) if factory and fit else []
    if frontend:
        ads = {name: _as_matched(name, entry, frontend) for name, entry in fit.items()}
        closed = [
            name
            for name in entries
            if not is_allowed(entries[name], frontend.name, frontend.security_classes())
        ]
        blocks += frontend.blocks(ads, closed)
    tables = {name: entry.table for name, entry in fit.items()}
    blocks += factory_blocks + shared_once(tables)
    blocks += [
        Block(("factory", "entries", name), entry.table, entry.unfit, off=True)
        for name, entry in entries.items()
        if entry.unfit
    ]
    return Result(toml(blocks), report.lines(), tables)


def _factory(
    factory: Node, frontend: Frontend | None, report: Report
) -> tuple[dict[str, Imported], list[Block]]:
    subject, vo = report.about(factory), Vo()
    if frontend:
        vo = frontend.wishes(
            all(each.get("name") == frontend.name for each in factory.all("security/frontends/frontend"))
        )
        if "factory_name" not in factory.values:
            _assume_factory_attrs(factory, frontend, report)
    entries = read_entries(factory, vo, report)
    served = carry_access(factory, entries, frontend.name if frontend else None, report)
    for entry in entries.values():
        entry.subject.note_the_rest(entry.node)
    table = carry_files(factory, subject)
    factory.one("security/frontends").dismiss()
    subject.note_the_rest(factory)
    needs_a_heading = table or all(entry.unfit for entry in entries.values())
    return entries, [Block(("factory",), table), *served] if needs_a_heading else served


def _assume_factory_attrs(factory: Node, frontend: Frontend, report: Report) -> None:
    """What every group demands of an entry and no fragment has must have been in the factory's main file."""
    stated = {name.lower() for name in attrs_of(factory, *factory.all("entries/entry"))}
    demands = [
        {(found[1], found[2]) for clause in rule.match if (found := _DEMAND.fullmatch(clause))}
        for rule in frontend.active
    ]
    for name, value in sorted(set.intersection(*demands)) if demands else ():
        if name.lower() not in stated and not name.lower().startswith("glidein"):
            assumed = Node("attr", factory.origin, {"name": name, "value": value})
            factory.merge(Node("glidein", factory.origin, {}, [Node("attrs", factory.origin, {}, [assumed])]))
            report.about(factory).note(
                f'every group asks for {name} "{value}", which belongs in the factory\'s main file; without that file, '
                "all entries are taken to have it. Change it for any that should not"
            )


def _as_matched(name: str, entry: Imported, frontend: Frontend) -> Ad:
    """The entry's attributes by folded names, with a note wherever a rule sees something new."""
    before = {key.lower(): value for key, value in entry.advertised.items()}
    now = {key.lower(): value for key, value in offered_slot(validated(entry.table).offer(name, 0)).items()}
    spelled = {key.lower(): key for key in (*entry.table.get("attrs", {}), *_SUPPLIED)}
    for key in sorted(frontend.reads & spelled.keys()):
        if str(before.get(key)) != str(now[key]):
            entry.subject.note(
                f"rules saw no plain {spelled[key]} here and now see one, so other jobs may match"
            )
    for rule in frontend.active:
        for key in rule.entry_keys:
            if key not in entry.advertised and key.lower() in before:
                entry.subject.note(f"match_expr missed {key} here, by its letter case, and now finds it")
        if clause := rule.scouted_for(now):
            entry.subject.note(f"lacks an attribute of {clause}, so Kuntur may send a pilot to find it out")
    return before | now


def _network(factory: Node, report: Report) -> list[Block]:
    """Pilots at other sites must reach this host, by a name or else by an address."""
    own = [
        each.address
        for row in psutil.net_if_addrs().values()
        for each in row
        if each.family == socket.AF_INET
    ]
    for host in (socket.gethostname(), *own):
        with contextlib.suppress(BadInputError, ValueError):
            if not network.is_loopback(network.NetworkConfig(host=host).addresses()[0]):
                report.about(factory).note(
                    f"network.host is this host, {host}; set it to the name that nodes reach"
                )
                return [Block(("network",), {"host": host})]
    report.about(factory).note(
        "[network] is commented out, for this host has no address that nodes could reach"
    )
    return [Block(("network",), {"host": socket.gethostname()}, off=True)]
