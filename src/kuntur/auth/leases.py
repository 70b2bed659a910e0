"""Pool accounts, in LCMAPS's gridmapdir format: a file for each account, and a hard link to it for its holder."""

import asyncio
import contextlib
import hashlib
import os
import pwd
import re
import threading
import time
from collections.abc import Collection
from pathlib import Path

from kuntur.auth.caching import Bounded, Merged
from kuntur.auth.identity import Identity, NotAllowedError, NoVerdictError
from kuntur.auth.names import as_hex
from kuntur.core.files import private_folder


def lease_name(identity: Identity) -> str:
    text = identity.name
    if identity.kind == "x509":  # a token's subject keeps its case, by being encoded
        text = "".join(char if char.isascii() else as_hex(char) for char in text).lower()
    name = re.sub(rb"[^a-z0-9]", lambda byte: b"%%%02x" % ord(byte[0]), text.encode()).decode()
    return name if len(name) <= 230 else f"{name[:150]}%%{hashlib.sha256(name.encode()).hexdigest()}"


def _in_pool(account: str, pool: str) -> bool:
    """.atlas has atlas001, but not atlasprd001."""
    return account.startswith(pool[1:]) and account[len(pool) - 1 :].isdigit()


class Leases:
    def __init__(self, folder: Path, idle: float, *, own: bool) -> None:
        """A folder of our `own` is stocked from the system's accounts."""
        self.folder, self._idle, self._own = folder, idle, own
        self._lock = threading.Lock()
        self._held: Bounded[tuple[str, str], tuple[str, str, int, float]] = Bounded()
        self._leasing: Merged[tuple[str, str], str] = Merged()
        self._pools: set[str] = set()
        self._in_use: Collection[str] = ()
        self.shortages: dict[str, str] = {}  # by pool

    async def account(self, identity: Identity, pool: str) -> str:
        key = identity.name, pool
        if held := self._held.get(key):
            account, lease, inode, renew_at = held
            with contextlib.suppress(OSError):
                if time.time() < renew_at and os.stat(lease).st_ino == inode:
                    return account
        return await self._leasing.run(key, lambda: asyncio.to_thread(self._lease, identity, pool))

    def expire(self, pools: Collection[str], in_use: Collection[str]) -> None:
        """Other services may share the folder, so only `pools` and those that we have leased from are touched."""
        with self._lock:
            self._in_use = in_use
            if self._own and not self.folder.exists():
                return
            accounts, leases = self._scan()
            ours = {*pools, *self._pools}
            for name, inode in leases.items():
                account, lease = accounts.get(inode, ""), self.folder / name
                with contextlib.suppress(FileNotFoundError):
                    if account in in_use:
                        os.utime(lease)  # idleness counts from the last job
                    elif time.time() - lease.stat().st_mtime > self._idle and any(
                        _in_pool(account, pool) for pool in ours
                    ):
                        lease.unlink()

    def _scan(self) -> tuple[dict[int, str], dict[str, int]]:
        """Accounts by inode, and the inode of each lease."""
        with os.scandir(self.folder) as entries:
            inodes = {entry.name: entry.inode() for entry in entries}
        accounts = {inode: name for name, inode in inodes.items() if "%" not in name}
        return accounts, {name: inode for name, inode in inodes.items() if "%" in name}

    def _lease(self, identity: Identity, pool: str) -> str:
        try:
            with self._lock:
                if self._own:
                    private_folder(self.folder)
                account, lease = self._find(identity, pool) or self._take(identity, pool)
                os.utime(lease)
                self._pools.add(pool)
                renew_at = time.time() + min(600, self._idle / 10)
                self._held.put((identity.name, pool), (account, str(lease), lease.stat().st_ino, renew_at))
                return account
        except OSError as error:
            raise NoVerdictError(
                f"cannot lease an account of {pool} in {self.folder}: {error.strerror}"
            ) from None

    def _find(self, identity: Identity, pool: str) -> tuple[str, Path] | None:
        accounts, leases = self._scan()
        holder = lease_name(identity)
        for name in sorted(name for name in leases if name.partition(":")[0] == holder):
            if _in_pool(account := accounts.get(leases[name], ""), pool):
                if (self.folder / name).stat().st_nlink > 2:
                    raise NoVerdictError(f"the pool account {account} is leased twice in {self.folder}")
                return account, self.folder / name
        return None

    def _take(self, identity: Identity, pool: str) -> tuple[str, Path]:
        if self._own:
            for entry in pwd.getpwall():
                if _in_pool(entry.pw_name, pool) and not (self.folder / entry.pw_name).exists():
                    (self.folder / entry.pw_name).touch()
                    os.utime(self.folder / entry.pw_name, (0, 0))
        accounts, leases = self._scan()
        members = [name for name in accounts.values() if _in_pool(name, pool)]
        if not members:
            raise NotAllowedError(f"the pool {pool} has no accounts: there is none like {pool[1:]}001")
        # LCMAPS adds the Unix group to a lease by FQAN, and that is commonly the pool's name.
        name = lease_name(identity)
        lease = self.folder / (f"{name}:{pool[1:]}" if identity.groups or name in leases else name)
        if lease.name in leases and leases[lease.name] not in accounts:
            lease.unlink()  # its account has been removed
        taken = {accounts.get(inode) for inode in leases.values()}
        free = [self.folder / name for name in members if name not in taken and name not in self._in_use]
        for file in sorted(free, key=lambda file: (file.stat().st_mtime, file.name)):  # the longest unused
            try:
                os.link(file, lease)
            except FileExistsError:
                if found := self._find(identity, pool):
                    return found
                raise
            if file.stat().st_nlink == 2:
                self._sync()
                self.shortages.pop(pool, None)
                return file.name, lease
            lease.unlink()  # another host took it at the same moment
        shortage = f"all {len(members)} accounts of the pool {pool} are leased; the site needs more"
        self.shortages[pool] = shortage
        raise NoVerdictError(shortage)

    def _sync(self) -> None:
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
