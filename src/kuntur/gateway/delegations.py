"""The credentials that clients leave for their jobs."""

import asyncio
import contextlib
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from kuntur.auth.authority import Authority
from kuntur.auth.identity import Client, NotAllowedError
from kuntur.gateway.description import Description, RefusalError
from kuntur.gateway.job import Job
from kuntur.gateway.staging.credential import Credential
from kuntur.gateway.store import StoreError

_MOST = 100_000  # for one client
_UNUSED_FOR = 86400  # after which one that no job uses goes, unless it is a proxy that is still valid
_KEY_SERVES = 600  # making an RSA key costs more than all else that a job needs, so one client's share one
_PEM = serialization.Encoding.PEM


class UnknownDelegationError(RefusalError):
    def __init__(self, name: str) -> None:
        super().__init__(f'there is no delegation "{name[:100]}" of yours; it may have expired')


def named_in(description: Description) -> set[str]:
    remotes = [each for file in description.inputs for each in file.sources]
    remotes += [each for file in description.outputs for each in file.targets]
    return {name for name in (description.delegation, *(remote.delegation for remote in remotes)) if name}


def _new_key() -> tuple[str, bytes]:
    """And the request to sign it."""
    key = rsa.generate_private_key(65537, 2048)
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).sign(key, hashes.SHA256())
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(_PEM, form, serialization.NoEncryption()).decode(), request.public_bytes(_PEM)


class Delegations:
    def __init__(self, db: sqlite3.Connection, authority: Authority) -> None:
        self._db = db
        self._authority = authority
        self._keys: dict[str, asyncio.Future[tuple[str, bytes]]] = {}

    def kinds(self, owner: str) -> dict[str, str]:
        query = "SELECT name, iif(token IS NULL, 'x509', 'jwt') FROM delegations WHERE owner = ?"
        return dict(self._db.execute(f"{query} AND coalesce(proxy, token) NOT NULL", (owner,)).fetchall())

    def row(self, owner: str, name: str) -> sqlite3.Row:
        query = "SELECT * FROM delegations WHERE owner = ? AND name = ?"
        found: sqlite3.Row | None = self._db.execute(query, (owner, name)).fetchone()
        if found is None:
            raise UnknownDelegationError(name)
        return found

    def credential(self, job: Job, name: str | None = None) -> Credential:
        with contextlib.suppress(UnknownDelegationError):
            row = self.row(job.identity.name, name or job.description.delegation or "")
            return Credential(row["proxy"], row["token"])
        return Credential(None, None)

    def store(
        self, client: Client, *, proxy: str | None = None, token: str | None = None, name: str | None = None
    ) -> str:
        ends = _certificates(proxy)[0].not_valid_after_utc.timestamp() if proxy else 0
        values = {
            "proxy": proxy,
            "token": token,
            "next_key": None,
            "expires": max(ends, time.time() + _UNUSED_FOR),
        }
        return self._write(client.identity.name, name, values)

    async def begin(self, client: Client, name: str | None = None) -> tuple[str, bytes]:
        """The delegation's name, and a request for the client to sign. Until it has, an old proxy serves."""
        owner, loop = client.identity.name, asyncio.get_running_loop()
        expires = max(self.row(owner, name)["expires"] if name else 0, time.time() + _UNUSED_FOR)
        if owner not in self._keys:
            self._keys[owner] = loop.run_in_executor(None, _new_key)
            loop.call_later(_KEY_SERVES, self._keys.pop, owner)
        key, request = await asyncio.shield(self._keys[owner])
        return self._write(owner, name, {"next_key": key, "expires": expires}), request

    def complete(self, client: Client, name: str, signed: str) -> None:
        text = self.row(client.identity.name, name)["next_key"]
        if text is None:
            raise RefusalError("this delegation awaits no certificate; renew it first")
        key = serialization.load_pem_private_key(text.encode(), None, unsafe_skip_rsa_key_validation=True)
        proxy, *chain = _certificates(signed)
        if proxy.public_key() != key.public_key():
            raise RefusalError("the first certificate is not for the key in the gateway's request")
        holder = self._authority.verify_chain(
            [each.public_bytes(serialization.Encoding.DER) for each in (proxy, *chain)]
        )
        if ban := self._authority.ban_on(holder):
            raise NotAllowedError(f"{holder.name} is banned: {ban}")
        first, *rest = (each.public_bytes(_PEM).decode() for each in (proxy, *chain))
        self.store(client, proxy="".join([first, text, *rest]), name=name)

    def public_part(self, owner: str, name: str) -> bytes:
        """A token has none."""
        proxy = self.row(owner, name)["proxy"]
        return b"".join(each.public_bytes(_PEM) for each in _certificates(proxy)) if proxy else b""

    def proxy_ends(self, job: Job) -> float | None:
        proxy = job.description.delegation and self.credential(job).proxy
        return _certificates(proxy)[0].not_valid_after_utc.timestamp() if proxy else None

    def delete(self, owner: str, name: str) -> None:
        self.row(owner, name)
        with self._writing():
            self._db.execute("DELETE FROM delegations WHERE owner = ? AND name = ?", (owner, name))

    def expire(self, now: float, in_use: Collection[tuple[str, str]]) -> None:
        old = self._db.execute("SELECT owner, name FROM delegations WHERE expires < ?", (now,)).fetchall()
        with self._writing():
            unused = (key for key in map(tuple, old) if key not in in_use)
            self._db.executemany("DELETE FROM delegations WHERE owner = ? AND name = ?", unused)

    def _write(self, owner: str, name: str | None, values: Mapping[str, object]) -> str:
        count = "SELECT count(*) FROM delegations WHERE owner = ?"
        if name is None and self._db.execute(count, (owner,)).fetchone()[0] >= _MOST:
            raise RefusalError(
                f"you have the limit of {_MOST:,} delegations; delete some, or use one for many jobs"
            )
        name, columns, marks = name or secrets.token_hex(10), ", ".join(values), ", ".join("?" * len(values))
        with self._writing():
            self._db.execute(
                f"INSERT INTO delegations (owner, name, {columns}) VALUES (?, ?, {marks}) "
                f"ON CONFLICT DO UPDATE SET ({columns}) = ({marks})",
                (owner, name, *values.values(), *values.values()),
            )
        return name

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            raise StoreError(f"the gateway cannot write its records: {error}") from None


def _certificates(pem: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        raise RefusalError("a delegated proxy must be certificates in PEM") from None
