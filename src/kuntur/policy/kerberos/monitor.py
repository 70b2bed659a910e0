"""What both sides' monitors do: turn each USER.cred into a USER.cc, keep it fresh, and remove both in the end."""

import contextlib
import logging
import os
import re
import signal
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account, account_exists
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.core.service import Alarm
from kuntur.policy.kerberos.config import MonitorSettings
from kuntur.policy.kerberos.gss import Credential, GssError
from kuntur.policy.kerberos.hooks import run_hook

log = logging.getLogger(__name__)

_SUFFIXES = ("cred", "cc", "grant", "mark")
_THREADS = 8
_LONGEST_RETRY = 60


@dataclass
class Holder:
    """A user with files in the folder."""

    user: str
    needed: float = field(default_factory=time.time)  # when they last had a job here, or stored a credential
    stored: int = 0  # the time of USER.cred in nanoseconds, or 0 if it is gone
    handled: int = 0  # the same, when the last step began
    ends: float = 0  # of USER.cc
    due: float = 0
    failures: int = 0
    trouble: str = ""
    task: Future[None] | None = None

    @property
    def is_at_rest(self) -> bool:
        return not self.task or self.task.done()

    @property
    def is_due(self) -> bool:
        return time.time() >= self.due


def end_of(cache: Path) -> float:
    """0 if there is no valid ticket in it."""
    try:
        seconds = Credential.of_client(ccache=f"FILE:{cache}").describe()[1]
    except GssError:
        return 0
    return int(time.time()) + seconds if seconds else 0


