"""Who is in which group, and each group's share: the file's word, and then the admins' changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Literal

from pydantic import BaseModel, Field

from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.policy.rules.config import EVERYONE, PolicyConfig, Share, User, format_share, parent_of
from kuntur.policy.rules.maps import ANYONE, NO_GROUP

MOST_USERS = 20_000


class Edit(BaseModel):
    action: Literal["add", "remove", "share", "default", "reset"]
    group: str = Field(max_length=200)
    users: tuple[User, ...] = Field(default=(), max_length=MOST_USERS)
    share: Share | None = None


class NotAllowedError(KunturError):
    """The caller is not an admin of that."""


def lineage(group: str) -> list[str]:
    """It, and the groups above it."""
    return [group, *lineage(parent_of(group))] if group else []


class Roster:
    def __init__(self, config: PolicyConfig) -> None:
        self.groups = config.groups
        self.unix_members: Mapping[str, Iterable[str]] = {}
        self.changed_shares: dict[str, float] = {}
        self.changed_members: dict[tuple[str, str], bool] = {}  # by group and user, the oldest first
        self._defaults = dict(config.default_groups)
        self._names = {name.lower(): name for name in self.groups}
        self.open_groups = [name for name, group in self.groups.items() if EVERYONE in group.members]

    def named(self, group: str) -> str:
        if group.lower() not in self._names:
            raise BadInputError(unknown("group", group, self.groups))
        return self._names[group.lower()]

    def take(self, edit: Edit) -> None:
        """One for a group that has left the file waits for its return."""
        group = self._names.get(edit.group.lower())
        if group is None:
            return
        if edit.action == "default":
            self._defaults |= dict.fromkeys(edit.users, group)
        elif edit.action == "share":
            self.changed_shares[group] = edit.share or 0.0
        elif edit.action == "reset":
            self.changed_shares.pop(group, None)
            self.changed_members = {
                key: is_in for key, is_in in self.changed_members.items() if key[0] != group
            }
        else:
            self.changed_members |= {(group, user): edit.action == "add" for user in edit.users}

    def by_user(self) -> dict[str, list[str]]:
        """The groups of each account that is named anywhere, its default first. The rest have the open groups."""
        found: dict[str, dict[str, None]] = defaultdict(dict, {user: {} for user in self._defaults})
        for name, group in self.groups.items():
            unix = (user for each in group.unix_groups for user in self.unix_members.get(each, ()))
            for user in (*group.members, *unix):
                found[user][name] = None
        found.pop(EVERYONE, None)
        # These come after the file's, so that an admin cannot take over the default of another group's member.
        for name, user in self.changed_members:
            found[user][name] = None
        return {user: self._in_force(user, [*own, *self.open_groups]) for user, own in found.items()}

    def _in_force(self, user: str, groups: list[str]) -> list[str]:
        kept = (name for name in dict.fromkeys(groups) if self.changed_members.get((name, user), True))
        return sorted(kept, key=lambda name: name != self._defaults.get(user))

    def member_map(self) -> dict[str, str]:
        everyone = {**self.by_user(), ANYONE: self.open_groups}
        return {user: ",".join(groups) or NO_GROUP for user, groups in everyone.items()}

    def stated_share(self, group: str) -> float | None:
        return self.changed_shares.get(group, self.groups[group].share)

    def shares(self) -> dict[str, float]:
        """Of the groups that have no fixed quota, each as a part of its parent's."""
        families: dict[str, dict[str, float | None]] = defaultdict(dict)
        for name, group in self.groups.items():
            if group.cores is None:
                families[parent_of(name)][name] = self.stated_share(name)
        shares: dict[str, float] = {}
        for family in families.values():
            stated = [Fraction(str(share)) for share in family.values() if share is not None]
            rest = float(max(1 - sum(stated), 0) / Fraction(max(len(family) - len(stated), 1)))
            shares |= {name: rest if share is None else share for name, share in family.items()}
        return shares

    def manages(self, user: str, group: str) -> bool:
        return any(user in self.groups[name].admins for name in lineage(group) if name in self.groups)

    def require_allowed(self, caller: str, edit: Edit) -> None:
        """For anyone but the pool's own admin."""
        if edit.action == "default":
            if edit.users != (caller,):
                raise NotAllowedError(f"{caller} may not choose the default group of another account")
        elif edit.action in ("add", "remove"):
            if not self.manages(caller, edit.group):
                raise NotAllowedError(f"{caller} is not an admin of {edit.group}, or of a group above it")
        elif not self.manages(caller, parent_of(edit.group)):
            raise NotAllowedError(
                f"that is for an admin of a group above {edit.group}, and {caller} is not one"
            )

    def require_sound(self, edit: Edit) -> None:
        group = self.groups[edit.group]
        if edit.action == "default":
            groups = self.by_user()
            for user in edit.users:
                if edit.group not in groups.get(user, self.open_groups):
                    raise BadInputError(f"{user} is not in {edit.group}")
        if edit.action == "share" and (edit.share is None or group.cores is not None):
            raise BadInputError(
                f"{edit.group} has a fixed quota, which only the file sets"
                if edit.share is not None
                else "the share is missing"
            )
        if edit.action in ("share", "reset"):
            parent, wanted = parent_of(edit.group), edit.share if edit.action == "share" else group.share
            others = (name for name in self.groups if parent_of(name) == parent and name != edit.group)
            left = round(1 - sum(self.stated_share(name) or 0 for name in others), 6)
            if (wanted or 0) > max(left, self.stated_share(edit.group) or 0):
                raise BadInputError(
                    f"the groups beside {edit.group} leave it {format_share(max(left, 0))}; lower their shares first"
                )
