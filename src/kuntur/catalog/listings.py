"""Reading sites' ads. Anything may be in them, and a bad one spoils no other."""

import contextlib
import json
import re
from typing import Any

from kuntur.catalog.model import Listing, Resource
from kuntur.condor.ads import whole
from kuntur.condor.expr_syntax import scan

ATTRIBUTES = (
    *("Name", "Machine", "CollectorHost", "LastHeardFrom", "Absent", "grid_resource"),
    *("OSG_Resource", "OSG_ResourceGroup", "OSG_BatchSystems", "OSG_ResourceCatalog"),
    *("KunturDoors", "KunturDraining"),
)
MOST_RESOURCES = 1000
_LARGEST_AD, _LONGEST_TEXT, _LARGEST_NUMBER = 2 * 1024**2, 500, 10_000_000
_USUAL_LIFETIME = 900  # of an ad that does not say when it is absent
_HARMLESS = {"strcat", "ifthenelse", "size"}  # all that HTCondor-CE's grid_resource calls
_AD = re.compile(r"^\{\n.*?^\}", re.MULTILINE | re.DOTALL)  # what is nested is indented
_NAME = re.compile(r'^  "Name": "([\w.@-]+)"', re.MULTILINE | re.IGNORECASE)


def listings(output: str, now: float) -> list[Listing]:
    """From condor_status -json. A site that has moved may have left an ad behind; its latest counts."""
    found = sorted((_listing(text, now) for text in _AD.findall(output)), key=lambda each: each.heard)
    return sorted({each.site: each for each in found}.values(), key=lambda each: each.site.lower())


def _listing(text: str, now: float) -> Listing:
    name = found[1] if (found := _NAME.search(text)) else "?"
    try:
        if len(text) > _LARGEST_AD:
            raise ValueError("it is larger than the limit of 2 MB")
        ad = _folded(json.loads(text, strict=False))
        if not isinstance(entries := ad.get("osg_resourcecatalog"), list):
            raise ValueError("its OSG_ResourceCatalog is not a list")
        if len(entries) > MOST_RESOURCES:
            raise ValueError(f"it has more than the limit of {MOST_RESOURCES:,} resources")
        if not (doors := _texts(ad.get("kunturdoors")) or _texts([_grid_resource(ad)])):
            raise ValueError("its grid_resource is not an address")
    except (ValueError, RecursionError) as error:
        return Listing(name, fault=str(error))
    heard, absent = whole(ad.get("lastheardfrom")), ad.get("absent")
    if patience := re.fullmatch(r"/Expr\(time\(\) > LastHeardFrom \+ (\d{1,9})\)/", str(absent)):
        absent = now > heard + int(patience[1])
    resources = (_resource(_folded(entry)) for entry in entries if isinstance(entry, dict))
    return Listing(
        name,
        resource=_text(ad.get("osg_resource")),
        group=_text(ad.get("osg_resourcegroup")),
        batch_systems=_text(ad.get("osg_batchsystems")),
        doors=doors,
        heard=heard,
        absent=absent is True or (absent is None and now > heard + _USUAL_LIFETIME),
        draining=ad.get("kunturdraining") is True,
        resources=tuple({each.name: each for each in resources if each.name}.values()),
    )


def _resource(entry: dict[str, Any]) -> Resource:
    transform = _folded(entry.get("transform"))
    return Resource(
        name=_text(entry.get("name")),
        queue=_text(transform.get("set_remote_queue")),
        cpus=_number(entry.get("cpus")),
        memory=_number(entry.get("memory"), 2**40),
        gpus=_number(entry.get("gpus")),
        walltime=60 * _number(entry.get("maxwalltime")),
        vos=_texts(entry.get("allowedvos")),
        total_cpus=_number(entry.get("kunturtotalcpus")),
        memory_per_cpu=_number(entry.get("kunturmemorypercpu")),
        whole_node=entry.get("wholenode") is True,
        closed=entry.get("kunturclosed") is True,
        os=_text(entry.get("os")),
        is_pilot=entry.get("ispilotentry") is True,
        max_pilots=_number(entry.get("maxpilots")),
        vo_tag=_text(entry.get("votag")),
    )


def _grid_resource(ad: dict[str, Any]) -> object:
    value = ad.get("grid_resource")
    if not (isinstance(value, str) and value.startswith("/Expr(")) or len(value) > _LONGEST_TEXT:
        return value
    with contextlib.suppress(ValueError):
        if scan(source := value[6:-2]).functions <= _HARMLESS and "[" not in source:
            from kuntur.condor.expr import evaluate  # the bindings are slow to import

            return evaluate(source, {key: _text(ad.get(key)) for key in ("name", "machine", "collectorhost")})
    return None


def _folded(ad: object) -> dict[str, Any]:
    return {name.lower(): value for name, value in ad.items()} if isinstance(ad, dict) else {}


def _text(value: object) -> str:
    """On one line. An expression is never evaluated, so it says nothing."""
    if not isinstance(value, str) or value.startswith("/Expr("):
        return ""
    text = value[:_LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def _texts(values: object) -> tuple[str, ...]:
    return tuple(filter(None, map(_text, values))) if isinstance(values, list) else ()


def _number(value: Any, most: int = _LARGEST_NUMBER) -> int:
    return min(max(whole(value), 0), most)
