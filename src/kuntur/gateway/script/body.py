"""The script that the batch system runs."""

import re
from urllib.parse import urlsplit

from kuntur.gateway.job import Job
from kuntur.gateway.rte.catalog import Catalog
from kuntur.gateway.script.launch import Launch
from kuntur.gateway.script.shell import NEWLINE, expanding, is_one_command, quoted, template, verbatim

GNU_TIME = "/usr/bin/time"
_TEMPLATE = template("job.sh")
# Names that a shell refuses, or whose values it or this script would act on. Only the executable gets these.
_NOT_FOR_THE_SHELL = re.compile(
    r"(kuntur_|RUNTIME_|BASH|COMP_|HIST).*|IFS|PS\d|PROMPT_COMMAND|POSIXLY_CORRECT|SHELLOPTS|OPTIND|S?RANDOM"
    r"|(EPOCH)?(SECONDS|REALTIME)|LINENO|E?UID|PPID|GROUPS|FUNC(NAME|NEST)|MAILCHECK|TMOUT|(GLOB|EXEC)IGNORE|_"
    r"|RESULT|DIRSTACK|PIPESTATUS"
)


def job_script(
    launch: Launch, job: Job, catalog: Catalog, *, moved: bool, scratch: str | None, url: str
) -> str:
    """For /bin/sh, without a first line. Raises JobError."""
    rtes = [(catalog.get(runtime.name), runtime.options) for runtime in launch.runtimes]
    scripts = [(rte, options) for rte, options in rtes if not rte.is_label]
    environment = {
        "GRID_GLOBAL_JOBID": url,
        "GRID_GLOBAL_JOBURL": url,
        "GRID_GLOBAL_JOBHOST": urlsplit(url).hostname or "",
        "GRID_GLOBAL_JOBINTERFACE": "org.nordugrid.arcrest" if url.startswith("https:") else job.door,
    } | launch.environment
    exported = {name for name in environment if _can_export(name)}
    passed = [f"{name}={value}" for name, value in environment.items() if name and name not in exported]
    functions = {
        "environment": [f"export {name}={quoted(v)}" for name, v in environment.items() if name in exported],
        "prepare": _preparation(launch, job),
        "stage": [
            f'kuntur_rte {quoted(rte.name)} "$kuntur_rte_{index}" "$1" {quoted(*options)}'
            for index, (rte, options) in enumerate(scripts)
        ],
        "command": [_command(launch)],
        "start": [f'kuntur_become {quoted(*passed)} "$@"'],
        "results": [f"kuntur_bring_back {quoted(name)}" for name in _results(job)],
    }
    variables = {
        "kuntur_home": '"$kuntur_here"; unset kuntur_here' if moved else quoted(str(launch.folder)),
        "kuntur_diag": '"$kuntur_home/.diag"' if moved else '"$kuntur_home.diag"',
        "kuntur_once": "" if moved else "yes",
        "kuntur_scratch": "" if moved else _scratch(launch, scratch),
        "kuntur_time": GNU_TIME,
        "kuntur_cpus": "" if launch.resources.whole_node else str(launch.resources.cpus or 1),
        "runtimeenvironments": quoted("".join(f"{rte.name};" for rte, _ in rtes)),
    } | {f"kuntur_rte_{index}": verbatim(rte.settings + rte.text) for index, (rte, _) in enumerate(scripts)}
    body = (
        NEWLINE
        + "".join(f"{name}={value}\n" for name, value in variables.items())
        + "".join(_function(name, lines) for name, lines in functions.items())
        + _TEMPLATE
    )
    return ('export kuntur_here="$PWD"\n' if moved else "") + (_in_bash(body) if scripts else body)


def _can_export(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _NOT_FOR_THE_SHELL.fullmatch(name)


def _function(name: str, lines: list[str]) -> str:
    return f"kuntur_{name}() {{\n" + "".join(f"    {line}\n" for line in lines or [":"]) + "}\n"


def _in_bash(body: str) -> str:
    """As a login shell, because scripts count on what a node's profile defines, such as `module`."""
    end = "KUNTUR_END"
    while f"\n{end}\n" in body:
        end += "_"
    return (
        "if command -v bash >/dev/null; then set -- bash -l; else set -- /bin/sh; fi\n"
        f"exec \"$@\" -c '. /dev/fd/9' </dev/null 9<<'{end}'\nexec 9<&-\n{body}{end}\n"
    )


def _scratch(launch: Launch, scratch: str | None) -> str:
    asked = launch.resources
    if asked.cpus_per_node and (asked.cpus or 1) > asked.cpus_per_node:
        return ""  # the other nodes would not see it
    return f"${{RUNTIME_LOCAL_SCRATCH_DIR:-{expanding(launch.scratch or scratch or '')}}}"


def _preparation(launch: Launch, job: Job) -> list[str]:
    def path(name: str | None, folder: str) -> str:
        name = name or "/dev/null"
        return quoted(name) if name.startswith("/") else f'"${folder}"/{quoted(name)}'

    lines = [f"RUNTIME_JOB_STDIN={path(launch.stdin, 'RUNTIME_JOB_DIR')}"]
    for variable, name in (("RUNTIME_JOB_STDOUT", launch.stdout), ("RUNTIME_JOB_STDERR", launch.stderr)):
        lines.append(f"{variable}={path(name, 'kuntur_home')}")
        lines += [f'kuntur_stream "${variable}" || return'] if name else []
    programs = [f"./{file.name}" for file in job.description.inputs if file.executable]
    programs += [name for name in launch.argv[:1] if not name.startswith("/")]
    return [*lines, *(f"kuntur_executable {quoted(name)}" for name in dict.fromkeys(programs)), "return 0"]


def _command(launch: Launch) -> str:
    if not launch.command:
        program, *arguments = launch.argv
        return f"kuntur_execute {(expanding if program.startswith('$') else quoted)(program)} {quoted(*arguments)}"
    if is_one_command(launch.command):
        return f"kuntur_words {quoted(launch.command)}"
    return f'kuntur_execute "${{BASH:-/bin/sh}}" -c {quoted(launch.command)}'


def _results(job: Job) -> list[str]:
    """What comes back from scratch: everything, unless the job has named its outputs."""
    names = [output.name.strip("/") for output in job.description.outputs]
    return names if names and all(name and not name.startswith("@") for name in names) else ["."]