class Monitor(ABC):
    def __init__(self, settings: MonitorSettings, alarm: Alarm) -> None:
        self.config, self.folder, self.holders = settings.config, settings.folder, dict[str, Holder]()
        self.tools = Tools(Runtime(settings.runtime), settings.condor_config)
        self._exempt, self._alarm = settings.exempt, alarm
        # Someone waits for a first ticket, so it does not queue behind thousands of renewals.
        self._urgent, self._routine = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(_THREADS)
        self._surveyor = ThreadPoolExecutor(1)
        self._survey: Future[None] | None = None
        self._survey_due = self._surveyed = self._scanned = 0.0
        self._survey_trouble = ""
        self._is_announced = False

    @abstractmethod
    def refresh(self, holder: Holder) -> bool:
        """Publishes a newer ticket, or returns False as none is due. Raises KunturError or OSError."""

    @abstractmethod
    def users_with_jobs(self) -> set[str]:
        """Raises KunturError or OSError if that is unknown, and then nobody's credentials go."""

    def cycle(self) -> float:
        if not self._is_announced:
            signal.signal(signal.SIGHUP, lambda *_: self._alarm.ring())
            write_atomically(self.folder / "pid", f"{os.getpid()}\n")
            # At once: the schedd waits for this, and should not wait for the KDC.
            (self.folder / "CREDMON_COMPLETE").touch()
            self._is_announced = True
        # HTCondor may signal a pid that it has cached, so the folder is watched too. Its clock is coarse.
        if self.folder.stat().st_mtime > self._scanned - 1:
            self._scan()
        now = time.time()
        for holder in list(self.holders.values()):
            self._attend(holder, now)
        if now >= self._survey_due and (not self._survey or self._survey.done()):
            self._survey = self._surveyor.submit(self._take_survey)
        return 0.5

    def _scan(self) -> None:
        self._scanned, stored = time.time(), dict[str, int]()
        for entry in os.scandir(self.folder):
            user, _, suffix = entry.name.rpartition(".")
            with contextlib.suppress(OSError):
                if user and suffix == "mark":  # each schedd marks by its own queue alone
                    os.unlink(entry)
                elif user and suffix == "cred":
                    stored[user] = entry.stat(follow_symlinks=False).st_mtime_ns
                elif user and suffix in _SUFFIXES:
                    stored.setdefault(user, 0)
        for user in stored.keys() - self.holders.keys():
            self.holders[user] = Holder(user, handled=stored[user] * self.file(user, "cc").exists())
        for user, holder in list(self.holders.items()):
            if holder.stored != stored.get(user, 0):
                holder.stored, holder.needed = stored.get(user, 0), self._scanned
            if user not in stored and holder.handled == -1 and holder.is_at_rest:
                del self.holders[user]

    def _attend(self, holder: Holder, now: float) -> None:
        is_new = holder.stored and holder.stored != holder.handled
        if not holder.is_at_rest and not (is_new and holder.task and holder.task.cancel()):
            return
        if not holder.stored or self._surveyed > holder.needed + self.config.linger:
            if holder.handled != -1 or now >= holder.due:
                holder.handled, holder.due = -1, now + _LONGEST_RETRY
                holder.task = self._routine.submit(self._forget, holder, holder.stored)
        elif is_new or now >= holder.due:
            holder.handled = holder.stored
            holder.task = (self._urgent if is_new else self._routine).submit(self._step, holder)

    def _step(self, holder: Holder) -> None:
        cache = self.file(holder.user, "cc")
        try:
            self.account(holder.user)
            holder.ends = end_of(cache)
            if holder.ends and not holder.due:  # after a restart, most tickets are still fresh
                written = cache.stat().st_mtime
                holder.due = written + (holder.ends - written) / 3
            if not self.refresh(holder):
                return
        except Exception as error:
            if str(error) != holder.trouble:
                is_a_bug = not isinstance(error, KunturError | OSError)
                log.warning("%s: %s", holder.user, error, exc_info=is_a_bug)
            holder.trouble, holder.failures = str(error), holder.failures + 1
            pause = min(1.5 ** min(holder.failures, 20), _LONGEST_RETRY, self.config.ticket_life / 6)
        else:
            if holder.trouble:
                log.info("%s: has a ticket again", holder.user)
            holder.trouble, holder.failures = "", 0
            pause = (holder.ends - time.time()) / 3
        holder.due = time.time() + max(pause, 1)
        if holder.ends <= time.time():
            cache.unlink(missing_ok=True)

    def _forget(self, holder: Holder, stored: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self.file(holder.user, "cred").lstat().st_mtime_ns != stored:
                return  # stored anew just now
        holder.ends = 0
        for suffix in _SUFFIXES:
            self.file(holder.user, suffix).unlink(missing_ok=True)
        log.info("%s: credentials removed", holder.user)
        with contextlib.suppress(KunturError):
            run_hook(self.config, self.config.end_hook, self.account(holder.user))

    def _take_survey(self) -> None:
        started = time.time()
        try:
            for user in self.users_with_jobs():
                if holder := self.holders.get(user):
                    holder.needed = time.time()
            self._surveyed, self._survey_trouble = started, ""
        except Exception as error:
            if str(error) != self._survey_trouble:
                log.warning("cannot tell who has jobs, so all credentials stay: %s", error)
            self._survey_trouble = str(error)
        self._survey_due = time.time() + max(self.config.linger / 4, 1, 3 * (time.time() - started))

    def file(self, user: str, suffix: str) -> Path:
        return self.folder / f"{user}.{suffix}"

    def account(self, user: str) -> Account:
        if not re.fullmatch(r"\w[\w.-]*", user, re.ASCII) or not account_exists(user):
            raise KunturError("no such account on this host")
        account = Account.named(user)
        if account.uid == 0 or account.name != user or re.fullmatch(self._exempt, user):
            raise KunturError("this account gets no tickets")
        return account

    def publish(self, holder: Holder, ticket: bytes) -> None:
        """The hook comes first, as a job starts as soon as the file is there."""
        run_hook(self.config, self.config.hook, self.account(holder.user), ticket)
        write_atomically(self.file(holder.user, "cc"), ticket)
        holder.ends = end_of(self.file(holder.user, "cc"))

    def settings_like(self, pattern: str) -> dict[str, str]:
        """HTCondor's settings of that name, with those for one daemon or slot."""
        lines = self.tools.run("condor_config_val", "-dump", "-expand", pattern)
        return dict(re.findall(rf"(?im)^((?:[\w.]+\.|SLOT\d+_)?{pattern}) = (.+)$", lines))
