"""Long flavours hold at most a share of the pool's cores, by concurrency limits that follow its size."""

from kuntur.pilot.knobs import render
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.maps import looked_up
from kuntur.policy.rules.terms import IS_PATTERN, change, check, given, holds, locked, sentence
from kuntur.policy.rules.unit import WHOLE_NODE

_LIMITS = "ConcurrencyLimits"


def limit_name(flavour: str) -> str:
    return f"kuntur_{flavour.lower()}"


def limits(config: PolicyConfig, cores: float) -> dict[str, int]:
    """At least one core, or else a pool that grows with its queue would never start a long job."""
    return {
        limit_name(flavour): max(int(share * cores + 1e-6), int(share > 0))
        for flavour, share in config.slot_shares.items()
    }


def limit_knobs(config: PolicyConfig) -> str:
    """For the negotiator."""
    return render({f"{name}_LIMIT": looked_up(name, least) for name, least in limits(config, 0).items()})


def long_job_knobs(config: PolicyConfig) -> str:
    """For the schedd. A job is of the shortest flavour that holds its MaxRuntime."""
    times = config.flavours
    over = {
        limit_name(flavour): max((each for each in times.values() if each < times[flavour]), default=0)
        for flavour in config.slot_shares
    }
    own = f'replaceall(",?[^, ]*kuntur_[^, ]*", {_LIMITS}, "", "i") ?: error'
    return "".join(
        [
            change("OwnLimits", given(_LIMITS), f"EVALSET {_LIMITS} {own}"),
            check(
                "KnownLimits",
                f"!{given(_LIMITS)} || {IS_PATTERN} || {holds(_LIMITS, _LIMITS)}",
                sentence("concurrency_limits must be text that does not depend on the machine."),
            ),
            *(
                change(
                    f"Share_{name}",
                    f"MaxRuntime > {shorter}",
                    f'EVALSET {_LIMITS} join(",",{_LIMITS},strcat("{name}:",RequestCpus))',
                )
                for name, shorter in over.items()
            ),
            change(
                "ShareOfNode",
                f"MaxRuntime > {min(over.values())} && {WHOLE_NODE}",
                f'EVALSET KunturLimits replaceall("(kuntur_[^:]+):[0-9]+", {_LIMITS}, "\\\\1:CORES")',
                f'SET {_LIMITS} replaceall("CORES", KunturLimits, string(int(TARGET.TotalCpus)))',
            ),
            locked(_LIMITS, "KunturLimits"),
        ]
    )
