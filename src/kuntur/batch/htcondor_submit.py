"""A batch as an HTCondor submit description, and the program that its jobs run."""

import re
import shlex
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from kuntur.batch.backend import INDEX_VARIABLE, Batch, Place
from kuntur.batch.ssh import SshOptions
from kuntur.condor.ads import Expr, Value
from kuntur.condor.expr_literals import literal
from kuntur.condor.queue_text import inert
from kuntur.core.commands import CommandError
from kuntur.core.section import ConfigPath, Line
from kuntur.core.units import Seconds

SPOOLING = 16  # a HoldReasonCode
OVER_TIME = signal.SIGALRM  # by which the wrapper ends itself
GRACE = 20
_KEPT = 7 * 86400  # an ended job that nobody forgets
_RECORDED = ("Machine", "ApelSpecs", "ApelScaling", "RalScaling")  # accounting reads the node's strength
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# What runs, with which files, and how often, is not for a route's attributes to change.
_RESERVED = re.compile(
    r"kuntur(instance|tag|walltime|forgotten)|cmd|arg(ument)?s|iwd|in|out|err|userlog|owner|user"
    r"|(cluster|proc)id|job(status|universe)|(should|whento)?transfer.*|outputdestination|onexitremove"
    r"|leavejobinqueue|numjobstarts|managed",
    re.IGNORECASE,
)

# Keeping the time here lets a job that overruns send its files back. HTCondor fails a whole transfer over one
# link to a folder, or one file that it cannot read.
_WRAPPER = """\
#!/bin/sh
if [ "$1" != inner ]; then
    export {index}="$1" PATH="${{PATH:-/usr/local/bin:/usr/bin:/bin}}"
    self=$(realpath "$0") began=$(date +%s)
    exec 2>&1
    {enter}
    timeout --foreground -k {grace} {walltime} sh "$self" inner &
    trap 'kill $!' TERM
    until wait $!; status=$?; ! kill -0 $! 2>/dev/null; do :; done
    {tidy}
    case $status in 124 | 137) [ $(($(date +%s) - began)) -lt {walltime} ] || kill -{over_time} $$ ;; esac
    exit $status
fi
shift
"""
_TIDY = "chmod -R u+rwX .; find . ! -type d ! -xtype f -delete"


def _attribute_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f'"{name}" is not the name of a ClassAd attribute')
    return name


def _expression(text: str, info: ValidationInfo) -> str:
    if not info.context:  # it was checked when the file was read, and the bindings are slow to import
        return text
    from kuntur.condor.expr import checked

    return checked(text)


def _submit_line(line: str) -> str:
    if not re.fullmatch(r"\s*\+?[\w.]+\s*=.*(?<!\\)", line.rstrip()):
        raise ValueError(f'"{line}" must have the form "command = value"')
    return line


class HTCondorOptions(SshOptions):
    """Jobs go to an HTCondor pool, through the pool's own `condor_submit`."""

    condor_bin: ConfigPath | None = None
    """The folder of the pool's `condor_submit`. Default: the one on PATH."""
    condor_config: ConfigPath | None = None
    """The configuration file for the pool's tools. Default: HTCondor's own, `/etc/condor/condor_config`."""
    schedd: Line | None = None
    """The name of the schedd. Default: this host's. A gateway's must see its session folders."""
    pool: Line | None = None
    """The collector, as `host` or `host:port`. Default: that of the tools' configuration."""
    requirements: Annotated[str, AfterValidator(_expression)] | None = None
    """What every job asks of a machine, such as `TARGET.OpSysMajorVer == 9`."""
    submit_lines: tuple[Annotated[Line, AfterValidator(_submit_line)], ...] = ()
    """Further submit commands, such as `["accounting_group = grid"]`. A job's own requests override them."""
    machine_attributes: tuple[Annotated[str, AfterValidator(_attribute_name)], ...] = ()
    """To record in each job's ad: `Scaling` gives `MachineAttrScaling0` and `MATCH_EXP_MachineScaling`."""
    held_timeout: Seconds = 3600
    """How long a job that someone put on hold may wait for its release."""
    shared_filesystem: bool = False
    """Whether the nodes see a gateway's session folders. Otherwise HTCondor carries them there and back."""


def program(batch: Batch, options: HTCondorOptions) -> str:
    enter = tidy = ""
    if batch.folder and options.shared_filesystem:
        enter = f"cd {shlex.quote(str(batch.folder))} || exit"
    elif batch.folder:
        enter, tidy = f"cd ./{batch.folder.name} || exit", _TIDY
    wrapper = _WRAPPER.format(
        index=INDEX_VARIABLE,
        enter=enter,
        tidy=tidy,
        grace=GRACE,
        walltime=batch.walltime,
        over_time=int(OVER_TIME),
    )
    return wrapper + batch.script


