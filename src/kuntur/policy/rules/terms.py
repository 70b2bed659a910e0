"""The schedd's transforms, from which the rules are built.

Every check is a transform too, since only there does an expression see the job alone, and its source text.
The schedd parses a transform's condition once, but its steps for each job: so conditions may be long, and the steps
that usual jobs take are short.
"""

from kuntur.condor.expr_literals import literal
from kuntur.pilot.knobs import render

# Not for execute nodes: the scheduler (DAGMan), grid and local universes, if written as plain numbers.
_COVERED = '(JobUniverse =?= 5 || !member(unparse(JobUniverse), {"7", "9", "12"}))'
# The pattern from which the schedd will make a cluster's jobs is checked but not changed. Its jobs would
# take what was derived for the first of them as their own request.
IS_PATTERN = "JobFactoryId =!= undefined"


def given(attribute: str) -> str:
    """Also if its value is undefined, as that of a word without quotes is."""
    return f'(unparse({attribute}) != "" && unparse({attribute}) != "undefined")'


def plain_integer(attribute: str) -> str:
    return f"(isInteger({attribute}) && unparse({attribute}) =?= string({attribute}))"


def holds(attribute: str, parts: str) -> str:
    """Whether it is that text in quotes, and no expression."""
    return f'(unparse({attribute}) =?= strcat("\\"", {parts}, "\\""))'


def is_number(value: str) -> str:
    return f"(isInteger({value}) || isReal({value}))"


def sentence(text: str, **values: str) -> str:
    """An expression for `text`, with the value of an expression in place of each {name}."""
    parts = text.replace("}", "{").split("{")
    words = (values[part] if place % 2 else literal(part) for place, part in enumerate(parts) if part)
    return f"strcat({', '.join(words)})"


def extended(name: str, *more: str) -> str:
    return render({name: f"$({name}) {' '.join(more)}"})


def locked(*attributes: str) -> str:
    """Unlike protected attributes, these are closed to queue superusers too, as a personal pool's owner is."""
    return extended("IMMUTABLE_JOB_ATTRS", *attributes)


def change(name: str, condition: str, *steps: str) -> str:
    return _transform(name, f"({condition}) && !({IS_PATTERN}) && {_COVERED}", *steps)


def check(name: str, condition: str, reason: str, among: str = _COVERED) -> str:
    """Anything but true refuses the job. Of several reasons, the first is given."""
    return _transform(
        name,
        f'({condition}) =!= true && unparse(KunturRefused) != "true" && {among}',
        "SET KunturRefused true",
        f'EVALSET KunturRefusal replaceall("[[:space:]]+", {reason}, " ")',  # a list unparses to several lines
    )


def requirement(name: str, condition: str, reason: str, *, is_warning: bool = False) -> str:
    knob = f"SUBMIT_REQUIREMENT_Kuntur{name}"
    knobs = {knob: condition, f"{knob}_REASON": reason, f"{knob}_IS_WARNING": str(is_warning).lower()}
    return extended("SUBMIT_REQUIREMENT_NAMES", f"Kuntur{name}") + render(knobs)


def groundwork() -> str:
    """What comes before the rules."""
    knobs = render({"TRANSFORM_FACTORY_AND_JOB_ADS": "true"}) + extended("SECURE_JOB_ATTRS", "JobFactoryId")
    return knobs + locked("JobUniverse KunturRefused")


def refusals(*dropped: str) -> str:
    """What comes after them.

    A job that the schedd makes later has nobody to be refused to, and would stall its cluster without a word. So
    it is held and then removed. Meanwhile it cannot start, for it has a $$() that cannot be filled in. It loses
    the `dropped` attributes, in which the schedd must never meet a $$().
    """
    ended = _transform(
        "RefusedLate",
        f"KunturRefused =?= true && JobMaterializeDigestFile =!= undefined && !({IS_PATTERN})",
        'SET KunturRefused "$$([error])"',
        "SET JobStatus 5",
        "SET HoldReasonCode 26",  # by the system's policy
        "EVALSET HoldReason KunturRefusal",
        *(f"SET {attribute} undefined" for attribute in dropped),
    )
    return "".join(
        [
            ended,
            removal("Refused", "isString(KunturRefused)", "KunturRefusal"),
            requirement("Policy", "TARGET.KunturRefused =!= true", "TARGET.KunturRefusal"),
        ]
    )


def removal(name: str, condition: str, reason: str) -> str:
    knob = f"SYSTEM_PERIODIC_REMOVE_Kuntur{name}"
    knobs = render({knob: condition, f"{knob}_REASON": reason})
    return extended("SYSTEM_PERIODIC_REMOVE_NAMES", f"Kuntur{name}") + knobs


def _transform(name: str, condition: str, *steps: str) -> str:
    body = "".join(f"  {line}\n" for line in (f"REQUIREMENTS {condition}", *steps))
    return (
        extended("JOB_TRANSFORM_NAMES", f"Kuntur{name}") + f"JOB_TRANSFORM_Kuntur{name} @=end\n{body}@end\n"
    )
