"""Each job is charged to a group that its owner is in, and the negotiator divides the pool among them."""

from kuntur.pilot.knobs import render
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.maps import GROUPS, MEMBERS, NO_GROUP, looked_up
from kuntur.policy.rules.roster import Roster, lineage
from kuntur.policy.rules.terms import IS_PATTERN, change, check, extended, given, holds, locked, sentence

# The negotiator takes all before the last dot for the group.
_CHARGED = 'AcctGroup,".",join("_",split(Owner,"."))'
_QUICK_CYCLE = 10  # seconds


def _own(*preferred: str) -> str:
    """The owner's groups; with an argument, that one if it is among them, or else the default."""
    arguments = ",".join(["Owner", *preferred])
    return f'(userMap("{MEMBERS}",{arguments})?:userMap("{GROUPS}",{arguments}))'


def membership_knobs() -> str:
    """For the schedd. condor_submit sets AcctGroup and AccountingGroup; older files set only the second."""
    default, whole = _own('""'), "AccountingGroup"
    in_whole = (
        f"{whole} =?= AcctGroupUser || {whole} =?= Owner ? {default} : {_own(whole)} == {whole} ? {whole}"
        f' : substr({whole}, -size(Owner) - 1) == strcat(".", Owner) ? substr({whole}, 0, -size(Owner) - 1)'
        f' : regexp("[.]", {whole}) ? regexps("(.*)[.]", {whole}, "\\\\1") : {whole}'
    )
    named, real = given("AcctGroup"), f'AcctGroup != "{NO_GROUP}"'
    is_member = f"{_own('AcctGroup')} == AcctGroup && {real}"
    settled = f"{holds('AcctGroup', _own('AcctGroup'))} && {holds(whole, _CHARGED)} && {real}"
    charge = f"EVALSET {whole} strcat({_CHARGED})"
    has_none = f'({default} ?: "{NO_GROUP}") == "{NO_GROUP}"'
    no_group = sentence(
        "{user} is in no accounting group. Ask an admin: `kuntur group list` names them.", user="Owner"
    )
    not_theirs = sentence(
        "{user} is not in the accounting group {asked}. Set accounting_group to one of: {own}.",
        user="Owner",
        asked="unparse(AcctGroup)",
        own=f"string({_own()})",
    )
    return "".join(
        [
            change("NamedGroup", f"{given(whole)} && !{named}", f"EVALSET AcctGroup {in_whole}"),
            change(
                "Charge",
                f"{named} && ({settled}) =!= true && {is_member}",
                f"EVALSET AcctGroup {_own('AcctGroup')}",
                charge,
            ),
            change("DefaultGroup", f"!{named} && !{given(whole)}", f"EVALSET AcctGroup {default}", charge),
            change("GroupUser", "(AcctGroupUser ?: Owner) =!= Owner", "EVALSET AcctGroupUser Owner"),
            check(
                "Member",
                f"{IS_PATTERN} ? ({named} ? {is_member} : !({has_none})) : {settled}",
                f"{has_none} ? {no_group} : {not_theirs}",
            ),
            locked("AccountingGroup AcctGroup AcctGroupUser"),
        ]
    )


def exactness_knobs(config: PolicyConfig) -> str:
    """For the schedd. At one job in each of HTCondor's usual cycles, a wide node would never fill."""
    if config.exact_quotas is False:
        return ""
    knob = "CLAIM_PARTITIONABLE_LEFTOVERS"
    is_exact = config.exact_quotas or not all(group.surplus for group in config.groups.values())
    if_slow = f"($({knob})) && ($(NEGOTIATOR_INTERVAL)) > {_QUICK_CYCLE}"
    return render({f"SCHEDD.{knob}": "false" if is_exact else if_slow})


def share_key(group: str) -> str:
    return f"share.{group}"


def quota_knobs(config: PolicyConfig) -> str:
    """For the negotiator."""
    shares = Roster(config).shares()
    # Or else a group's own jobs and its subgroups' could each fill the whole of its quota.
    knobs: dict[str, object] = {"NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION": "false"}
    for name, group in config.groups.items():
        if group.cores is None:
            knobs[f"GROUP_QUOTA_DYNAMIC_{name}"] = looked_up(share_key(name), shares[name])
        else:
            knobs[f"GROUP_QUOTA_{name}"] = group.cores
        knobs[f"GROUP_ACCEPT_SURPLUS_{name}"] = str(group.surplus).lower()
        # Quotas are rounded down. Without this the cores left over would idle: in a small pool, all of them.
        is_free = all(config.groups[each].surplus for each in lineage(name))
        knobs[f"GROUP_AUTOREGROUP_{name}"] = str(is_free).lower()
    return extended("GROUP_NAMES", *config.groups) + render(knobs)