def submit_description(batch: Batch, options: HTCondorOptions, place: Place, executable: Path) -> str:
    try:
        commands = _resources(batch, options, place) | _files(batch, options, executable)
        commands |= _attributes(batch.attributes) | _policy(batch, options, place)
    except ValueError as error:
        raise CommandError(f"HTCondor cannot take this job: {error}") from None
    lines = [*options.submit_lines, *(f"{name} = {value}" for name, value in commands.items())]
    return "\n".join([*lines, f"queue {batch.count}", ""])


def _resources(batch: Batch, options: HTCondorOptions, place: Place) -> dict[str, object]:
    size = batch.size
    if batch.cpus_per_node and batch.cpus_per_node < size.cpus:
        raise ValueError(f"it asks for {size.cpus} cores on several nodes, and a job here gets one node")
    needs = ["MY.NumJobStarts =?= 0", "MY.KunturForgotten =!= true"]
    needs += [inert(Expr(options.requirements))] if options.requirements else []
    needs += _from_route(batch, "requirements")
    commands: dict[str, object] = {
        "request_cpus": size.cpus,
        "request_memory": size.memory and f"{size.memory}MB",
        "request_disk": size.disk and f"{size.disk}MB",
        "request_gpus": size.gpus,
        "priority": batch.priority and batch.priority - 50,
        "MY.BatchQueue": batch.queue and inert(batch.queue),
        "MY.AcctGroup": batch.project and inert(batch.project),
        "MY.AccountingGroup": batch.project and inert(f"{batch.project}.{place.account.name}"),
    }
    if batch.whole_node:
        needs += [f"TARGET.TotalCpus >= {size.cpus}"]
        # A startd rounds a request for memory up, so one for all of it may never fit.
        commands["request_cpus"] = f"int(TARGET.TotalCpus ?: {size.cpus})"
        commands["request_memory"] = f"max({{int((TARGET.TotalMemory ?: 0) * 0.95), {size.memory or 1}}})"
        commands["request_gpus"] = size.gpus and f"max({{TARGET.TotalGPUs ?: 0, {size.gpus}}})"
    commands["requirements"] = " && ".join(f"({need})" for need in needs)
    return {name: value for name, value in commands.items() if value}


def _files(batch: Batch, options: HTCondorOptions, executable: Path) -> dict[str, object]:
    commands: dict[str, object] = {
        "universe": "vanilla",
        "executable": _path(executable),
        "arguments": "$(Process)",
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_output_files": '""',
        "output": _path(batch.log or Path("/dev/null")),
    }
    if batch.folder:
        commands["initialdir"] = _path(batch.folder.parent)
    if batch.folder and not options.shared_filesystem:
        if not re.fullmatch(r"\w[\w.-]*", batch.folder.name, re.ASCII):
            raise ValueError(f"a list of files to transfer cannot hold the name {batch.folder.name!r}")
        commands["transfer_input_files"] = commands["transfer_output_files"] = batch.folder.name
    return commands


def _path(path: Path) -> str:
    text = str(path)
    if not text.isprintable() or re.search(r"(?i)\$\$|\$\(DOLLAR|[\\ ]$", text):
        raise ValueError(f"a submit file cannot hold the path {text!r}")
    return text.replace("$", "$(DOLLAR)")


def _attributes(attributes: Mapping[str, Value]) -> dict[str, object]:
    if reserved := [name for name in attributes if _RESERVED.fullmatch(name)]:
        raise ValueError(f"its route sets {reserved[0]}, which only Kuntur may")
    return {
        f"MY.{_attribute_name(name)}": inert(value)
        for name, value in attributes.items()
        if name.lower() not in ("requirements", "periodicremove")
    }


def _from_route(batch: Batch, attribute: str) -> list[str]:
    return [inert(value) for name, value in batch.attributes.items() if name.lower() == attribute]


def _policy(batch: Batch, options: HTCondorOptions, place: Place) -> dict[str, object]:
    since = "time() - EnteredCurrentStatus"
    removals = [
        "KunturForgotten =?= true",
        "JobStatus == 1 && NumJobStarts > 0",
        f"JobStatus == 5 && {since} > {options.held_timeout}",
        f"JobStatus == 2 && time() - JobCurrentStartExecutingDate > KunturWalltime + {15 * GRACE}",
        *_from_route(batch, "periodicremove"),
    ]
    return {
        "MY.KunturInstance": literal(place.instance),
        "MY.KunturTag": inert(batch.tag),
        "MY.KunturWalltime": batch.walltime,
        "periodic_remove": " || ".join(f"({each}) =?= true" for each in removals),
        "leave_in_queue": f"KunturForgotten =!= true && {since} < {_KEPT}",
        "job_max_vacate_time": 6 * GRACE,
        "notification": "never",
        "job_machine_attrs": ",".join(dict.fromkeys([*_RECORDED, *options.machine_attributes])),
        **{f"MY.Machine{name}": f'"$$({name}:undefined)"' for name in options.machine_attributes},
    }
