"""The factory's entries."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import TypeAdapter

from kuntur.batch.kinds import by_kind
from kuntur.condor.ads import Ad
from kuntur.core.errors import BadInputError
from kuntur.core.units import parse_size
from kuntur.factory.config import Entry
from kuntur.importers.draft import free_name
from kuntur.importers.glideinwms import attributes
from kuntur.importers.glideinwms.attributes import Attrs, attrs_of, is_advertised, take, value_of
from kuntur.importers.glideinwms.documents import Node, whole_number
from kuntur.importers.glideinwms.layout import exact_duration, exact_size, expression, in_force
from kuntur.importers.glideinwms.report import Report, Subject, Table
from kuntur.importers.glideinwms.shipments import carry_files
from kuntur.importers.glideinwms.sites import VITAL, Shape, Submit, carry_site, is_supported

_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, by_kind(Entry, "")])
_WORK_DIRS = {"condor": "$_CONDOR_SCRATCH_DIR", "osg": "$OSG_WN_TMP", "tmpdir": "", "auto": ""}
_USUAL_MEMORY = 2048
_SHORTEST_LIFE = 600  # for which a pilot of glideinWMS takes jobs
# A factory that is imported alone cannot know which of these its frontends ask for.
_USUALLY_READ = {
    "glidein_gridtype",
    "glidein_trustdomain",
    "glidein_require_voms",
    "glidein_supportedauthenticationmethod",
}


@dataclass
class Vo:
    """What the frontend that is imported with the factory says about entries."""

    reads: Collection[str] = frozenset(_USUALLY_READ)  # folded names
    credentials: list[Node] = field(default_factory=list)
    longest_job: int = 0
    queue_timeout: int = 0


@dataclass
class Imported:
    node: Node
    subject: Subject
    table: Table
    advertised: Ad  # as a frontend of glideinWMS sees it
    unfit: str  # why Kuntur refuses it


def read_entries(factory: Node, vo: Vo, report: Report) -> dict[str, Imported]:
    entries: dict[str, Imported] = {}
    for node in sorted(_entry_nodes(factory, report), key=lambda node: node.need("name")):
        subject = report.about(node, "entry", node.need("name"))
        try:
            if not node.flag("enabled", True):
                subject.note("left out, being disabled")
            elif not is_supported(gridtype := node.get("gridtype", "condor")):
                subject.note(f'left out, for Kuntur has no kind of entry for gridtype "{gridtype}"')
            else:
                if (name := free_name(subject.name, entries)) != subject.name:
                    subject.note(f"renamed to {name}")
                entries[name] = _entry(factory, node, vo, subject)
                continue
        except BadInputError as error:
            subject.note(f"left out: {error}")
        node.dismiss()
    return entries


def _entry_nodes(factory: Node, report: Report) -> Iterator[Node]:
    yield from factory.all("entries/entry")
    for group in factory.all("entry_sets/entry_set"):
        report.about(group, "entry set", group.get("alias")).note(
            "each member is now an entry with the set's limits"
        )
        for member in group.all("entries/entry"):
            values = {key: value for key, value in group.values.items() if key != "alias"} | member.values
            values |= {} if group.flag("enabled", True) else {"enabled": "False"}
            yield Node(
                "entry", member.origin, values, [each for each in group.children if each.tag != "entries"]
            )
        group.read.update(group.values)
        group.one("entries").dismiss()


def _entry(factory: Node, node: Node, vo: Vo, subject: Subject) -> Imported:
    attrs = attributes.with_expanded_values(attrs_of(factory, node), factory)
    submit = Submit(node.one("config/submit/submit_attrs"))
    automatic = _automatic(factory, node)
    advertised: Ad = {name: value_of(attr) for name, attr in attrs.items() if is_advertised(attr)} | automatic
    shape, size = _size(attrs, submit, vo, subject)
    domain, method = automatic["GLIDEIN_TrustDomain"], automatic["GLIDEIN_SupportedAuthenticationMethod"]
    logins = [
        each
        for each in vo.credentials
        if each.get("trust_domain") == domain and each.get("type").partition("+")[0] in method
    ]
    table = carry_site(node, submit, shape, logins[0] if logins else node.one("none"), subject) | size
    table |= _on_the_node(node, subject) | carry_files(node, subject)
    patient = submit.get("+GlideinSkipIdleRemoval").lower() == "true"
    stale = node.one("config/stale_age").number("idle", 0)
    if timeouts := [seconds for seconds in (stale, 0 if patient else vo.queue_timeout) if seconds > 0]:
        table["queue_timeout"] = exact_duration(min(timeouts))
    if "project_id" in method:
        subject.note("frontends no longer name a project to charge; set the entry's `project` or `account`")
    if start := attributes.take_start(attrs, subject):
        table["start"] = expression(start)
    table |= attributes.carry_attrs(attrs, subject, vo.reads)
    if wanted := {name: value for name, value in automatic.items() if name.lower() in vo.reads}:
        table["attrs"] = table.get("attrs", {}) | wanted
    if unfit := subject.trim(table, validated, VITAL):
        subject.note(f"commented out: {unfit}")
    return Imported(node, subject, table, advertised, unfit)


def validated(table: Table) -> Entry:
    return _ENTRY.validate_python(in_force(table), context={"folder": "."})


def _automatic(factory: Node, node: Node) -> dict[str, str]:
    """The attributes that glideinWMS makes of the entry's own settings."""
    found = {
        "GLIDEIN_GridType": node.get("gridtype", "condor"),
        "GLIDEIN_Gatekeeper": node.get("gatekeeper"),
        "GLIDEIN_TrustDomain": node.get("trust_domain", "grid"),
        "GLIDEIN_SupportedAuthenticationMethod": node.get("auth_method", "grid_proxy"),
        "GLIDEIN_REQUIRE_VOMS": node.one("config/restrictions").get("require_voms_proxy", "False"),
        "FactoryName": factory.get("factory_name"),
        "GlideinName": factory.get("glidein_name"),
    }
    return {name: value for name, value in found.items() if value or name.startswith("GLIDEIN_")}


