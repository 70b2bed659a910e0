"""ARC's joboption_* variables, and the file that holds them."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kuntur.gateway.description import JobError, Resources, Runtime
from kuntur.gateway.job import Job
from kuntur.gateway.script.launch import Launch

PREFIX = "joboption_"
_NUMBERS = {"count": "cpus", "countpernode": "cpus_per_node"} | {
    name: name for name in ("memory", "disk", "walltime", "cputime", "priority", "gpus")
}
_WORDS = {"queue": "queue", "rsl_project": "project"}
_STREAMS = ("stdin", "stdout", "stderr")
_PIECE = re.compile(r"""'([^']*)'|"((?>(?:[^"\\$`]|\\.)*))"|\\(.)|([^\s'"\\$`;&|<>()]+)""", re.DOTALL)
_LINE = re.compile(
    rf"[ \t]*+(?:(?:export[ \t]+)?(?P<name>\w+)=(?P<value>(?>(?:{_PIECE.pattern})*)))?[ \t;]*+(?:#[^\n]*)?\r?(?:\n|\Z)",
    re.DOTALL,
)


def grami_text(launch: Launch, job: Job, control: Path) -> str:
    inputs, outputs = job.description.inputs, job.description.outputs
    options = {"directory": str(launch.folder), "controldir": str(control), "gridid": job.id}
    options |= _options(launch)
    options |= _numbered("inputfile", (f"/{file.name}" for file in inputs))
    options |= _numbered("outputfile", (re.sub("^(?![/@])", "/", file.name) for file in outputs))
    return "".join(f"{PREFIX}{name}={_written(value)}\n" for name, value in options.items())


def read_grami(text: str, launch: Launch) -> Launch:
    """`launch` with the changes in `text`, which may only assign plain values."""
    text = text.removeprefix("\ufeff")
    variables, position = {}, 0
    while position < len(text):
        if not (line := _LINE.match(text, position)):
            number, start = text.count("\n", 0, position) + 1, text[position : position + 60].split("\n")[0]
            raise JobError(f"line {number} of the grami file does not assign a plain value: {start}")
        if line["name"]:
            variables[line["name"]] = _PIECE.sub(_unquoted, line["value"])
        position = line.end()
    return with_variables(launch, variables)


def command_line(launch: Launch) -> str:
    """joboption_args: in double quotes as ARC's is, but with nothing in them that a shell would expand."""
    return launch.command or "".join(
        ' "' + re.sub(r'["\\$`]', r"\\\g<0>", word) + '"' for word in launch.argv
    )


def with_variables(launch: Launch, variables: Mapping[str, str]) -> Launch:
    options = {name.removeprefix(PREFIX): text for name, text in variables.items() if name.startswith(PREFIX)}
    if any("\0" in value for value in options.values()):
        raise JobError("a job option holds a null character")
    argv, command = _listed(options, "arg"), options.get("args", "")
    if not argv or not argv[0]:
        raise JobError(f"{PREFIX}arg_0, the executable, is not set")
    try:
        batch_arguments = shlex.split(" ".join(_listed(options, "nodeproperty")))
    except ValueError as error:
        raise JobError(f"cannot read {PREFIX}nodeproperty: {error}") from None
    streams: dict[str, Any] = {name: _stream(options.get(name, ""), launch.folder) for name in _STREAMS}
    return replace(
        launch,
        argv=argv,
        command=(launch.command if command == command_line(launch) else command.strip() or None),
        environment=dict(pair.partition("=")[::2] for pair in _listed(options, "env") if pair),
        name=options.get("jobname", ""),
        resources=_resources(options, launch),
        runtimes=tuple(
            Runtime(name, _listed(options, f"runtime_{index}", 1))
            for index, name in enumerate(_listed(options, "runtime"))
            if name
        ),
        batch_arguments=tuple(batch_arguments),
        **streams,
    )


def _options(launch: Launch) -> dict[str, str]:
    asked = launch.resources
    count = asked.cpus or 1
    options = _numbered("arg", launch.argv) | ({"args": launch.command} if launch.command else {})
    options |= {name: str(launch.folder / (getattr(launch, name) or "/dev/null")) for name in _STREAMS}
    options |= _numbered("env", (f"{name}={value}" for name, value in launch.environment.items()))
    options |= {name: str(getattr(asked, key) or "") for name, key in (_NUMBERS | _WORDS).items()}
    options |= {"jobname": launch.name, "count": str(count), "priority": str(asked.priority or 50)}
    if asked.memory:
        options["memory"] = str(math.ceil(asked.memory / count))
    if asked.cpus_per_node:
        options["numnodes"] = str(math.ceil(count / asked.cpus_per_node))
    if asked.whole_node:
        options["exclusivenode"] = "true"
    for index, runtime in enumerate(launch.runtimes):
        options |= {f"runtime_{index}": runtime.name} | _numbered(f"runtime_{index}", runtime.options, 1)
    return options | _numbered("nodeproperty", map(shlex.quote, launch.batch_arguments))


def _resources(options: Mapping[str, str], launch: Launch) -> Resources:
    """What was left alone stays as it is, since ARC's form of it is rounded or has a default."""
    before = _options(launch)
    changed = {name for name in _NUMBERS | _WORDS if options.get(name, "") != before[name]}
    changes: dict[str, Any] = {_NUMBERS[name]: _number(options, name) for name in changed & _NUMBERS.keys()}
    for name in changed & _WORDS.keys():
        changes[_WORDS[name]] = word = options.get(name, "").strip() or None
        if word and not word.isprintable():
            raise JobError(f"{PREFIX}{name} must be one line, not {word[:60]!r}")
    if changed & {"memory", "count"} and (per_core := _number(options, "memory")):
        changes["memory"] = per_core * (_number(options, "count") or 1)
    if changes.get("priority"):
        changes["priority"] = min(changes["priority"], 100)
    return replace(launch.resources, whole_node=options.get("exclusivenode") == "true", **changes)


def _number(options: Mapping[str, str], name: str) -> int | None:
    text = options.get(name, "").strip() or "0"
    if not re.fullmatch(r"-?[0-9]{1,12}", text):
        raise JobError(f"{PREFIX}{name} must be a whole number, not {text[:60]!r}")
    return max(int(text), 0) or None  # ARC writes -1 for none


def _stream(path: str, folder: Path) -> str | None:
    return None if path in ("", "/dev/null") else path.removeprefix(f"{folder}/")


def _numbered(name: str, values: Iterable[str], first: int = 0) -> dict[str, str]:
    return {f"{name}_{index}": value for index, value in enumerate(values, first)}


def _listed(options: Mapping[str, str], name: str, first: int = 0) -> tuple[str, ...]:
    names = (f"{name}_{index}" for index in itertools.count(first))
    return tuple(options[key] for key in itertools.takewhile(options.__contains__, names))


def _written(value: str) -> str:
    """Numbers are bare and the rest is quoted, as the patterns in sites' callouts expect."""
    return value if re.fullmatch("[0-9]*|true", value) else "'" + value.replace("'", "'\\''") + "'"


def _unquoted(piece: re.Match[str]) -> str:
    single, double, escaped, bare = piece.groups("")
    return single + re.sub(r'\\(["\\$`])|\\\n', r"\1", double) + escaped.strip("\n") + bare
