"""A core comes with so much memory and scratch."""

from kuntur.core.units import format_size
from kuntur.policy.rules.config import Unit
from kuntur.policy.rules.terms import (
    IS_PATTERN,
    change,
    check,
    is_number,
    locked,
    plain_integer,
    requirement,
    sentence,
)

_PLAIN = plain_integer("RequestCpus")
_SOURCE = 'replaceall("[[:space:]]", unparse(RequestCpus), "")'
_ASKS_FOR_ALL = '"^(max[(][{])?(int[(])?(TARGET[.])?Total(Slot)?Cpus"'
WHOLE_NODE = f'(!{_PLAIN} && (WantWholeNode =?= true || regexp({_ASKS_FOR_ALL}, {_SOURCE}, "i")))'
# A startd would believe these rather than the job's requests.
_OVERRIDES = ("_condor_RequestCpus", "_condor_RequestMemory", "_condor_RequestDisk")
# What condor_submit asks for by default.
_USUAL = {
    "Memory": "ifthenelse(MemoryUsage =!= UNDEFINED,MemoryUsage,(ImageSize+1023)/1024)",
    "Disk": "DiskUsage",
}


def core_knobs() -> str:
    """A job's cores become a number, or the whole of a node that has at least so many."""
    whole = '"^max[(][{]int[(]TARGET[.]TotalCpus[?]:0[)],[0-9]+[}][)]$"'
    absent = " && ".join(f'unparse({name}) == ""' for name in _OVERRIDES)
    return "".join(
        [
            change(
                "WholeNode",
                WHOLE_NODE,
                "EVALMACRO least max({ceiling(RequestCpus ?: 1), 1})",
                "SET RequestCpus max({int(TARGET.TotalCpus ?: 0), $(least)})",
            ),
            change(
                "Cores",
                f"!({_PLAIN} && RequestCpus > 0) && !{WHOLE_NODE}",
                'EVALSET RequestCpus unparse(RequestCpus) == "" || RequestCpus < 1 ? 1 : ceiling(RequestCpus)',
            ),
            check(
                "KnownCores",
                f"{_PLAIN} ? RequestCpus > 0 : {IS_PATTERN} || regexp({whole}, {_SOURCE})",
                sentence("request_cpus must be a number, or TARGET.TotalCpus for a whole node."),
            ),
            check("NoOverrides", absent, sentence(f"A job may not set {' or '.join(_OVERRIDES)}.")),
            locked("RequestCpus", *_OVERRIDES),
        ]
    )


def unit_knobs(unit: Unit) -> str:
    per_core = {"Memory": unit.memory, "Disk": unit.scratch * 1024}
    asked = {name: _asked(name, size) for name, size in per_core.items()}
    needed = f"max({{{', '.join(f'ceiling({asked[name]} / {size}.0)' for name, size in per_core.items())}}})"
    fits = " && ".join(
        f"((Request{name} < RequestCpus * {size}.0) =?= true"
        f" || !isString(Request{name}) && {asked[name]} <= RequestCpus * {size}.0)"
        for name, size in per_core.items()
    )
    rule = (
        f"A core comes with {format_size(unit.memory)} of memory and {format_size(unit.scratch)} of scratch"
    )
    refusal = sentence(
        f"{rule}, and this job asks for {{memory}} MB and {{disk}} MB with request_cpus = {{cores}}. Set "
        "request_cpus = {needed}, or at most request_memory = {most_memory}MB and request_disk = {most_disk}MB.",
        memory=f"ceiling({asked['Memory']})",
        disk=f"ceiling({asked['Disk']} / 1024.0)",
        cores="RequestCpus",
        needed=needed,
        most_memory=f"RequestCpus * {unit.memory}",
        most_disk=f"RequestCpus * {unit.scratch}",
    )
    quoted = sentence("Write request_memory and request_disk without quotes, as in request_memory = 2GB.")
    refusal = f"isString(RequestMemory) || isString(RequestDisk) ? {quoted} : {refusal}"
    rounds = unit.larger == "round"
    return "".join(
        [
            _rounding(rule, fits, needed) * rounds,
            check("Unit", f"{IS_PATTERN} || {fits}" if rounds else fits, refusal),
            *(_capped(name, size) for name, size in per_core.items()),
            locked("RequestMemory RequestDisk"),
        ]
    )


def _rounding(rule: str, fits: str, needed: str) -> str:
    steps = ("COPY RequestCpus KunturAskedCpus", f"EVALSET RequestCpus {needed}")
    notice = sentence(f"{rule}, so request_cpus was raised to {{cores}}.", cores="TARGET.RequestCpus")
    return change("Round", f"!({fits}) && {_PLAIN}", *steps) + requirement(
        "Rounded", "TARGET.KunturAskedCpus =?= undefined || TARGET.ProcId > 0", notice, is_warning=True
    )


def _cap(amount: str, per_core: int) -> str:
    return f"min({{{amount}, RequestCpus * {per_core}}})"


def _is_usual(name: str, per_core: int) -> str:
    return f"unparse(Request{name}) =?= [usual = {_cap(_USUAL[name], per_core)}; text = unparse(usual)].text"


def _asked(name: str, per_core: int) -> str:
    """What the job would ask for now, but for a cap."""
    request = f"Request{name}"
    is_cut = f"{request} >= RequestCpus * {per_core} && {_is_usual(name, per_core)}"
    return f"(!{is_number(request)} ? 0 : {is_cut} ? {_USUAL[name]} : {request})"


def _capped(name: str, per_core: int) -> str:
    """An expression may grow later. Unless the admin chose another default, condor_submit's comes with its cap,
    which saves the schedd a step for most jobs."""
    request, asked, knob = f"Request{name}", f"KunturAsked{name}", f"JOB_DEFAULT_REQUEST{name.upper()}"
    default = (
        f'KUNTUR_USUAL_{name.upper()} = "$SUBSTR({knob},0,9)" == "{_USUAL[name][:9]}" ? 1 : 0\n'
        f"if $INT(KUNTUR_USUAL_{name.upper()})\n  {knob} = {_cap(f'$({knob})', per_core)}\nendif\n"
    )
    return default + change(
        f"Cap{name}",
        f"!({_is_usual(name, per_core)}) && !{plain_integer(request)}",
        *(f"if ! defined MY.{asked}", f"COPY {request} {asked}", "endif"),  # a routed copy has it already
        f"SET {request} {_cap(asked, per_core)}",
    )
