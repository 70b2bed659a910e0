"""From what either language says to a checked Description, so that both give the same one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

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
from kuntur.gateway.languages.values import MOST_MEGABYTES, flag, limited, one_line, shown

MOST_RUNTIMES = 100
MOST_URLS = 100  # of one file

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def checked(draft: Description) -> Description:
    """The draft has names as the client wrote them, and its memory is for one slot."""
    for what in ("inputs", "outputs", "arguments", "environment"):
        limited(f"entries in the job's {what}", getattr(draft, what))
    limited("runtime environments", draft.runtimes, MOST_RUNTIMES)
    for name in draft.environment:
        if not _VARIABLE.fullmatch(name):
            raise RefusalError(f"{shown(name)} cannot be the name of an environment variable")
    executable = one_line("the executable's name", draft.executable.strip())
    if not executable:
        raise RefusalError("the job names no executable")
    if not executable.startswith("/"):
        executable = _file("executable", executable)
    stdout, stderr = _stream("stdout", draft.stdout), _stream("stderr", draft.stderr)
    log_folder = _stream("log folder", draft.log_folder)
    delegation = one_line("a delegation's id", draft.delegation or "") or None
    return replace(
        draft,
        executable=executable,
        stdin=_stream("stdin", draft.stdin),
        stdout=stdout,
        stderr=stderr,
        log_folder=log_folder,
        delegation=delegation,
        name=one_line("the job's name", " ".join(draft.name.split())),
        resources=_resources(draft.resources),
        inputs=_inputs(draft.inputs, executable, delegation),
        outputs=_outputs(draft.outputs, [stdout, stderr], log_folder, delegation),
        runtimes=tuple(dict.fromkeys(map(_runtime, draft.runtimes))),
    )


def _file(what: str, name: str) -> str:
    if not (path := session_path(name)):
        raise RefusalError(f"the {what} needs a file's name, not {shown(name)}")
    return path


def _stream(what: str, name: str | None) -> str | None:
    return None if not name or name == "/dev/null" else _file(what, name)


def _resources(asked: Resources) -> Resources:
    memory = asked.memory * (asked.cpus or 1) if asked.memory else None
    if memory and memory > MOST_MEGABYTES:
        raise RefusalError(f"the memory of all slots together is {memory:,} MB, which is too much")
    spread = asked.cpus_per_node and asked.cpus_per_node < (asked.cpus or 1)
    return replace(
        asked,
        queue=one_line("the queue's name", (asked.queue or "").strip()) or None,
        project=one_line("the project's name", (asked.project or "").strip()) or None,
        cpus_per_node=asked.cpus_per_node if spread else None,
        memory=memory,
        disk=asked.disk or None,
        priority=min(asked.priority, 100) if asked.priority and asked.priority > 0 else None,
    )


def _runtime(runtime: Runtime) -> Runtime:
    name = one_line("a runtime environment's name", runtime.name.strip())
    if any(part in ("", ".", "..") for part in name.split("/")):
        raise RefusalError(f"{shown(name)} cannot be the name of a runtime environment")
    limited("options of a runtime environment", runtime.options)
    return replace(runtime, name=name)


def _remotes(
    name: str, earlier: tuple[Remote, ...], more: Sequence[Remote], delegation: str | None
) -> tuple[Remote, ...]:
    """Without the options that have become fields, and without the job's own delegation."""
    if len(earlier) + len(more) > MOST_URLS:
        raise RefusalError(f"{shown(name)} has more than {MOST_URLS} URLs")
    return earlier + tuple(
        Remote(
            each.url,
            {
                key: value
                for key, value in each.options.items()
                if key not in ("exec", "preserve", "mandatory")
            },
            None if each.delegation in (None, delegation) else one_line("a delegation's id", each.delegation),
        )
        for each in more
    )


def _inputs(drafts: Iterable[Input], executable: str, delegation: str | None) -> tuple[Input, ...]:
    inputs: dict[str, Input] = {}
    for draft in drafts:
        name = _file("input", draft.name)
        earlier = inputs.get(name, replace(draft, sources=()) if draft.sources else draft)
        if name in inputs and bool(earlier.sources) != bool(draft.sources):
            raise RefusalError(f"the input {shown(name)} is both to be uploaded and to be fetched")
        options = [source.options for source in draft.sources]
        runs = name == executable or any(flag("the option exec", each.get("exec")) for each in options)
        sums = [each["checksum"].lower() for each in options if ":" in each.get("checksum", "")]
        inputs[name] = Input(
            name,
            _remotes(name, earlier.sources, draft.sources, delegation),
            runs or draft.executable or earlier.executable,
            earlier.size,
            earlier.checksum or next(iter(sums), None),
        )
    return tuple(inputs.values())


def _output_name(name: str, log_folder: str | None) -> str:
    if name.startswith("@"):
        return "@" + _file("list of outputs", name[1:])
    if not name:
        raise RefusalError("an output has no name")
    path = session_path(name)
    return path + "/" if name.endswith("/") or path in ("", log_folder) else path


def _outputs(
    drafts: Iterable[Output], streams: Sequence[str | None], log_folder: str | None, delegation: str | None
) -> tuple[Output, ...]:
    """A name comes more than once only if it is both kept and sent, or sent on different conditions."""
    outputs: dict[tuple[str, bool, bool, bool, bool], tuple[Remote, ...]] = {}
    for draft in drafts:
        name = _output_name(draft.name, log_folder)
        if not draft.targets:
            outputs[name, False, True, False, False] = ()
        for target in draft.targets:
            always = flag("the option preserve", target.options.get("preserve"))
            key = name, True, draft.on_success, draft.on_failure or always, draft.on_cancel or always
            outputs[key] = _remotes(name, outputs.get(key, ()), [target], delegation)
    named = {key[0] for key in outputs}
    implied = dict.fromkeys([*streams, log_folder and log_folder + "/"])
    return (
        *(Output(name, targets, *when) for (name, _, *when), targets in outputs.items()),
        *(Output(name) for name in implied if name and name not in named),
    )
