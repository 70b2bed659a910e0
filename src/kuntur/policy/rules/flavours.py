"""Each job gets a MaxRuntime, and is removed when a run lasts longer."""

from kuntur.core.units import format_duration
from kuntur.pilot.knobs import render
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.terms import (
    IS_PATTERN,
    change,
    check,
    given,
    is_number,
    locked,
    plain_integer,
    removal,
    sentence,
)

# The user's own, and then the wall times that Kuntur, HTCondor-CE, ARC and glideinWMS give their jobs.
_STATED = "(MaxRuntime ?: KunturWalltime ?: BatchRuntime ?: JobTimeLimit ?: (maxWallTime * 60))"
_FLAVOUR = "(JobFlavour ?: JobFlavor)"
# The schedd fills this in for each run, in the shadow's copy of the job only. Every date that HTCondor
# itself keeps in a job is open to condor_qedit.
_CLOCK = '"$$([time()])"'
_GRACE = 300  # a job of Kuntur's keeps its own time, and then sends its files back
_LOOK_EVERY = 10


def flavour_knobs(config: PolicyConfig) -> str:
    flavours = dict(sorted(config.flavours.items(), key=lambda item: item[1]))
    default = config.default_flavour or next(iter(flavours))
    start = f"SET KunturRunStart {_CLOCK}"
    stated = f"EVALSET MaxRuntime {is_number(_STATED)} ? ceiling({_STATED}) : {_STATED}"
    return "".join(
        [
            _known_flavour(flavours),
            change("Runtime", f"{_STATED} =!= undefined", stated, start),
            *(
                change(
                    f"Flavour_{name}",
                    f'({_FLAVOUR} ?: "{default}") == "{name}" && !{given("MaxRuntime")}',
                    f"SET MaxRuntime {seconds}",
                    start,
                )
                for name, seconds in flavours.items()
            ),
            _within(config.max_runtime or max(flavours.values())),
            _nothing_to_fill_in(),
            locked("MaxRuntime JobFlavour KunturRunStart KunturWalltime MATCH_EXP_MaxRuntime"),
            _overrun(),
        ]
    )


def _known_flavour(flavours: dict[str, int]) -> str:
    names = ", ".join(f'"{name}"' for name in flavours)
    choices = ", ".join(f'"{name}" ({format_duration(seconds)})' for name, seconds in flavours.items())
    return check(
        "KnownFlavour",
        f"{_FLAVOUR} =?= undefined ? !{given('JobFlavour')} && !{given('JobFlavor')} : member({_FLAVOUR}, {{{names}}})",
        sentence(
            f"+JobFlavour = {{asked}} is not a flavour here. Write one of these, with its quotes: {choices}.",
            asked="unparse(JobFlavour), unparse(JobFlavor)",
        ),
    )


def _within(longest: int) -> str:
    settled = f'{plain_integer("MaxRuntime")} && unparse(MATCH_EXP_MaxRuntime) == ""'
    settled += ' && unparse(KunturRunStart) == strcat("\\"$", "$", "([time()])\\"")'
    return check(
        "RuntimeLimit",
        f"({IS_PATTERN} ? true : {settled}) && ({_STATED} ?: 1) > 0 && ({_STATED} ?: 1) <= {longest}",
        sentence(
            f"MaxRuntime is {{asked}}. It must be a number of seconds, without quotes, from 1 to {longest} "
            f"({format_duration(longest)}), as in +MaxRuntime = {longest}.",
            asked="unparse(MaxRuntime)",
        ),
    )


def _nothing_to_fill_in() -> str:
    """For the universes that are otherwise left alone. The schedd would store the value of a $$() in
    MATCH_EXP_MaxRuntime, which is locked, and exit when that fails."""
    has_none = 'stringListSize(strcat("<", unparse(MaxRuntime), ">"), "$") == 1'
    reason = sentence("MaxRuntime must be a number of seconds that is known at submission.")
    return check("FixedRuntime", f"JobUniverse =?= 5 || {has_none}", reason, among="true")


def _overrun() -> str:
    began = "int(KunturRunStart)"
    late = f"time() - {began} > MaxRuntime + (KunturWalltime =?= MaxRuntime ? {_GRACE} : 0)"
    # After a restart the schedd takes the start from an attribute that the user may have edited.
    forged = f'!regexp("^.([0-9]+|[$][$].*).$", unparse(KunturRunStart)) || {began} > time() + {_GRACE}'
    interval = "$(PERIODIC_EXPR_INTERVAL)"
    reason = sentence(
        "it ran for longer than its MaxRuntime of {limit} s. Submit it with a longer +JobFlavour or +MaxRuntime",
        limit="MaxRuntime",
    )
    overrun = f'unparse(KunturRunStart) != "" && (({late}) =?= true || ({forged}) =?= true)'
    sooner = f"({interval}) > 0 && ({interval}) < {_LOOK_EVERY} ? ({interval}) : {_LOOK_EVERY}"
    return removal("Overrun", overrun, reason) + render({"SHADOW.PERIODIC_EXPR_INTERVAL": sooner})
