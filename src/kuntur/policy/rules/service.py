"""Keeps the maps in step with the admins' changes, Unix groups and the pool's size, and has the daemons read them."""

import contextlib
import grp
import logging
import pwd
import re
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from kuntur.condor.settings import listed, setting
from kuntur.condor.tools import Tools
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.service import Alarm
from kuntur.policy.rules.config import PolicyConfig, user_name
from kuntur.policy.rules.groups import share_key
from kuntur.policy.rules.line import Line
from kuntur.policy.rules.long_jobs import limits
from kuntur.policy.rules.maps import map_text, update_map
from kuntur.policy.rules.office import Office, name_of
from kuntur.policy.rules.roster import Edit, Roster

log = logging.getLogger(__name__)

SOCKET = "socket"
MAP_FILES = {"SCHEDD": "members.map", "NEGOTIATOR": "numbers.map"}
_PACE = 2
_UNIX_PACE = 60


class Settings(BaseModel):
    policy: PolicyConfig
    folder: Path
    tools: Tools
    daemons: tuple[str, ...]


class Request(BaseModel):
    ask: Literal["list", "members", "audit", "change"]
    group: str | None = Field(default=None, max_length=200)
    user: str | None = None
    most: int = Field(default=100, gt=0)
    edit: Edit | None = None


def role(settings: str, _: Alarm) -> "Service":
    return Service(Settings.model_validate_json(settings))


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._config = settings, settings.policy
        self._office = Office(self._config, settings.folder)
        self._by_the_file = Roster(self._config).member_map()
        self._lock = threading.Lock()
        self._limits: dict[str, int] | None = None if self._counts_cores else {}
        self._count_at, self._unix_at = 0.0, time.monotonic() + _UNIX_PACE
        self._unix: dict[str, list[str]] = {}
        self._office.roster.unix_members = self._unix_members()
        self._is_stale = True
        # An earlier run may have ended between writing a map and saying so.
        self._unread = {each for each in settings.daemons if (settings.folder / MAP_FILES[each]).exists()}
        if self._config.groups:
            Line(settings.folder / SOCKET, self._answer)

    @property
    def _counts_cores(self) -> bool:
        return bool(self._config.slot_shares) and "NEGOTIATOR" in self._settings.daemons

    def cycle(self) -> float:
        try:
            self._look_around()
        finally:
            with self._lock:
                self._publish()
        return _PACE

    def _look_around(self) -> None:
        began, roster = time.monotonic(), self._office.roster
        if began > self._unix_at:
            members, self._unix_at = self._unix_members(), began + _UNIX_PACE
            with self._lock:
                self._is_stale |= members != roster.unix_members
                roster.unix_members = members
        if self._counts_cores and began > self._count_at:
            words = ["-constraint", "DynamicSlot =!= true", "-af", "TotalSlotCpus ?: Cpus"]
            cores = self._settings.tools.run("condor_status", *words)
            found = limits(self._config, sum(map(float, re.findall(r"^[\d.]+$", cores, re.MULTILINE))))
            self._count_at = began + 20 * (time.monotonic() - began)  # a large pool is asked less often
            with self._lock:
                self._is_stale |= found != self._limits
                self._limits = found

    def _unix_members(self) -> dict[str, list[str]]:
        """A group that cannot be looked up keeps its last members."""
        names = {name for group in self._config.groups.values() for name in group.unix_groups}
        primary = defaultdict(list)
        for account in pwd.getpwall() if names else ():
            primary[account.pw_gid].append(account.pw_name)
        for name in names:
            with contextlib.suppress(KeyError):
                entry = grp.getgrnam(name)
                self._unix[name] = [*filter(_is_name, (*entry.gr_mem, *primary[entry.gr_gid]))]
        return dict(self._unix)

    def _publish(self) -> None:
        if self._office.catch_up() or self._is_stale:
            self._is_stale = True
            for daemon in self._settings.daemons:
                values = self._members() if daemon == "SCHEDD" else self._numbers()
                if values is not None and update_map(
                    self._settings.folder / MAP_FILES[daemon], map_text(values)
                ):
                    self._unread.add(daemon)
            self._is_stale = False
        for daemon in sorted(self._unread):
            reconfigure(self._settings.tools, daemon)
            self._unread.remove(daemon)

    def _members(self) -> dict[str, object]:
        now = self._office.roster.member_map()
        return {user: groups for user, groups in now.items() if groups != self._by_the_file.get(user)}

    def _numbers(self) -> dict[str, object] | None:
        """Until the pool has been counted, the last run's stand."""
        roster = self._office.roster
        shares = roster.shares() if roster.changed_shares else {}
        return (
            None
            if self._limits is None
            else {**self._limits, **{share_key(name): share for name, share in shares.items()}}
        )

    def _answer(self, uid: int, text: bytes) -> object:
        try:
            request = Request.model_validate_json(text)
        except ValidationError as error:
            raise BadInputError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        if request.ask == "audit":
            return self._office.trail(uid, request.group, request.most)
        with self._lock:
            self._is_stale |= self._office.catch_up()
            if request.ask == "change" and request.edit:
                return self._change(uid, request.edit)
            if request.ask == "members":
                return self._office.members(request.group or "")
            return self._office.listing(request.user or name_of(uid))

    def _change(self, uid: int, edit: Edit) -> str:
        """What its maker should know."""
        self._is_stale = True
        self._office.change(uid, edit)
        try:
            self._publish()
        except (KunturError, OSError) as error:
            return f"It is saved, but not in force yet: {error}"
        if len(self._settings.daemons) < len(MAP_FILES) and not self._config.shared_folder:
            return "It holds on this host only. The pool's admin can set policy.shared_folder for the others."
        return ""


def reconfigure(tools: Tools, daemon: str) -> None:
    """Each of that kind under this host's master, and nothing else."""
    program = setting(tools, daemon)
    for name in map(str.upper, listed(tools, "DAEMON_LIST")):
        if name == daemon:
            tools.run("condor_reconfig", "-daemon", daemon)
        elif setting(tools, name) == program:
            words = ["-subsystem", daemon, "-local-name", name, f"{daemon}_ADDRESS_FILE"]
            address = Path(tools.run("condor_config_val", *words).strip()).read_text().partition("\n")[0]
            tools.run("condor_reconfig", "-addr", address)


def _is_name(name: str) -> bool:
    try:
        return bool(user_name(name))
    except ValueError:
        return False
