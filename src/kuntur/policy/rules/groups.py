"""Each job is charged to a group that its owner is in, and the negotiator divides the pool among them."""

from kuntur.pilot.knobs import render
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.maps import GROUPS, MEMBERS, NO_GROUP, looked_up
from kuntur.policy.rules.roster import Roster
from kuntur.policy.rules.terms import IS_PATTERN, change, check, extended, given, locked, plain_text, sentence

# The negotiator takes all before the last dot for the group.
_CHARGED = 'strcat(AcctGroup, ".", join("_", split(Owner, ".")))'


def _own(*preferred: str) -> str:
    """The owner's groups; with an argument, that one if it is among them, or else the default."""
    return "({} ?: {})".format(
        *(f'userMap("{name}", {", ".join(["Owner", *preferred])})' for name in (MEMBERS, GROUPS))
    )


def membership_knobs() -> str:
    """For the schedd. condor_submit writes a group as AcctGroup and AccountingGroup; older files set only the second."""
    default, whole = _own('""'), "AccountingGroup"
    named = (
        f"{whole} =?= AcctGroupUser || {whole} =?= Owner ? {default} : {_own(whole)} == {whole} ? {whole}"
        f' : substr({whole}, -size(Owner) - 1) == strcat(".", Owner) ? substr({whole}, 0, -size(Owner) - 1)'
        f' : regexp("[.]", {whole}) ? regexps("(.*)[.]", {whole}, "\\\\1") : {whole}'
    )
    is_member = f'{_own("AcctGroup")} == AcctGroup && AcctGroup != "{NO_GROUP}"'
    settled = (
        f"{plain_text('AcctGroup')} && {plain_text(whole)} && AcctGroup =?= {_own('AcctGroup')}"
        f" && {whole} =?= {_CHARGED}"
    )
    charge = f"EVALSET {whole} {_CHARGED}"
    unnamed = f"!{given('AcctGroup')}"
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
            change("DefaultGroup", f"{unnamed} && !{given(whole)}", f"EVALSET AcctGroup {default}", charge),
            change("NamedGroup", f"{unnamed} && {given(whole)}", f"EVALSET AcctGroup {named}"),
            change(
                "Charge",
                f"({settled}) =!= true && {is_member}",
                f"EVALSET AcctGroup {_own('AcctGroup')}",
                charge,
            ),
            change("GroupUser", "(AcctGroupUser ?: Owner) =!= Owner", "EVALSET AcctGroupUser Owner"),
            check(
                "Member",
                f'{IS_PATTERN} ? ({unnamed} ? !({has_none}) : {is_member}) : {settled} && AcctGroup != "{NO_GROUP}"',
                f"{has_none} ? {no_group} : {not_theirs}",
            ),
            locked("AccountingGroup AcctGroup AcctGroupUser"),
        ]
    )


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
    return extended("GROUP_NAMES", *config.groups) + render(knobs)
