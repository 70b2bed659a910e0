"""The clients that the schedd has been told of, and the names under which it knows them."""

import asyncio
import contextlib
import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

from kuntur.auth.identity import Client, Identity, NotAllowedError
from kuntur.core.files import write_atomically

_MOST = 20_000
_PRECISION = 3600  # of the time at which a client was last seen


def domain_of(identity: Identity) -> str:
    """Each identity has its own, so the schedd keeps apart even those that share an account."""
    return hashlib.sha256(f"{identity.kind}:{identity.name}".encode()).hexdigest()[:32] + ".client"


def user_of(client: Client) -> str:
    if not re.fullmatch(r"[\w.-]+", client.account, re.ASCII):
        raise NotAllowedError(f"HTCondor cannot use the account {client.account}")
    return f"{client.account}@{domain_of(client.identity)}"


def refused_user(reason: object) -> str:
    """A client is shown the name that was denied, and nothing else, so the name carries the reason."""
    return f"nobody@{re.sub(r'[^A-Za-z0-9.]+', '-', str(reason)).strip('-')[-200:]}.refused"


class Register:
    """Holds a token's claims under its user, and a certificate's name with its FQANs under itself."""

    def __init__(self, file: Path, keep: int) -> None:
        self._file, self._keep = file, keep
        self._writing = asyncio.Lock()
        self._entries: dict[str, tuple[float, Any]] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._entries = json.loads(file.read_bytes())

    def get(self, key: str) -> Any:
        return self._entries.get(key, (0, None))[1]

    def certificates(self) -> list[str]:
        return [key for key in self._entries if key.startswith("/")]

    async def note(self, key: str, claims: Any = None) -> None:
        now = time.time()
        async with self._writing:
            seen, known = self._entries.get(key, (0, None))
            if known != claims or now - seen > _PRECISION:
                others = [item for item in self._entries.items() if item[0] != key]
                recent = [item for item in others[-_MOST:] if now - item[1][0] < self._keep]
                entries = dict([*recent, (key, (now, claims))])
                await asyncio.to_thread(lambda: write_atomically(self._file, json.dumps(entries)))
                self._entries = entries
