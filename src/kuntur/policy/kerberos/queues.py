"""What this host's schedds know of the jobs that want a ticket."""

import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from kuntur.condor.adfiles import parse_ads
from kuntur.condor.expr_literals import literal
from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError

HOLD_SUBCODE = 88
_WANTS = "SendCredential =?= true"
# A job that runs on the submit host or at another site gets no ticket from HTCondor, so it need not wait for one.
_WAITING = f"{_WANTS} && JobStatus == 1 && !member(JobUniverse, {{7, 9, 12}})"
_HELD = f"JobStatus == 5 && HoldReasonCode =?= 1 && HoldReasonSubCode =?= {HOLD_SUBCODE}"
_QUEUED = f"{_WANTS} && JobStatus != 3 && JobStatus != 4"
_RUNNING = f"{_WANTS} && member(JobStatus, {{2, 6, 7}})"
_TRUSTED_FOR = 5


class Queues:
    def __init__(self, tools: Tools, address_files: Callable[[], Iterable[str]]) -> None:
        self._tools, self._address_files = tools, address_files
        self._lock = threading.Lock()
        self._placed, self._read, self._next_read = set[tuple[str, str]](), 0.0, 0.0

    def _at(self, file: str, tool: str, *arguments: str) -> str:
        """By its address file alone: the collector may be down, and other settings may name another schedd."""
        if not Path(file).exists():
            raise KunturError(f"the schedd of {file} is not running")
        blanks = [
            f"_CONDOR_SCHEDD_{name}=" for name in ("HOST", "NAME", "DAEMON_AD_FILE", "SUPER_ADDRESS_FILE")
        ]
        return self._tools.run(
            tool, *arguments, prefix=["env", f"_CONDOR_SCHEDD_ADDRESS_FILE={file}", *blanks]
        )

    def _rows(self, file: str, constraint: str, *attributes: str) -> list[list[str]]:
        """One for each distinct set of values."""
        # The schedd tests each group against the constraint too, and a group lacks most attributes.
        query = ["-allusers", "-group-by", "-constraint", f"MyType is undefined || ({constraint})"]
        ads = parse_ads(self._at(file, "condor_q", *query, "-json", "-attributes", ",".join(attributes)))
        return [[str(ad.get(name) or "") for name in attributes] for ad in ads]

    def tend(self, lack_of: Callable[[str], str | None]) -> set[str]:
        """Holds and releases jobs, and returns all owners. `lack_of(user)` is "" with a ticket, None if unsure."""
        owners, failure = set(), None
        for file in self._address_files():
            try:
                queued = {row[0] for row in self._rows(file, _QUEUED, "Owner")}
                owners |= queued
                if any(map(lack_of, queued)):
                    for owner, *_ in self._rows(file, _WAITING, "Owner"):
                        if lack := lack_of(owner):
                            reason = ["-reason", f"No Kerberos ticket: {lack}", "-subcode", str(HOLD_SUBCODE)]
                            self._at(file, "condor_hold", *_whose(owner, _WAITING), *reason)
                for owner, *_ in self._rows(file, _HELD, "Owner") if queued else ():
                    if lack_of(owner) == "":
                        self._at(file, "condor_release", *_whose(owner, _HELD))
            except KunturError as error:
                failure = error
        if failure:
            raise failure
        return owners

    def runs_on(self, user: str, machine: str) -> bool:
        """One reading serves all who asked before it began, and the schedds get a rest after each."""
        asked = time.monotonic()
        if (user, machine) in self._placed and asked < self._read + _TRUSTED_FOR:
            return True
        with self._lock:
            if self._read < asked:
                time.sleep(max(self._next_read - time.monotonic(), 0))
                started = time.monotonic()
                self._placed, self._read = self._placements(), started
                self._next_read = 2 * time.monotonic() - started
        return (user, machine) in self._placed

    def _placements(self) -> set[tuple[str, str]]:
        placed = set()
        for file in self._address_files():
            try:
                rows = self._rows(file, _RUNNING, "Owner", "MachineAttrMachine0", "AllRemoteHosts")
            except KunturError:
                continue  # the other schedds' jobs go on
            for owner, *places in rows:
                slots = ",".join(places).lower().split(",")
                placed |= {(owner, slot.rpartition("@")[2]) for slot in slots if slot}
        return placed


def _whose(owner: str, constraint: str) -> list[str]:
    return ["-constraint", f"Owner =?= {literal(owner)} && {constraint}"]
