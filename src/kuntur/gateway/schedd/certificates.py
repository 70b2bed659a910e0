"""Certificates at the schedd. It has no plugin for them, so it gets a map file with the Authority's verdicts."""

import asyncio
import contextlib
import re
from collections.abc import Hashable
from dataclasses import replace

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from kuntur.auth.asn1 import PROXY_INFO
from kuntur.auth.identity import Identity, NotAllowedError, NotAuthenticatedError, NoVerdictError, Right
from kuntur.auth.mapfiles import lines_of, read_map
from kuntur.auth.names import respelled
from kuntur.auth.trial import USER
from kuntur.auth.trust import extension
from kuntur.condor.queue import Queue
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.register import Register, refused_user, user_of
from kuntur.gateway.works import Works

_BACKDATED = 600  # HTCondor's 5 minutes, and as many for the client's clock


class Certificates:
    """A name is a DN and its verified FQANs, with commas between them, as the schedd writes it."""

    def __init__(self, works: Works, places: Places, register: Register, queue: Queue) -> None:
        self._works, self._places, self._register, self._queue = works, places, register, queue
        self._trial_ca = works.premises.trial.ca_name if works.config.identity.is_trial else ""
        self._seen: dict[str, str] = {}  # users, by name
        self._foreseen: dict[str, str] = {}  # by DN, whatever its FQANs
        self._stamp: Hashable = None
        self._published: str | None = None
        self._changed = False

    async def meet(self, name: str) -> None:
        """The schedd has verified it."""
        user = await self._user(name)
        if user != self._seen.get(name) and user.endswith(".refused"):
            self._works.journal.audit("denied", door="condor", client=name, reason=user)
        self._changed |= user != self._seen.get(name)
        self._seen[name] = user
        await self._register.note(name)

    async def publish(self) -> None:
        if (stamp := await asyncio.to_thread(self._works.authority.stamp)) != self._stamp:
            self._foreseen = {dn: await self._user(dn) for dn in await asyncio.to_thread(self._listed)}
            self._seen = {name: await self._user(name) for name in self._register.certificates()}
            self._stamp, self._changed = stamp, True
        if self._changed and (text := self._map()) != self._published:
            await asyncio.to_thread(write_atomically, self._places.certificates_map, text, 0o644)
            await self._queue.reconfigure()
            self._published = text
        self._changed = False

    def _map(self) -> str:
        seen = (f'SSL "{_quoted(name)}" {user}\n' for name, user in self._seen.items())
        foreseen = (f"SSL /^{_pattern(dn)}(,\\/.*)?$/ {user}\n" for dn, user in self._foreseen.items())
        return "".join([*seen, *foreseen])

    def _listed(self) -> list[str]:
        """Those whose account is plain before they come, and can be found with no lease and no callout."""
        config = self._works.config.identity
        if config.callout or config.map:
            return []
        dns = [f"{self._trial_ca.rpartition('/')[0]}/CN={USER}"] if self._trial_ca else []
        dns = [] if config.voms_mapfile else dns
        with contextlib.suppress(KunturError):
            if config.grid_mapfile:
                accounts = read_map(config.grid_mapfile).patterns
                found = (re.match(r'"(/[^"*?]+)"', line) for _, line in lines_of(config.grid_mapfile))
                dns += [dn[1] for dn in found if dn and (accounts.first(dn[1]) or ".")[0] != "."]
        return dns

    async def _user(self, name: str) -> str:
        dn, *fqans = (part.replace("&comma;", ",").replace("&amp;", "&") for part in re.split(",(?=/)", name))
        trial = self._trial_ca and dn.rpartition("/")[0] == self._trial_ca.rpartition("/")[0]
        vo = fqans[0].split("/")[1] if fqans else ""
        identity = Identity("x509", respelled(dn), self._trial_ca if trial else "", vo, tuple(fqans))
        if await asyncio.to_thread(self._works.authority.is_revoked, identity.name):
            return refused_user("the certificate that this DN showed last has been revoked")
        try:
            client = await self._works.authority.client_for(identity)
            await self._works.deputy.check(client.account)
            return user_of(client)
        except NoVerdictError as error:
            return self._seen.get(name) or refused_user(error)
        except KunturError as error:
            return refused_user(error)

    def identity(self, proxy: str | None, queued: float) -> Identity:
        """The schedd reads no CRL and no signing policy, so a job must bring the proxy for them to be checked."""
        if not proxy:
            raise NotAuthenticatedError(
                "a job that comes with no token must bring its proxy; set x509userproxy"
            )
        try:
            chain = x509.load_pem_x509_certificates(proxy.encode())
            key = load_pem_private_key(proxy.encode(), None, unsafe_skip_rsa_key_validation=True)
        except (ValueError, TypeError):
            raise NotAuthenticatedError("its x509userproxy is not a proxy with its key") from None
        if key.public_key() != chain[0].public_key() or not _is_whole(key):
            raise NotAuthenticatedError("the key in its x509userproxy is not that proxy's")
        verify, der = self._works.authority.verify_chain, [each.public_bytes(Encoding.DER) for each in chain]
        identity = verify(der)
        if Right.CREATE not in identity.rights and _is_delegated(chain, queued):
            identity = replace(identity, rights=verify(der[1:]).rights)
        if Right.CREATE not in identity.rights:
            raise NotAllowedError("its proxy is a limited one, which cannot submit jobs here")
        return identity


def _is_whole(key: object) -> bool:
    """Loading skips the slow checks, and anyone can write a key around another's public half."""
    if not isinstance(key, rsa.RSAPrivateKey):
        return True
    secret = key.private_numbers()
    return min(secret.p, secret.q) > 1 and secret.p * secret.q == secret.public_numbers.n


def _is_delegated(chain: list[x509.Certificate], queued: float) -> bool:
    """HTCondor sends a proxy by signing a limited one with it, for this job. Then the signer's rights count."""
    is_fresh = chain[0].not_valid_before_utc.timestamp() > queued - _BACKDATED
    signer = next(iter(chain[1:]), None)
    return is_fresh and bool(signer and signer.subject == chain[0].issuer and extension(signer, PROXY_INFO))


def _quoted(name: str) -> str:
    return name.replace("\\", "\\\\").replace('"', '\\"')


def _pattern(dn: str) -> str:
    return "".join(
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in dn.encode()
    )
