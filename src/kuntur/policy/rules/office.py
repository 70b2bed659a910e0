"""Questions about groups, and changes to them, from a caller whom the kernel has named."""

import os
import pwd
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kuntur.core.accounts import account_exists
from kuntur.core.errors import BadInputError
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.journal import Entry, Journal
from kuntur.policy.rules.roster import Edit, NotAllowedError, Roster, lineage

_CHOICES_A_DAY = 20
_REFUSALS_KEPT = 1024**2  # bytes, in each of two files; anyone can cause them


class Office:
    def __init__(self, config: PolicyConfig, folder: Path) -> None:
        self.roster = Roster(config)
        self._journal = Journal((config.shared_folder or folder) / "changes.jsonl")
        self._refusals = [folder / "refused.jsonl", folder / "refused.old.jsonl"]
        self._day, self._choices = 0.0, Counter[int]()

    def catch_up(self) -> bool:
        """Whether anything was new."""
        entries = self._journal.news()
        for entry in entries:
            self.roster.take(entry)
        return bool(entries)

    def change(self, uid: int, edit: Edit) -> None:
        edit = edit.model_copy(update={"group": self.roster.named(edit.group)})
        caller = name_of(uid)
        if edit.action == "default" and not edit.users:
            edit = Edit(action="default", group=edit.group, users=(caller,))
        try:
            if not _owns_pool(uid):
                self.roster.require_allowed(caller, edit)
        except NotAllowedError as error:
            self._note_refusal(
                Entry.now(caller, edit.model_copy(update={"users": edit.users[:10]}), str(error))
            )
            raise
        if edit.action == "add" and (missing := [user for user in edit.users if not account_exists(user)]):
            raise BadInputError(f"this host has no account named {', '.join(missing[:10])}")
        with self._journal.locked():
            self.catch_up()
            self.roster.require_sound(edit)
            if edit.action == "remove":
                self._require_members(edit)
            if edit.action == "default" and not _owns_pool(uid):
                self._count_choice(uid)
            self._journal.append(Entry.now(caller, edit))
            self.catch_up()

    def _require_members(self, edit: Edit) -> None:
        groups = self.roster.by_user()
        if strangers := [
            user for user in edit.users if edit.group not in groups.get(user, self.roster.open_groups)
        ]:
            raise BadInputError(f"{edit.group} has no member named {', '.join(strangers[:10])}")

    def _count_choice(self, uid: int) -> None:
        """Anyone may choose a default, and each choice has the schedds read their configuration again."""
        today = time.time() // 86400
        if today != self._day:
            self._day, self._choices = today, Counter()
        self._choices[uid] += 1
        if self._choices[uid] > _CHOICES_A_DAY:
            raise BadInputError(f"a default can be chosen {_CHOICES_A_DAY} times a day; use accounting_group")

    def _note_refusal(self, entry: Entry) -> None:
        newer, older = self._refusals
        if newer.exists() and newer.stat().st_size > _REFUSALS_KEPT:
            newer.replace(older)
        Journal(newer).append(entry)

    def listing(self, user: str) -> dict[str, Any]:
        roster = self.roster
        by_user, shares = roster.by_user(), roster.shares()
        counts = Counter(name for groups in by_user.values() for name in groups)
        groups = [
            {
                "name": name,
                "share": shares.get(name),
                "share_changed": name in roster.changed_shares and name in shares,
                "cores": group.cores,
                "surplus": group.surplus,
                "open": name in roster.open_groups,
                "member_count": counts[name],
                "admins": group.admins,
            }
            for name, group in sorted(roster.groups.items(), key=lambda item: item[0].lower().split("."))
        ]
        return {"user": user, "user_groups": by_user.get(user, roster.open_groups), "groups": groups}

    def members(self, group: str) -> list[Mapping[str, object]]:
        """And those whom an admin took out."""
        roster, name = self.roster, self.roster.named(group)
        own = roster.groups[name]
        sources = {
            user: f"Unix group {each}"
            for each in own.unix_groups
            for user in roster.unix_members.get(each, ())
        }
        sources |= dict.fromkeys(own.members, "the file")
        changed = {user: is_in for (where, user), is_in in roster.changed_members.items() if where == name}
        sources |= {
            user: "an admin"
            for user, is_in in changed.items()
            if is_in or user in sources or name in roster.open_groups
        }
        return [
            {"user": user, "member": changed.get(user, True), "by": by}
            for user, by in sorted(sources.items())
        ]

    def trail(self, uid: int, group: str | None, most: int) -> list[Mapping[str, object]]:
        """The pool's admin sees it all; others, what they did, and what was done to the groups that they manage."""
        caller, top = name_of(uid), group and self.roster.named(group)
        entries = [entry for file in (self._journal.file, *self._refusals) for entry in Journal(file).news()]
        visible = (
            entry
            for entry in sorted(entries, key=lambda entry: entry.time)
            if (not top or top in lineage(entry.group))
            and (_owns_pool(uid) or entry.by == caller or self.roster.manages(caller, entry.group))
        )
        return [entry.model_dump(exclude={"format"}) for entry in list(visible)[-most:]]


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        raise NotAllowedError(f"user id {uid} has no name here") from None


def _owns_pool(uid: int) -> bool:
    return uid in (0, os.getuid())
