"""A pilot's manifest: what the factory, the entry, the VO and the group each ask of it, in one."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from kuntur.condor.container_terms import container_terms
from kuntur.condor.expr import checked, literal
from kuntur.condor.old_syntax import to_old
from kuntur.condor.pilot_keys import Index, Shipments, Wishes
from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Request
from kuntur.core.payload import Payload
from kuntur.core.section import Line, Name
from kuntur.factory.config import Entry
from kuntur.factory.pilot_config import FactoryPilotConfig
from kuntur.factory.shelf import Shelf, pilot_zipapp
from kuntur.pilot.manifest import File, Manifest, Script

_LARGEST_INDEX = 1024**2
_LONGEST_ALARM = 10**9
_IN_EVERY_JOB = ("GLIDEIN_Entry_Name", "GLIDEIN_Site", "GLIDECLIENT_Name", "GLIDECLIENT_Group")
_NAMES = TypeAdapter(tuple[Name, Name, Line])
_SETUP = 5  # the place, among scripts, of the pilot's own checks of CVMFS and containers

Value = TypeVar("Value")
Owners = Mapping[str, tuple[Shipments, Callable[[Path], str]]]  # each with the way to a file's hash


def manifest_for(
    factory: FactoryPilotConfig, entry: Entry, offer: Offer, request: Request, shelf: Shelf, condor: Path
) -> Manifest:
    """Puts on the shelf, or keeps there, each file that it names. Raises KunturError."""
    try:
        _NAMES.validate_python((request.vo, request.group, request.collector))
        index = _index_of(request.payload, shelf)
    except ValidationError as error:
        first = error.errors()[0]
        raise KunturError(
            f"the request is not valid: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    vo, group = index.vo, index.group
    wishes: tuple[Wishes, ...] = (vo, group, entry)  # the last wins
    owners: Owners = {
        "main": (factory, shelf.put_file),
        "entry": (entry, shelf.put_file),
        "client": (vo, lambda path: _sent(path, request.payload)),
        "client_group": (group, lambda path: _sent(path, request.payload)),
    }
    identity = {"KunturVO": request.vo, "KunturRevision": offer.revision, "GLIDECLIENT_Group": request.group}
    # Each as text for glidein_config, and as ClassAd source.
    attrs: dict[str, tuple[str, str]] = {}
    for values, expressions in (
        ({"GLIDECLIENT_Name": f"{request.vo}.{request.group}", **vo.attrs}, vo.expressions),
        (group.attrs, group.expressions),
        (offer.attrs, entry.expressions),
        (identity, {}),
    ):
        layer = {name: (str(value), _source(name, literal(value))) for name, value in values.items()}
        attrs = _over(attrs, layer | {name: (_source(name, text),) * 2 for name, text in expressions.items()})
    texts = {name: text for name, (text, _) in attrs.items()}
    environment = {name: str(value) for each in wishes for name, value in each.environment.items()}
    parameters = {name: str(value) for each in wishes for name, value in each.parameters.items()}
    starts = [request.start, *(each.start for each in wishes if each.start != "true")]
    return Manifest(
        pilot=shelf.put(pilot_zipapp()),
        condor=shelf.put_file(condor),
        scripts=[script for _, script in sorted(_scripts(owners), key=lambda ranked: ranked[0])],
        files=list(_files(owners)),
        parameters=_usual_parameters(entry, request) | environment | parameters | texts,
        environment={name: texts[name] for name in _IN_EVERY_JOB if name in texts} | environment,
        cvmfs={name: False for each in wishes for name in each.cvmfs_optional}
        | {name: True for each in wishes for name in each.cvmfs},
        cvmfs_timeout=max(
            (each.cvmfs_timeout for each in wishes if each.cvmfs or each.cvmfs_optional), default=0
        ),
        containers=container_terms(entry, vo, group),
        collector=request.collector,
        cpus=offer.size.cpus,
        memory=offer.size.memory,
        disk=offer.size.disk,
        gpus=offer.size.gpus,
        detect=list(entry.detect),
        whole_node=entry.detect_from == "node",
        attrs={name: source for name, (_, source) in attrs.items()},
        start=" && ".join(f"({_source('START', start)})" for start in starts),
        vo_settings={name: str(value) for name, value in _over(vo.settings, group.settings).items()},
        settings={name: str(value) for name, value in entry.settings.items()},
        update_interval=min(max(request.idle_timeout // 3, 2), 300),
        idle_timeout=request.idle_timeout,
        joins_within=min(entry.preparation(request.payload, factory), _LONGEST_ALARM),
        accepts_for=offer.accepts_for,
        runs_for=offer.runs_for,
    )


def _usual_parameters(entry: Entry, request: Request) -> dict[str, str]:
    return {
        "GLIDEIN_Name": "kuntur",
        "GLIDEIN_Factory": "kuntur",
        "GLIDEIN_Collector": request.collector,
        "GLIDEIN_Max_Idle": str(request.idle_timeout),
        "PROXY_URL": entry.proxy or "None",
        "DEBUG_MODE": "0",
        "SLOTS_LAYOUT": "partitionable",
    }


def _over(base: Mapping[str, Value], top: Mapping[str, Value]) -> dict[str, Value]:
    """HTCondor's names have no letter case."""
    covered = set(map(str.lower, top))
    return {name: value for name, value in base.items() if name.lower() not in covered} | dict(top)


