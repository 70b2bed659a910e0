"""What xRSL's attributes mean. Unknown ones are ignored, as in ARC."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from kuntur.gateway.description import (
    Description,
    Input,
    Output,
    RefusalError,
    Remote,
    Resources,
    Runtime,
    session_path,
)
from kuntur.gateway.languages.assembly import checked
from kuntur.gateway.languages.rsl import Item, Relation, Request, requests_in
from kuntur.gateway.languages.values import (
    MOST_MEGABYTES,
    MOST_OPTIONS,
    MOST_SLOTS,
    flag,
    gpus_in,
    limited,
    moment,
    number,
    one_line,
    period,
    remote,
    shown,
)

_SIZE_AND_CHECKSUM = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,10}))?")


def jobs_in(text: str, user_side: bool) -> list[tuple[str, Callable[[], Description]]]:
    return [(request.source, partial(_description, request, user_side)) for request in requests_in(text)]


class _Attributes:
    def __init__(self, relations: list[Relation]) -> None:
        self.by_name: dict[str, list[Relation]] = {}
        for relation in relations:
            if relation[:2] != ("queue", "!="):  # for a broker
                self.by_name.setdefault(relation.name, []).append(relation)

    def one(self, name: str) -> str | None:
        if name not in self.by_name:
            return None
        values = {tuple(_texts(name, relation.items)) for relation in self.by_name[name]}
        if len(values) > 1:
            raise RefusalError(f"{name} is given twice")
        if len(value := values.pop()) != 1:
            raise RefusalError(f"{name} takes one value, not {len(value)}; quote one that holds spaces")
        return value[0]

    def number(self, name: str, least: int, most: int) -> int | None:
        return number(name, self.one(name), least, most)

    def flag(self, name: str) -> bool:
        return flag(name, self.one(name))

    def items(self, name: str) -> list[Item]:
        items = [item for relation in self.by_name.get(name, ()) for item in relation.items]
        limited(f"values of {name}", items)
        return items

    def rows(self, name: str, example: str) -> Iterator[list[str]]:
        for item in self.items(name):
            if isinstance(item, str) or len(item) < 2:
                raise RefusalError(f"{name} takes pairs in brackets, such as {example}")
            yield _texts(name, item)


def _texts(name: str, items: list[Item]) -> list[str]:
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items):
        raise RefusalError(f"{name} has brackets where a value should be")
    return texts


def _description(request: Request, user_side: bool) -> Description:
    if request.fault:
        raise RefusalError(request.fault)
    job = _Attributes(request.relations)
    if len(job.by_name.get("arguments", ())) > 1:
        raise RefusalError("arguments is given twice")
    if job.one("action") not in (None, "request"):
        raise RefusalError('a description can only have the action "request"')
    unit = "m" if user_side else "s"
    executable, stdin = job.one("executable") or "", job.one("stdin")
    stdout, stderr = job.one("stdout"), job.one("stderr")
    if job.flag("join"):
        if not stdout or stderr not in (None, "", stdout):
            raise RefusalError("join needs stdout, and no other stderr")
        stderr = stdout
    shared = _option(job, "ftpthreads", "threads")
    return checked(
        Description(
            executable=executable,
            arguments=tuple(_texts("arguments", job.items("arguments"))),
            environment=dict(map(_variable, job.rows("environment", '("NAME" "value")'))),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            name=job.one("jobname") or "",
            resources=_resources(job, unit),
            inputs=_inputs(job, shared, [executable, stdin or ""] if user_side else None),
            outputs=tuple(
                Output(name, tuple(_remotes(name, url, options, shared)[:1]))
                for name, url, *options in job.rows("outputfiles", '("name" "")')
            ),
            runtimes=tuple(map(_runtime, job.by_name.get("runtimeenvironment", ()))),
            delegation=job.one("delegationid"),
            log_folder=job.one("gmlog"),
            lifetime=period("lifetime", job.one("lifetime"), unit),
            reruns=job.number("rerun", 0, MOST_SLOTS),
            start_after=moment("starttime", job.one("starttime")),
            dry_run=job.flag("dryrun"),
        )
    )


def _option(job: _Attributes, attribute: str, option: str) -> dict[str, str]:
    return {option: one_line(attribute, value)} if (value := job.one(attribute)) else {}


def _variable(row: list[str]) -> tuple[str, str]:
    if len(row) > 2:
        raise RefusalError(f"the variable {shown(row[0])} takes one value; quote one that holds spaces")
    return row[0], row[1]


def _runtime(relation: Relation) -> Runtime:
    name, *options = _texts("runtimeenvironment", relation.items) or [""]
    return Runtime(name, tuple(options), relation.operator)


def _resources(job: _Attributes, unit: str) -> Resources:
    cpus = job.number("count", 1, MOST_SLOTS)
    per_node = job.number("countpernode", 1, MOST_SLOTS)
    if per_node and not cpus:
        raise RefusalError("countpernode needs count")
    gridtime = period("gridtime", job.one("gridtime"), "m")
    return Resources(
        queue=job.one("queue"),
        cpus=cpus,
        cpus_per_node=per_node,
        whole_node=job.flag("exclusiveexecution"),
        gpus=gpus_in(job.one("coprocessor")),
        memory=job.number("memory", 0, MOST_MEGABYTES),
        disk=job.number("disk", 0, MOST_MEGABYTES),
        walltime=period("walltime", job.one("walltime"), unit) or gridtime,
        cputime=period("cputime", job.one("cputime"), unit) or gridtime,
        priority=job.number("priority", -MOST_SLOTS, MOST_SLOTS),
        project=job.one("project"),
    )


def _inputs(job: _Attributes, shared: dict[str, str], implied: list[str] | None) -> tuple[Input, ...]:
    """`implied` is None on the server's side."""
    executables = set(map(session_path, _texts("executables", job.items("executables"))))
    cached = shared | _option(job, "cache", "cache")
    inputs = []
    for name, url, *options in job.rows("inputfiles", '("name" "")'):
        runs = session_path(name) in executables
        if implied is None and (known := _SIZE_AND_CHECKSUM.fullmatch(url)):
            checksum = known[2] and f"cksum:{int(known[2]):08x}"
            inputs.append(Input(name, (), runs, int(known[1]), checksum))
        else:
            inputs.append(Input(name, tuple(_remotes(name, url, options, shared if runs else cached)), runs))
    listed = {session_path(each.name) for each in inputs}
    for name in implied or ():
        if name and not name.startswith("/") and session_path(name) not in listed:
            inputs.append(Input(name))
    if missing := executables - listed - {session_path(job.one("executable") or "")}:
        raise RefusalError(f"{shown(min(missing))} is in executables, but not in inputfiles")
    return tuple(inputs)


def _remotes(name: str, url: str, options: list[str], shared: dict[str, str]) -> list[Remote]:
    """The URL, then its locations. An option belongs to the URL before it."""
    places: list[tuple[str, dict[str, str]]] = [(url, {})]
    delegation = None
    limited("options of a URL", options, MOST_OPTIONS)
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise RefusalError(f'the option {shown(option)} of {shown(name)} should be like "cache=no"')
        if key == "location":
            places.append((value, {}))
        elif key == "delegationid":
            delegation = value
        else:
            places[-1][1][key] = value
    found = (remote(place, own, delegation) for place, own in places)
    return [replace(each, options=each.options | shared) for each in found if each]
