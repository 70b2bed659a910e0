"""ARC's authgroups, as conditions on a client."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from kuntur.condor.expr_literals import literal
from kuntur.core.errors import BadInputError
from kuntur.importers.access import ANY_CA, ANY_ISSUER, Who, overlap
from kuntur.importers.arc_conf import ArcConf, Option
from kuntur.importers.draft import Draft, Origin, lines_of


@dataclass
class Group:
    members: list[Who] = field(default_factory=list)  # certainly in it, unless excluded
    excluded: list[tuple[Origin, Who]] = field(default_factory=list)
    perhaps: list[Who] = field(default_factory=list)  # whom the rules that Kuntur lacks could add
    files: list[Option] = field(default_factory=list)  # of DNs that are in it


class Groups:
    def __init__(self, conf: ArcConf, draft: Draft) -> None:
        self._draft = draft
        self._groups: dict[str, Group] = {}
        self.audiences: dict[str, dict[str, Origin]] = {}  # by issuer
        self._lists = {name: conf.one("outfile", f"userlist:{name}") for name in conf.named("userlist")}
        for name in conf.named("authgroup"):
            group = Group()
            for rule in conf.all(f"authgroup:{name}"):
                self._add(group, rule)
            self._groups[name] = group

    def get(self, origin: Origin, name: str) -> Group:
        if name not in self._groups:
            self._draft.note(origin, f'the authgroup "{name}" is not defined before this, so nobody is in it')
        return self._groups.get(name, Group())

    def _add(self, group: Group, rule: Option) -> None:
        found = self._matched(rule)
        if rule.key.startswith("-"):
            everyone = [*found.members, *found.perhaps, *self.listed(found, unread={"issuer": ANY_CA})]
            group.excluded += [(rule.origin, who) for who in everyone]
        else:
            for part in ("members", "excluded", "perhaps", "files"):
                getattr(group, part).extend(
                    each for each in getattr(found, part) if each not in getattr(group, part)
                )

    def _matched(self, rule: Option) -> Group:
        kind, words = rule.key.lstrip("+-"), rule.words()
        if kind == "all":
            return Group([{}] if rule.value.lower() == "yes" else [])
        if kind == "file":
            return Group(files=[rule])
        if kind == "userlist" and all(files := [self._lists.get(name) for name in words]):
            return Group(files=[file for file in files if file])
        if kind == "authgroup":
            parts = [self.get(rule.origin, name) for name in words]
            return Group(*([each for part in parts for each in getattr(part, key)] for key in vars(Group())))
        who = None
        if kind == "subject" and rule.value.startswith("/"):
            who = {"issuer": ANY_CA, "subject": rule.value}
        elif kind == "voms" and len(words) == 4:
            who = _voms(*words)
        elif kind == "authtokens" and len(words) == 5:
            who = self._token(rule.origin, *words)
        elif kind == "authtokensgen":
            who = self._claims(rule)
        if who and not any(re.search(r"[*?]", word) and word != "*" for word in words):
            return Group([who])
        self._draft.note(
            rule.origin, f"this {kind} rule has no counterpart: it admits nobody, and may deny more"
        )
        return Group(perhaps=[who or {"issuer": ANY_ISSUER} if kind.startswith("authtokens") else who or {}])

    def _token(self, origin: Origin, subject: str, issuer: str, audience: str, scope: str, group: str) -> Who:
        if issuer == "*":
            self._draft.note(
                origin, "Kuntur trusts only issuers that are named; add them to identity.issuers"
            )
        self.audiences.setdefault(issuer, {}).setdefault(audience, origin)
        conditions = {"subject": subject, "scope": scope, "group": group}
        return {"issuer": ANY_ISSUER if issuer == "*" else issuer} | _given(conditions)

    def _claims(self, rule: Option) -> Who | None:
        """Only a conjunction of equalities."""
        claims = dict.fromkeys(("sub", "iss", "aud", "scope", "wlcg.groups"), "*")
        for term in rule.value.split("&"):
            pair = re.fullmatch(r"""[\s(]*([\w.]+)\s*=\s*(["']?)([^\s"'()|^!~*?=]+)\2[\s)]*""", term)
            if not pair or claims.get(pair[1]) != "*":
                return None
            claims[pair[1]] = pair[3]
        return self._token(rule.origin, *claims.values())

    def listed(self, group: Group, unread: Who | None = None) -> list[Who]:
        """The DNs in its files. `unread` stands for those of a file that cannot be read."""
        found = []
        for file in group.files:
            entries = self.entries(file.origin, file.value)
            found += [who for who, _ in entries] if entries is not None else [unread] if unread else []
        return found

    def entries(self, origin: Origin, file: str) -> list[tuple[Who, str]] | None:
        """Of a file like a grid-mapfile."""
        try:
            lines = lines_of(Path(file))
        except BadInputError as error:
            self._draft.note(origin, f"not carried over: {error}")
            return None
        self._draft.note(origin, f"the DNs now in {file} are copied; later changes to it will have no effect")
        found = []
        for place, line in lines:
            if entry := re.match(r'(?:"(/[^"*?]+)"|(/[^\s*?]+)(?!\S))\s*([^\s,:]*)', line):
                found.append(({"issuer": ANY_CA, "subject": entry[1] or entry[2]}, entry[3]))
            elif line and not line.startswith("#"):
                self._draft.note(place, "not carried over: expected a DN without * or ?")
        return found

    def expression(self, group: Group, *, denying: bool) -> str:
        """For a route. In doubt, a client is in the group only when it is `denying`."""
        members = [*group.members, *self.listed(group, {"issuer": ANY_CA} if denying else None)]
        if denying:
            return _any_of([*members, *group.perhaps])
        excluded = [who for _, who in group.excluded if any(overlap(who, member) for member in members)]
        return _any_of(members) + (f" && !{_any_of(excluded)}" if excluded else "")


def _given(conditions: Who) -> Who:
    return {key: value for key, value in conditions.items() if value != "*"}


def _voms(vo: str, group: str, role: str, capability: str) -> Who | None:
    if group != "*" and not group.startswith("/"):
        return None
    fqan = "*"
    if (group, role, capability) != ("*", "*", "*"):
        fqan = f"{'/*' if group == '*' else group}/Role={role or 'NULL'}"
        fqan += "" if capability in ("*", "", "NULL") else f"/Capability={capability}"
    return {"issuer": ANY_CA} | (_given({"vo": vo, "group": fqan}) or {"group": "/*"})


def _any_of(clients: list[Who]) -> str:
    return "(" + (" || ".join(dict.fromkeys(map(_all_of, clients))) or "false") + ")"


def _all_of(who: Who) -> str:
    by_certificate = who.get("issuer") == ANY_CA
    attributes = {
        "issuer": "AuthTokenIssuer",
        "subject": "x509userproxysubject" if by_certificate else "AuthTokenSubject",
        "vo": "x509UserProxyVOName",
        "group": "x509UserProxyFQAN" if by_certificate else "AuthTokenGroups",
        "scope": "AuthTokenScopes",
    }
    clauses = []
    for key, pattern in who.items():
        if pattern in (ANY_CA, ANY_ISSUER) and key == "issuer":
            if len(who) == 1:
                clauses.append(f"{attributes['subject']} isnt undefined")
        elif key in ("group", "scope") or re.search(r"[*?]", pattern):
            inner = re.escape(pattern).replace(r"\*", "[^,]*").replace(r"\?", ".")
            whole = literal(f"(^|,){inner}(/Capability=[^,]*)?(,|$)")
            clauses.append(f"regexp({whole}, {attributes[key]}) =?= true")
        else:
            clauses.append(f"{attributes[key]} =?= {literal(pattern)}")
    return " && ".join(clauses) or "true"
