"""A submit host's monitor. It admits users, gets their tickets, and gives them to the workers that run their jobs."""

import logging
import os
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from kuntur.core.errors import KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.service import Alarm
from kuntur.core.units import format_duration
from kuntur.policy.kerberos import tickets
from kuntur.policy.kerberos.config import MonitorSettings
from kuntur.policy.kerberos.desk import Desk
from kuntur.policy.kerberos.monitor import Holder, Monitor
from kuntur.policy.kerberos.queues import Queues

log = logging.getLogger(__name__)

_LARGEST_BLOB = 64 * 1024
_ADVICE = "Run kinit and submit any job to bring a new one."


class Grant(BaseModel):
    """USER.grant: what the user has proved. Only the monitor writes it."""

    stored: int = 0  # the USER.cred that was last judged
    since: float = 0
    until: float = 0
    afterwards: str = "none is stored"  # why there is no ticket after that


class SubmitMonitor(Monitor):
    def __init__(self, settings: MonitorSettings, alarm: Alarm) -> None:
        super().__init__(settings, alarm)
        certificate, key = self.config.ca_certificate, self.config.ca_key
        self._issuer = tickets.Issuer(certificate, key, self.config.realm) if certificate and key else None
        addresses = cache(lambda: set(self.settings_like("SCHEDD_ADDRESS_FILE").values()))
        self._queues = Queues(self.tools, addresses)
        self.desk: Desk | None = None
        shutil.rmtree(self.folder / "work", ignore_errors=True)
        self._work = private_folder(self.folder / "work")

    def cycle(self) -> float:
        pause = super().cycle()
        self.desk = self.desk or Desk(self.config, self._ticket_for)
        return pause

    def refresh(self, holder: Holder) -> bool:
        try:
            grant = Grant.model_validate_json(self.file(holder.user, "grant").read_bytes())
        except (FileNotFoundError, ValidationError):
            grant = Grant()
        grant.until = min(grant.until, grant.since + self.config.max_life)  # which may have been lowered
        with tempfile.TemporaryDirectory(dir=self._work) as folder:
            new, failure = Path(folder, "ticket"), None
            if grant.stored != holder.handled:
                try:
                    grant = self._admit(holder, grant, new)
                except (KunturError, OSError) as error:
                    failure = error  # it is tried again, and meanwhile the earlier proof serves
            is_wanted = new.exists() or holder.is_due or not holder.ends
            if is_wanted and not (failure and grant.until <= time.time()):
                self._obtain(holder, grant, new)
            if failure:
                raise failure
            return is_wanted

    def _admit(self, holder: Holder, grant: Grant, new: Path) -> Grant:
        """A bad or shorter proof takes nothing away. Without a CA, a good one leaves its ticket in `new`."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(self.file(holder.user, "cred"), flags), "rb") as file:
            blob = file.read(_LARGEST_BLOB)
        life, now = self.config.max_life, time.time()
        try:
            forwarded = tickets.proven(self.config, holder.user, blob)
        except tickets.RefusedError as error:
            log.warning("%s: %s", holder.user, error)
            offer = Grant(until=min(grant.until, now), afterwards=str(error))
        else:
            afterwards = f"tickets end {format_duration(life)} after your last submission"
            offer = Grant(since=now, until=now + life, afterwards=afterwards)
            if not self._issuer:
                forwarded.save(str(new))
                if (last := tickets.last_moment(new)) < offer.until:
                    offer = Grant(
                        since=now, until=last, afterwards="yours has come to the end of its renewable life"
                    )
        if offer.until >= grant.until or (new.exists() and not holder.ends):
            grant = offer
        else:
            new.unlink(missing_ok=True)
        grant.stored = holder.handled
        write_atomically(self.file(holder.user, "grant"), grant.model_dump_json())
        return grant

    def _obtain(self, holder: Holder, grant: Grant, new: Path) -> None:
        left = int(grant.until - time.time())
        if left < 1:
            holder.ends = 0
            raise KunturError(f"{grant.afterwards}. {_ADVICE}")
        if holder.ends >= grant.until - 2 and not new.exists():
            return  # it lasts as long as any may
        if self._issuer:
            self._issuer.issue(holder.user, min(left, self.config.ticket_life), new)
        else:
            tickets.check_standing(f"{holder.user}@{self.config.realm}")
            if not new.exists():
                if not holder.ends:
                    raise KunturError(f"yours expired before it could be renewed. {_ADVICE}")
                shutil.copyfile(self.file(holder.user, "cc"), new)
                tickets.renew(new)
        self.publish(holder, new.read_bytes())

    def users_with_jobs(self) -> set[str]:
        return self._queues.tend(self._lack_of)

    def _lack_of(self, user: str) -> str | None:
        holder = self.holders.get(user)
        if not holder or not holder.stored:
            return f"none is stored. {_ADVICE}"
        return "" if holder.ends > time.time() else holder.trouble or None

    def _ticket_for(self, machine: str, user: str) -> bytes:
        holder = self.holders.get(user)
        if not holder or not self._queues.runs_on(user, machine):
            raise KunturError(f"that user has no job from here running on {machine}")
        if lack := self._lack_of(user):
            raise KunturError(lack)
        return self.file(user, "cc").read_bytes()