@lru_cache(maxsize=4096)
def _source(name: str, expression: str) -> str:
    try:
        source = to_old(checked(expression))
    except ValueError as error:
        raise KunturError(f"the request's {name} is not valid: {error}") from None
    if re.search(r"[\x00-\x08\n-\x1f]", source):
        raise KunturError(f"the request's {name} is not valid: a string in it has a control character")
    return source


def _index_of(payload: Payload, shelf: Shelf) -> Index:
    """The VO may be a stranger to the factory, so all is checked again."""
    for digest in payload.files:
        if not re.fullmatch("[0-9a-f]{64}", digest) or not shelf.keep(digest):
            raise KunturError(f"the VO's file {digest[:64]!r} has not reached the factory")
    index = _read_index(shelf.folder / payload.files[0]) if payload.files else Index()
    if index.seconds() != payload.seconds:
        raise KunturError(
            f"the VO's scripts may take {index.seconds()} s, not {payload.seconds} s as it says"
        )
    return index


@lru_cache(maxsize=256)
def _read_index(file: Path) -> Index:
    if file.stat().st_size > _LARGEST_INDEX:
        raise KunturError("the VO's attributes and settings take more than 1MB")
    return Index.model_validate_json(file.read_bytes())


def _sent(path: Path, payload: Payload) -> str:
    if len(path.parts) != 3 or path.parts[1] not in payload.files:
        raise KunturError(f"the VO names {path}, which is not among the files that it sent")
    return path.parts[1]


def _scripts(owners: Owners) -> Iterator[tuple[int, Script]]:
    """Each with its place in glideinWMS's order."""
    for owner, (keys, digest) in owners.items():
        for script in keys.scripts:
            late = script.container or (
                owner.startswith("client") if script.after_entry is None else script.after_entry
            )
            early_place, late_place = {
                "main": (0, 10),
                "client": (3, 9) if script.after_group else (1, 7),
                "client_group": (2, 8),
                "entry": (4, 6),
            }[owner]
            place = late_place if late else early_place
            yield (
                place,
                Script(
                    owner=owner,
                    name=script.file.name,
                    digest=digest(script.file),
                    timeout=script.timeout or keys.script_timeout,
                    late=place > _SETUP,
                    period=script.period or 0,
                    prefix=script.prefix,
                    container=script.container,
                    cleanup=script.cleanup,
                ),
            )


def _files(owners: Owners) -> Iterator[File]:
    for owner, (keys, digest) in owners.items():
        for file in keys.files:
            use, path = "condor_config" if file.condor_config else "data", file.file
            yield File(
                owner=owner,
                name=path.name,
                digest=digest(path),
                use=use,
                unpack=file.unpack or "",
                key=file.key or "",
            )
        for path in keys.wrappers:
            yield File(owner=owner, name=path.name, digest=digest(path), use="wrapper", unpack="", key="")
