"""Who runs as whom. An ordinary user is every account at once; root hands over to some that are not root."""

import os
import pwd
from dataclasses import dataclass

from kuntur.core.commands import CommandError, output_of
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.section import Name, Section
from kuntur.core.waiting import wait_until

# To read and write root's files for root's jobs, and to keep pilots and credentials under their own accounts.
_SERVICE_CAPABILITIES = "-all,+chown,+dac_override,+fowner,+setuid,+setgid,+kill"
_NO_CAPABILITIES = "-all"


class AccountsConfig(Section):
    """The accounts of an instance that root starts. Kuntur creates the default ones."""

    services: Name = "kuntur"
    """Runs HTCondor's daemons and Kuntur's services."""
    pilots: Name = "kuntur-pilot"
    """Submits and runs pilots, and so runs the jobs."""
    gateway: Name = "kuntur-gateway"
    """Runs the gateway's service, with no privilege."""
    guest: Name = "kuntur-guest"
    """Runs the jobs of a gateway's trial."""


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int

    @classmethod
    def named(cls, name: str) -> "Account":
        entry = pwd.getpwnam(name)
        return cls(name, entry.pw_uid, entry.pw_gid)

    @classmethod
    def current(cls) -> "Account":
        try:
            return cls.named(pwd.getpwuid(os.getuid()).pw_name)
        except KeyError:
            raise KunturError(f"user id {os.getuid()} has no name here, and HTCondor needs one") from None

    def prefix(self, *, as_service: bool = False) -> list[str]:
        """The words that make a command run as this account."""
        if self.uid == os.getuid():
            return []
        capabilities = _SERVICE_CAPABILITIES if as_service else _NO_CAPABILITIES
        return [
            "setpriv",
            f"--reuid={self.uid}",
            f"--regid={self.gid}",
            "--init-groups",
            f"--inh-caps={capabilities}",
            f"--ambient-caps={capabilities}",
            # Without this bit access(2), which HTCondor asks before it opens a file, ignores capabilities.
            *(["--securebits=+no_setuid_fixup"] if as_service else []),
            "--",
        ]


def accounts_for(config: AccountsConfig, *keys: str) -> list[Account]:
    if os.getuid() != 0:
        return [Account.current() for _ in keys]
    accounts = [provided_account(getattr(config, key), f"accounts.{key}") for key in keys]
    if len({0, *(account.uid for account in accounts)}) <= len(keys):
        raise BadInputError(
            f"accounts: {' and '.join(keys)} must be different accounts, and none may be root"
        )
    return accounts


def account_exists(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def provided_account(name: str, key: str) -> Account:
    """Created if it is missing."""
    failures = []

    def created() -> bool:
        options = ["--system", "--user-group", "--no-create-home", "--home-dir=/nonexistent"]
        try:
            output_of(["/usr/sbin/useradd", *options, "--shell=/usr/sbin/nologin", name], timeout=30)
        except CommandError as error:
            failures.append(error)
        return account_exists(name)

    # Another instance may hold the lock on the account files for a moment.
    if not account_exists(name) and not wait_until(created, 3):
        raise KunturError(f"cannot create the account {name}: {failures[-1]}. Name one in {key}")
    return Account.named(name)
