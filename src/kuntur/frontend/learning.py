"""What each entry's nodes are like, as its past pilots told."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kuntur.condor.ads import Ad, Expr
from kuntur.condor.expr import literal
from kuntur.condor.tools import Tools
from kuntur.core.messages import Offer
from kuntur.core.store import open_store
from kuntur.frontend.model import Slot

_MIGRATIONS = [
    """
    CREATE TABLE nodes (
        entry TEXT NOT NULL, machine TEXT NOT NULL, revision TEXT NOT NULL, seen REAL NOT NULL, ad TEXT NOT NULL,
        PRIMARY KEY (entry, machine)
    )
    """
]
NODES_KEPT = 5
_TRUSTED_FOR = 86400  # sites upgrade, so what no pilot has confirmed for this long is scouted again
_REFRESH_AFTER = 3600
_MOST_AT_ONCE = 200


def ad_from_json(values: Mapping[str, Any]) -> Ad:
    return {name: Expr(*value) if isinstance(value, list) else value for name, value in values.items()}


class Lessons:
    def __init__(self, path: Path) -> None:
        self._db = open_store(path, _MIGRATIONS)
        self._nodes: dict[str, dict[str, tuple[str, float, Ad]]] = {}
        self._asked: dict[str, float] = {}
        for entry, machine, revision, seen, ad in self._db.execute("SELECT * FROM nodes"):
            self._nodes.setdefault(entry, {})[machine] = (revision, seen, ad_from_json(json.loads(ad)))

    def about(self, offers: Sequence[Offer], now: float) -> dict[str, list[Ad]]:
        return {offer.name: ads for offer in offers if (ads := self._recent(offer, now - _TRUSTED_FOR))}

    def _recent(self, offer: Offer, since: float) -> list[Ad]:
        nodes = self._nodes.get(offer.name, {}).values()
        return [ad for revision, seen, ad in nodes if revision == offer.revision and seen > since]

    def learn(self, tools: Tools, offers: Sequence[Offer], slots: Sequence[Slot], now: float) -> None:
        """Fetch the whole ad of a few pilots, at entries that we know too little about."""
        room = {offer.name: NODES_KEPT - len(self._recent(offer, now - _REFRESH_AFTER)) for offer in offers}
        self._asked = {pilot: when for pilot, when in self._asked.items() if when > now - _REFRESH_AFTER}
        chosen: list[str] = []
        for slot in slots:
            if room.get(slot.entry, 0) > 0 and slot.pilot not in self._asked and len(chosen) < _MOST_AT_ONCE:
                room[slot.entry] -= 1
                chosen.append(slot.pilot)
        if not chosen:
            return
        among = f"member(KunturPilot, {{{', '.join(map(literal, chosen))}}})"
        ads = tools.ads("condor_status", constraint=f"PartitionableSlot && {among}")
        self._asked |= dict.fromkeys(chosen, now)
        revisions = {offer.name: offer.revision for offer in offers}
        with self._db:
            for ad in ads:
                entry = str(ad.get("GLIDEIN_Entry_Name"))
                if entry in revisions and ad.get("KunturRevision") == revisions[entry]:
                    self._keep(entry, str(ad.get("Machine")), revisions[entry], now, ad)

    def _keep(self, entry: str, machine: str, revision: str, now: float, ad: Ad) -> None:
        nodes = self._nodes.setdefault(entry, {})
        nodes[machine] = (revision, now, ad)
        row = [entry, machine, revision, now, json.dumps(dict(ad))]
        self._db.execute("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?, ?)", row)
        for oldest in sorted(nodes, key=lambda name: nodes[name][1])[:-NODES_KEPT]:
            del nodes[oldest]
            self._db.execute("DELETE FROM nodes WHERE entry = ? AND machine = ?", [entry, oldest])
