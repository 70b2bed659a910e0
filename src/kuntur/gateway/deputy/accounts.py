"""The accounts that jobs may run as."""

import os
import pwd
from dataclasses import dataclass

from kuntur.core.errors import KunturError


@dataclass(frozen=True)
class Eligible:
    lowest_uid: int
    also: str  # the trial's account, or for an ordinary user the only one
    never: tuple[str, ...]  # the services' own

    def entry(self, name: str) -> pwd.struct_passwd:
        try:
            entry = pwd.getpwnam(name)
        except (KeyError, ValueError):
            raise KunturError(f'there is no account "{name}" on this host') from None
        if name in self.never or 0 in (entry.pw_uid, *os.getgrouplist(name, entry.pw_gid)):
            raise KunturError(f"jobs never run as {name}")
        if entry.pw_uid < self.lowest_uid and name != self.also:
            raise KunturError(
                f"{name} is a system account; see gateway.lowest_uid"
                if self.never
                else f"this gateway was not started by root, so it runs jobs as {self.also} only, not as {name}"
            )
        return entry


def eligible_for(shared: bool, lowest_uid: int, guest: str, services: tuple[str, ...]) -> Eligible:
    return Eligible(lowest_uid, guest, services) if shared else Eligible(2**32, guest, ())
