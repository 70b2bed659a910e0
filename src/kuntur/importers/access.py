"""Ordered rules that allow and deny, as Kuntur's map rules and bans. Where they differ, fewer clients get in."""

import re
from collections.abc import Iterable
from typing import Generic, TypeVar

from kuntur.auth.config import IssuerConfig, MapRule
from kuntur.auth.mapfiles import pattern_problem
from kuntur.auth.names import comparable, glob
from kuntur.importers.draft import Draft, Origin, cause_of, free_name

T = TypeVar("T")
Who = dict[str, str]  # a map rule's conditions; with none, everyone
ANY_CA = "/*"
ANY_ISSUER = "https://*"


def covers(wide: Who, narrow: Who) -> bool:
    return all(
        key in narrow and (narrow[key] == pattern or glob(pattern).match(narrow[key]))
        for key, pattern in wide.items()
    )


def overlap(one: Who, other: Who) -> bool:
    """False only if no client can fit both."""
    for key in {"issuer", "subject", "vo"}.intersection(one, other):
        this, that = (re.split(r"([*?])", comparable(who[key]).lower() + "\n")[0] for who in (one, other))
        if not this.startswith(that) and not that.startswith(this):
            return False
    return True


def both(one: Who, other: Who) -> Who | None:
    """None if no one rule can say it."""
    joined = other | one
    for key in one.keys() & other.keys():
        if covers({key: one[key]}, other):
            joined[key] = other[key]
        elif not covers({key: other[key]}, one):
            return None
    return joined


class Clients(Generic[T]):
    """In order, each with a value. A list of thousands of DNs is searched by the DN."""

    def __init__(self, entries: Iterable[tuple[Who, T]] = ()) -> None:
        self.entries: list[tuple[Who, T]] = []
        self._places: dict[str, list[int]] = {}
        for who, value in entries:
            self.add(who, value)

    def add(self, who: Who, value: T) -> None:
        self._places.setdefault(_one_subject(who), []).append(len(self.entries))
        self.entries.append((who, value))

    def near(self, who: Who) -> list[tuple[Who, T]]:
        """At least those that overlap."""
        if not (subject := _one_subject(who)):
            return self.entries
        return [
            self.entries[place] for place in sorted(self._places.get("", []) + self._places.get(subject, []))
        ]


def _one_subject(who: Who) -> str:
    subject = who.get("subject", "*")
    return "" if "*" in subject or "?" in subject else comparable(subject).lower()


def _ban_patterns(who: Who) -> list[str]:
    """They fit exactly these clients, or there are none."""
    named = {key: pattern for key, pattern in who.items() if pattern not in ("*", ANY_CA)}
    if named.keys() == {"subject"}:
        return [named["subject"]]
    if named.keys() == {"vo"}:
        return [f"/{named['vo']}", f"/{named['vo']}/*"]
    if named.keys() - {"vo"} == {"group"}:
        return [named["group"].replace("/*/", f"/{named.get('vo', '')}*/", 1)]
    if "issuer" in named and named.keys() <= {"issuer", "subject"}:
        return [f"{named['issuer']},{named.get('subject', '*')}"]
    return []


class Access:
    """The first rule that fits a client decides."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.allowed: Clients[str] = Clients()
        self._closed: Clients[Origin] = Clients()

    @property
    def has_closed(self) -> bool:
        return bool(self._closed.entries)

    def allow(self, origin: Origin, who: Who, account: str) -> None:
        if closed := next((place for denied, place in self._closed.near(who) if overlap(denied, who)), None):
            self._draft.note(origin, f"left out, as it could admit clients that {closed} keeps out")
            return
        try:
            MapRule.model_validate(who | {"issuer": ANY_CA, "account": account})
            if (issuer := who.get("issuer", ANY_CA)) not in (ANY_CA, ANY_ISSUER):
                IssuerConfig(url=issuer)
        except ValueError as error:
            self._draft.note(origin, f"not carried over: {cause_of(error)}")
            return
        self.allowed.add(who, account)

    def deny(self, origin: Origin, who: Who) -> None:
        """A ban also beats earlier rules, so one that would swallow them only closes the later ones."""
        patterns = _ban_patterns(who)
        swallows = any(covers(who, earlier) and who != earlier for earlier, _ in self.allowed.near(who))
        if patterns and not swallows and not any(map(pattern_problem, patterns)):
            self._draft.bans |= dict.fromkeys(patterns)
        else:
            self.close(origin, who)

    def close(self, origin: Origin, who: Who) -> None:
        """No later rule may admit any of these."""
        self._closed.add(who, origin)

    def write(self) -> None:
        identity = self._draft.table("gateway", "identity")
        names: dict[str, str] = {}
        rules: dict[str, Who] = {}
        for who, account in self.allowed.entries:
            rule = {key: pattern for key, pattern in who.items() if pattern != "*"}
            if (url := rule.get("issuer", ANY_CA)) not in (ANY_CA, ANY_ISSUER):
                if url not in names:
                    names[url] = free_name(url.split("/")[2].replace(".", "-"), list(names.values()))
                    identity.setdefault("issuers", {})[names[url]] = {"url": url}
                rule["issuer"] = names[url]
            rules.setdefault(repr(sorted(rule.items())), rule | {"account": account})
        if rules:
            identity["map"] = list(rules.values())
