"""EMI-ES's Activity Description Language. Elements go by their local names, and unknown ones are ignored."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lxml import etree

from kuntur.gateway.description import Description, Input, Output, RefusalError, Remote, Resources, Runtime
from kuntur.gateway.languages.assembly import checked
from kuntur.gateway.languages.values import (
    MOST_JOBS,
    MOST_MEGABYTES,
    MOST_PARTS,
    MOST_SLOTS,
    flag,
    gpus_in,
    limited,
    moment,
    number,
    period,
    remote,
    shown,
)

MOST_NAMESPACES = 10_000
LONGEST_ROOT = 4096  # each job of a bulk request gets a copy of its declarations

_DOCTYPE = re.compile(r"(?>(?:\s++|<\?.*?\?>|<!--.*?-->)*)<!DOCTYPE", re.DOTALL)
# lxml copies an element's namespace each time that its name is read.
_LONG_NAMESPACE = re.compile(
    r"""xmlns(?::[^\s=]{256}|(?::[^\s=]{0,255})?\s*+=\s*+(?:"[^"]{256}|'[^']{256}))"""
)
_PARSER = etree.XMLParser(
    encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True, collect_ids=False
)
_OVERWRITE = {"overwrite": "yes", "dontOverwrite": "no"}


class _Node:
    """An element, or the lack of one."""

    def __init__(self, element: Any = None) -> None:
        self._element = element
        self._children: dict[str, list[Any]] = {}
        for child in () if element is None else element:
            self._children.setdefault(_local(child), []).append(child)

    def __getitem__(self, name: str) -> "_Node":
        return _Node(self._children.get(name, [None])[0])

    def each(self, name: str) -> Iterator["_Node"]:
        limited(f"{name} elements", found := self._children.get(name, ()))
        return map(_Node, found)

    def texts(self, name: str) -> tuple[str, ...]:
        return tuple(child.text or "" for child in self._children.get(name, ()))

    def text(self, name: str) -> str | None:
        return (self._children[name][0].text or "").strip() or None if name in self._children else None

    def number(self, name: str, least: int, most: int) -> int | None:
        return number(name, self.text(name), least, most)

    def megabytes(self, name: str) -> int:
        return -(-(self.number(name, 0, MOST_MEGABYTES * 2**20) or 0) // 2**20)

    def flag(self, name: str, default: bool = False) -> bool:
        return flag(name, self.text(name), default)

    def marked(self, attribute: str) -> bool:
        return self._element is not None and flag(attribute, self._element.get(attribute))


def _local(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def jobs_in(text: str) -> list[tuple[str, Callable[[], Description]]]:
    if _DOCTYPE.match(text):
        raise RefusalError("ADL may not have a DOCTYPE or define entities")
    if text.count("<") + text.count("=") > MOST_PARTS or text.count("xmlns") > MOST_NAMESPACES:
        raise RefusalError(
            f"the description has more than {MOST_PARTS:,} tags and attributes, or {MOST_NAMESPACES:,} namespaces"
        )
    if _LONG_NAMESPACE.search(text):
        raise RefusalError("a namespace has up to 255 characters")
    start = text.index("<")
    try:
        root = etree.fromstring(text[start:].encode(), _PARSER)
    except etree.XMLSyntaxError as error:
        cause = " ".join(str(error.msg).rpartition(", line ")[0].split())[:200]
        line = (error.lineno or 1) + text.count("\n", 0, start)
        raise RefusalError(f"ADL, line {line}: {cause}") from None
    if sum(len(prefix or "") + len(name) for prefix, name in root.nsmap.items()) > LONGEST_ROOT:
        raise RefusalError(f"the root element's namespaces take more than {LONGEST_ROOT:,} characters")
    if _local(root) == "ActivityDescription":
        return [(text, partial(_description, root))]
    jobs = [child for child in root if _local(child) == "ActivityDescription"]
    if _local(root) != "ActivityDescriptions" or not jobs:
        raise RefusalError(f"ADL, line {root.sourceline}: {shown(_local(root))} is no ActivityDescription")
    limited("jobs in the request", jobs, MOST_JOBS)
    return [
        (etree.tostring(job, encoding="unicode", with_tail=False), partial(_description, job)) for job in jobs
    ]


def _description(element: Any) -> Description:
    job = _Node(element)
    title, application, staging = job["ActivityIdentification"], job["Application"], job["DataStaging"]
    program, resources = application["Executable"], job["Resources"]
    for name in ("PreExecutable", "PostExecutable"):
        if application.texts(name):
            raise RefusalError(f"{name} is not supported; call that program from the job's own script")
    return checked(
        Description(
            executable=program.text("Path") or "",
            arguments=program.texts("Argument"),
            environment={
                each.text("Name") or "": "".join(each.texts("Value")[:1])
                for each in application.each("Environment")
            },
            stdin=application.text("Input"),
            stdout=application.text("Output"),
            stderr=application.text("Error"),
            name=title.text("Name") or "",
            resources=_resources(resources, application, title),
            inputs=tuple(map(_input, staging.each("InputFile"))),
            outputs=tuple(output for each in staging.each("OutputFile") for output in _outputs(each)),
            runtimes=tuple(map(_runtime, resources.each("RuntimeEnvironment"))),
            delegation=staging.text("DelegationID"),
            log_folder=application.text("LoggingDirectory"),
            success_code=program.number("FailIfExitCodeNotEqualTo", 0, 255) or 0,
            lifetime=period("WipeTime", application.text("WipeTime")),
            reruns=application.number("Rerun", 0, MOST_SLOTS),
            start_after=moment("StartTime", application.text("StartTime")),
            dry_run=application.flag("DryRun"),
        )
    )


def _resources(resources: _Node, application: _Node, title: _Node) -> Resources:
    slots = resources["SlotRequirement"]
    cpus = slots.number("NumberOfSlots", 1, MOST_SLOTS)
    together = slots["SlotsPerHost"].marked("useNumberOfSlots")
    each_slot = period("IndividualCPUTime", resources.text("IndividualCPUTime"))
    return Resources(
        queue=resources.text("QueueName"),
        cpus=cpus,
        cpus_per_node=None if together else slots.number("SlotsPerHost", 1, MOST_SLOTS),
        whole_node=slots.flag("ExclusiveExecution"),
        gpus=None if resources["Coprocessor"].marked("optional") else gpus_in(resources.text("Coprocessor")),
        memory=resources.megabytes("IndividualPhysicalMemory"),
        disk=resources.megabytes("DiskSpaceRequirement"),
        walltime=period("WallTime", resources.text("WallTime")),
        cputime=period("TotalCPUTime", resources.text("TotalCPUTime"))
        or (each_slot and each_slot * (cpus or 1)),
        priority=application.number("Priority", -MOST_SLOTS, MOST_SLOTS),
        project=title.text("JobProject"),
    )


def _runtime(node: _Node) -> Runtime:
    name, version = node.text("Name") or "", node.text("Version")
    return Runtime(
        f"{name}-{version}" if version else name, node.texts("Option"), "=", node.marked("optional")
    )


def _remotes(node: _Node) -> list[Remote]:
    """The URL of a Source or a Target, then its locations."""
    pairs = [(each.text("Name") or "", each.text("Value") or "") for each in node.each("Option")]
    options = {name: value for name, value in pairs if name != "location"}
    if overwrite := _OVERWRITE.get(node.text("CreationFlag") or ""):
        options["overwrite"] = overwrite
    delegation = node.text("DelegationID")
    found = [remote(node.text("URI") or "", options, delegation)]
    found += [remote(value, {}, delegation) for name, value in pairs if name == "location"]
    return [each for each in found if each]


def _input(node: _Node) -> Input:
    sources = tuple(source for each in node.each("Source") for source in _remotes(each))
    return Input(node.text("Name") or "", sources, node.flag("IsExecutable"))


def _outputs(node: _Node) -> list[Output]:
    name = node.text("Name") or ""
    return [
        Output(
            name,
            tuple(_remotes(target)[:1]),
            target.flag("UseIfSuccess", default=True),
            target.flag("UseIfFailure"),
            target.flag("UseIfCancel"),
        )
        for target in node.each("Target")
    ] or [Output(name)]
