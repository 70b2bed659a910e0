"""Who may use each entry, when, and within which limits."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from kuntur.core.accounts import account_exists
from kuntur.core.errors import BadInputError
from kuntur.importers.draft import free_name, lines_of
from kuntur.importers.glideinwms.documents import Node
from kuntur.importers.glideinwms.entries import Imported
from kuntur.importers.glideinwms.layout import Block, Off
from kuntur.importers.glideinwms.report import Report, Table

# Kuntur's key, glideinWMS's attribute, and its defaults for an entry and for a frontend.
_LIMITS = (("max_pilots", "glideins", 10000, 5000), ("max_queued", "idle", 2000, 100))


def is_allowed(entry: Imported, vo: str, classes: Sequence[str]) -> bool:
    """Kuntur has no security classes, so a VO needs leave for all of its own."""
    rows = entry.node.all("allow_frontends/allow_frontend")
    allowed = {row.get("security_class", "All") for row in rows if row.get("name") == vo}
    if not rows or "All" in allowed or (allowed and allowed >= set(classes)):
        return True
    if allowed:
        entry.subject.note(f"closed to {vo}, for only some of its security classes were allowed")
    return False


def _limit(entry: Imported, vo: str | None, name: str, usual: int, factories: int) -> int:
    """The entry's own limit, or with a `vo` that frontend's."""
    limits = entry.node.one("config/max_jobs")
    rows = [
        row for row in limits.all("per_frontends/per_frontend") if row.get("name").partition(":")[0] == vo
    ]
    general = limits.one("per_entry" if vo is None else "default_per_frontend").number(name, usual)
    figure = min((row.number(name, usual) for row in rows), default=general)
    return figure // max(limits.number("num_factories", factories), 1)


def carry_access(
    factory: Node, entries: Mapping[str, Imported], local: str | None, report: Report
) -> list[Block]:
    """Sets the entries' limits. Returns a table for each frontend other than the `local` one."""
    factories = factory.one("submit").number("num_factories", 1)
    remote = [node for node in factory.all("security/frontends/frontend") if node.need("name") != local]
    vos = [*([local] if local else []), *(node.need("name") for node in remote)]
    served: dict[str, Table] = {vo: {} for vo in vos}
    for key, name, for_entry, for_vo in _LIMITS:
        whole = {at: _limit(entry, None, name, for_entry, factories) for at, entry in entries.items()}
        shares = {
            vo: {
                at: min(whole[at], _limit(entry, vo, name, for_vo, factories))
                for at, entry in entries.items()
            }
            for vo in vos or [""]
        }
        if len(vos) == 1:  # then its limit is the entry's
            whole = shares[vos[0]]
        for at, entry in entries.items():
            entry.table[key] = whole[at]
        for vo, share in shares.items():
            tighter = Counter(share[at] for at in entries if share[at] < whole[at])
            usual = tighter.most_common(1)[0][0] if tighter and vo not in (local, "") else None
            if usual is not None:
                served[vo][f"{key}_per_entry"] = usual
            for at, entry in entries.items():
                if share[at] != (whole[at] if usual is None else min(usual, whole[at])):
                    entry.subject.note(
                        f"a frontend's limit here changes, for it has one {key}_per_entry for all entries"
                    )
    for entry in entries.values():
        for row in entry.node.all("allow_frontends/allow_frontend"):
            if row.get("name") not in vos:
                entry.subject.note(
                    f"was only for listed frontends, such as {row.get('name')}; see frontends.NAME.entries"
                )
        entry.node.one("allow_frontends").dismiss()
    accounts: list[str] = []
    return [_served(node, served[node.need("name")], entries, accounts, report) for node in remote]


def _served(
    node: Node, table: Table, entries: Mapping[str, Imported], accounts: list[str], report: Report
) -> Block:
    vo = node.need("name")
    subject = report.about(node, "frontend", vo)
    classes = {
        row.get("name", "frontend"): row.get("username")
        for row in node.all("security_classes/security_class")
    }
    allowed = [name for name, entry in entries.items() if is_allowed(entry, vo, list(classes))]
    if len(allowed) < len(entries):
        table["entries"] = allowed
    if len(users := [user for user in dict.fromkeys(classes.values()) if user]) > 1:
        subject.note("its security classes now share one account")
    if users and users[0] not in accounts and os.getuid() == 0 and account_exists(users[0]):
        accounts.append(users[0])
        table["account"] = users[0]
    elif users:
        subject.note(
            "`account` is commented out: it must be on this host and no other frontend's, and needs root"
        )
        table["account"] = Off(users[0])
    subject.note("must run Kuntur too, with a token from `kuntur vo invite`")
    node.dismiss()
    return Block(("factory", "frontends", free_name(vo, ())), table)


def carry_downtimes(file: Path, entries: Mapping[str, Imported], report: Report) -> None:
    """Periods that are over are left out."""
    now = datetime.now(UTC)
    for origin, line in lines_of(file):
        if not (words := line.partition("#")[0].split()):
            continue
        end, place, vo, security_class = [*words[1:5], *["None", "factory", "All", "All"][len(words) - 1 :]]
        try:
            period = {
                key: _moment(text) for key, text in (("start", words[0]), ("end", end)) if text != "None"
            }
        except (ValueError, OverflowError, OSError):
            raise BadInputError(
                f"{origin}: a downtime starts with two times, such as 2030-01-31T08:00:00Z"
            ) from None
        if "end" in period and period["end"] <= max(now, period.get("start", now)):
            continue
        if "frontend" in file.name.lower() or (vo, security_class) != ("All", "All"):
            report.add(
                origin, "this downtime is left out, for Kuntur's are for an entry and all its frontends"
            )
            continue
        reason = " ".join(line.partition("#")[2].split())
        for entry in entries.values():
            if place in ("factory", "All", entry.subject.name):
                entry.table.setdefault("downtimes", []).append(
                    period | ({"reason": reason} if reason else {})
                )


def _moment(text: str) -> datetime:
    """One without an offset is in this host's time, as for glideinWMS."""
    moment = datetime.fromtimestamp(int(text), UTC) if text.isdecimal() else datetime.fromisoformat(text)
    return moment.astimezone(UTC)
