"""Who may submit to an ARC CE, and as which account."""

import re
from pathlib import Path

from kuntur.core.errors import BadInputError
from kuntur.importers.access import ANY_CA, Access, Clients, Who, both, covers, overlap
from kuntur.importers.arc_conf import ArcConf, Option
from kuntur.importers.arc_groups import Group, Groups
from kuntur.importers.draft import Draft, lines_of

_POLICIES = {"policy_on_nomap": "stop", "policy_on_map": "stop", "policy_on_nogroup": "continue"}


class Mapping:
    """In ARC a client must pass allowaccess and then be mapped. In Kuntur one rule says both."""

    def __init__(self, conf: ArcConf, groups: Groups, draft: Draft) -> None:
        self._conf, self._groups, self._draft = conf, groups, draft
        self._identity = draft.table("gateway", "identity")
        self._access = Access(draft)
        self._gate = Access(draft)
        self._gate_files: list[Option] = []  # not yet in `_gate`
        self._policies = dict(_POLICIES)

    def carry(self) -> None:
        self._read_gate()
        rules = self._conf.all("mapping")
        for rule in rules:
            if rule.key in _POLICIES:
                self._policies[rule.key] = rule.value.lower()
                if (rule.key, rule.value.lower()) == ("policy_on_map", "continue"):
                    self._draft.note(rule.origin, "in Kuntur the first rule that fits gives the account")
                continue
            name, *target = rule.words() or [""]
            if not rule.key.startswith("map_") or not target:
                self._draft.note(rule.origin, f"{rule.key} is not carried over")
                continue
            self._map(rule, self._groups.get(rule.origin, name), target, is_last=rule is rules[-1])
            if self._policies["policy_on_nogroup"] == "stop":
                self._access.close(rule.origin, {})
        self._access.write()
        self._audiences()
        if not self._identity.keys() & {"map", "grid_mapfile", "callout"}:
            origin = self._conf.origins.get("mapping") or self._conf.start
            self._draft.note(origin, "no client is mapped to an account, so nobody can submit")

    def _read_gate(self) -> None:
        block = next((name for name in ("arex/ws/jobs", "gridftpd/jobs") if name in self._conf.blocks), None)
        rules = self._conf.all(block or "", "allowaccess", "denyaccess")
        if not rules:
            self._gate.allowed.add({}, "")
        if not block:
            origin = self._conf.start
            self._draft.note(
                origin, "there is no [arex/ws/jobs]; Kuntur will take jobs from all who are mapped"
            )
        for rule in rules:
            for name in rule.words():
                group = self._groups.get(rule.origin, name)
                if rule.key == "denyaccess":
                    for file in group.files:
                        self._identity.setdefault("ban_files", []).append(file.value)
                    for who in (*group.members, *group.perhaps):
                        self._gate.deny(rule.origin, who)
                elif group.files and not (group.members or group.excluded) and len(rules) == 1:
                    self._gate_files += group.files
                else:
                    for who in self._members(group, self._gate):
                        self._gate.allow(rule.origin, who, "unmapped")

    def _members(self, group: Group, access: Access) -> list[Who]:
        """A rule cannot say "except", so the exceptions are mapped already, banned, or spoil the rule."""
        members = [*group.members, *self._groups.listed(group)]
        for origin, who in group.excluded:
            touched = [member for member in members if overlap(who, member)]
            if not touched or any(covers(earlier, who) for earlier, _ in access.allowed.near(who)):
                continue
            if "subject" in who and who.keys() == {"issuer", "subject"}:
                access.deny(origin, who)
                self._draft.note(origin, "whom this rule keeps out of one authgroup is now banned altogether")
            else:
                members = [member for member in members if member not in touched]
                self._draft.note(
                    origin, "no map rule can make this exception, so the rules that it limits are left out"
                )
        return members

    def _map(self, rule: Option, group: Group, target: list[str], is_last: bool) -> None:
        def only_those_in(file: str) -> bool:
            listed = [each.value for each in group.files]
            return not group.excluded and ({} in group.members or file in listed)

        is_open = any(not who for who, _ in self._gate.allowed.entries)
        if rule.key == "map_with_file":
            passes = is_open or target[0] in [file.value for file in self._gate_files]
            if is_last and passes and only_those_in(target[0]) and not self._access.has_closed:
                self._identity["grid_mapfile"] = target[0]
                return
            entries = Clients(self._groups.entries(rule.origin, target[0]) or [])
            for member in self._members(group, self._access):
                for who, account in entries.near(member):
                    if joined := both(member, who):
                        self._admit(rule, joined, account)
            if self._policies["policy_on_nomap"] == "stop":
                for who in (*group.members, *group.perhaps):
                    self._access.close(rule.origin, who)
        elif rule.key == "map_with_plugin" and is_open and is_last and only_those_in("") and self._is_first():
            self._draft.put(rule.origin, "gateway", "identity", "callout", value=_callout(target))
        elif shared := self._account(rule, target[0]):
            for who in self._members(group, self._access):
                self._admit(rule, who, shared)
            if not group.perhaps:
                return
            self._draft.note(
                rule.origin, "some of this authgroup may now get their account from a later rule"
            )
        else:
            for who in (*group.members, *group.perhaps, *([{"issuer": ANY_CA}] if group.files else [])):
                self._access.close(rule.origin, who)

    def _is_first(self) -> bool:
        return not self._access.allowed.entries and not self._access.has_closed

    def _admit(self, rule: Option, who: Who, account: str) -> None:
        for listed in self._groups.listed(Group(files=self._gate_files)):
            self._gate.allow(rule.origin, listed, "unmapped")
        self._gate_files = []
        gates = [gate for gate, _ in self._gate.allowed.near(who)]
        if any(covers(gate, who) for gate in gates):
            self._access.allow(rule.origin, who, account)
            return
        joined = [each for gate in gates if (each := both(who, gate)) is not None]
        for each in joined:
            self._access.allow(rule.origin, each, account)
        if not joined:
            self._draft.note(rule.origin, "left out for clients that no allowaccess is known to admit")

    def _account(self, rule: Option, target: str) -> str | None:
        if rule.key == "map_to_user":
            account, _, unix_group = target.partition(":")
            if unix_group not in ("", account):
                self._draft.note(rule.origin, f"jobs get the groups of {account}, and not {unix_group}")
            return account
        if rule.key != "map_to_pool":
            self._draft.note(
                rule.origin, f"{rule.key} is not carried over; see identity.callout and voms_mapfile"
            )
            return None
        try:
            names = [line for _, line in lines_of(Path(target, "pool")) if line]
        except BadInputError as error:
            self._draft.note(rule.origin, f"not carried over: {error}")
            return None
        stems = {found and found[1] for found in (re.fullmatch(r"(.*\D)\d+", name) for name in names)}
        if len(stems) != 1 or not (stem := stems.pop()):
            self._draft.note(rule.origin, "not carried over: a pool's accounts are one name with numbers")
            return None
        self._draft.note(rule.origin, f"the pool is now every account {stem}NUMBER, and leases start afresh")
        return f".{stem}"

    def _audiences(self) -> None:
        for issuer in self._identity.get("issuers", {}).values():
            wanted = self._groups.audiences.get(issuer["url"], {})
            if named := [audience for audience in wanted if audience != "*"]:
                issuer["audience"] = named
            if "*" in wanted:
                self._draft.note(
                    wanted["*"], "tokens must now be for this gateway; see the issuer's audience"
                )
            if len(named) > 1:
                self._draft.note(
                    wanted[named[1]], "each audience of this issuer now counts for all its rules"
                )
            if wanted and "authtokens" not in self._conf.blocks:
                origin = next(iter(wanted.values()))
                self._draft.note(origin, "this issuer is now trusted; ARC 6 without [authtokens] ignored it")


def _callout(words: list[str]) -> dict[str, object]:
    return {"argv": words[1:], "timeout": words[0]}