def _size(attrs: Attrs, submit: Submit, vo: Vo, subject: Subject) -> tuple[Shape, Table]:
    def figure(name: str) -> int:
        return max(whole_number(take(attrs, name)) or 0, 0)

    said = attributes.text_of(attrs, "GLIDEIN_CPUS").lower() or "1"
    cpus, estimate, memory = (
        figure("GLIDEIN_CPUS"),
        figure("GLIDEIN_ESTIMATED_CPUS"),
        figure("GLIDEIN_MaxMemMBs"),
    )
    take(attrs, "GLIDEIN_MaxMemMBs_Estimate")
    gpus = _gpus(take(attrs, "GLIDEIN_Resource_Slots"), subject)
    detect = [
        what
        for what, yes in (("cpus", not cpus and said != "1"), ("memory", not memory), ("gpus", gpus is None))
        if yes
    ]
    cpus = cpus or (estimate if "cpus" in detect else 0) or 1
    for_each_core = cpus if submit.get("arc_rte") or submit.get("arc_resources") else 1
    memory = memory or submit.number("+maxMemory") or submit.number("request_memory") * for_each_core
    if not memory:
        subject.note("no memory is stated, so the planner counts on 2GB a core; set `memory`")
    longest_job, retire = figure("GLIDEIN_Job_Max_Time") or vo.longest_job, figure("GLIDEIN_Retire_Time")
    walltime = figure("GLIDEIN_Max_Walltime") or (retire or 21600) + (longest_job or 129600)
    shape = Shape(cpus, memory or cpus * _USUAL_MEMORY, 1 if gpus is None else gpus, walltime)
    table: Table = {"cpus": cpus, "memory": exact_size(shape.memory), "gpus": shape.gpus}
    if not submit.get("request_disk").isdecimal():  # a bare number is KB, and seldom meant
        with contextlib.suppress(ValueError):
            table["disk"] = exact_size(parse_size(submit.get("request_disk")))
    table["walltime"] = exact_duration(walltime)
    if longest_job + _SHORTEST_LIFE > walltime and longest_job:
        subject.note(
            "GLIDEIN_Job_Max_Time leaves no time to take jobs, so pilots take them for 3/4 of their life"
        )
        longest_job = walltime // 4
    if longest_job:
        table["retire_before"] = exact_duration(longest_job)
    table |= {"detect": detect, "detect_from": "node" if said in ("node", "0") else ""}
    usual: Table = {"cpus": 1, "memory": exact_size(cpus * _USUAL_MEMORY), "walltime": "24h"}
    return shape, {key: value for key, value in table.items() if value and value != usual.get(key)}


def _gpus(resources: str, subject: Subject) -> int | None:
    """None if the pilot is to count them."""
    gpus: int | None = 0
    for resource in filter(str.strip, resources.split(";")):
        name, count, *_ = [*map(str.strip, resource.split(",")), ""]
        if name.lower() == "gpus":
            gpus = whole_number(count)
        if name.lower() != "gpus" or re.search(r"extra|static|partitionable", resource):
            subject.note(f'of GLIDEIN_Resource_Slots, "{resource}" gets no resource or slot of its own')
    return gpus


def _on_the_node(node: Node, subject: Subject) -> Table:
    folder, proxy = node.get("work_dir", ".").strip(), node.get("proxy_url").strip()
    if proxy == "OSG":
        subject.note(
            'proxy_url="OSG" is left out, so pilots download directly; set `proxy` to the site\'s Squid'
        )
    if node.one("config/submit").get("slots_layout") == "fixed":
        subject.note('slots_layout="fixed" is left out: every pilot has one partitionable slot')
    table = {
        "work_dir": _WORK_DIRS.get(folder.lower(), folder),
        "proxy": "" if proxy in ("", "OSG", "None") else proxy if "://" in proxy else f"http://{proxy}",
    }
    return {key: value for key, value in table.items() if value}
