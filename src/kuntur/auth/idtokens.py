"""HTCondor's own tokens."""

import itertools
import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from joserfc import jws
from joserfc.jwk import OctKey

from kuntur.auth.expiry import claims_of, span_of
from kuntur.core.errors import BadInputError

# The built-in pool's collectors for machines in clouds, by their sockets' names.
CLOUD_PILOTS, CLOUD_NODES = "cloud-pilots", "cloud-nodes"
PILOT_RIGHTS = ("ADVERTISE_STARTD",)


@dataclass(frozen=True)
class SigningKey:
    """One of a pool's. Its file's name is the key's, as the pool knows it."""

    file: Path
    domain: str  # the pool's TRUST_DOMAIN

    def token(self, identity: str, rights: Sequence[str] = (), lifetime: int | None = None) -> str:
        """As condor_token_create makes it, which takes too long for a token at each of 500 entries."""
        try:
            scrambled = self.file.read_bytes()
        except OSError as error:
            raise BadInputError(f"cannot read the signing key {self.file}: {error.strerror}") from None
        secret = bytes(byte ^ mask for byte, mask in zip(scrambled, itertools.cycle(b"\xde\xad\xbe\xef")))
        secret *= 2 if self.file.name == "POOL" else 1
        key = OctKey.import_key(HKDF(SHA256(), 32, b"htcondor", b"master jwt").derive(secret))
        now = int(time.time())
        claims = {"iss": self.domain, "sub": identity, "iat": now, "jti": secrets.token_hex(16)}
        claims |= {"scope": " ".join(f"condor:/{right}" for right in rights)} if rights else {}
        claims |= {"exp": now + lifetime} if lifetime else {}
        return jws.serialize_compact({"alg": "HS256", "kid": self.file.name}, json.dumps(claims), key)


def pilot_identity(entry: str, domain: str, *, cloud: bool) -> str:
    """Each entry has its own, so that its tokens can be revoked alone. None is in the domain of the pool's users."""
    return f"{entry}@{'cloud' if cloud else 'pilots'}.{domain}"


def worker_identity(name: str, domain: str, *, cloud: bool = False) -> str:
    return f"{name}@{'cloud-nodes' if cloud else 'workers'}.{domain}"


def read_token(path: Path, *, for_pilots: bool = False) -> str:
    """The token in a file that a pool's admin issued."""
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInputError(f"cannot read the token {path}: {error.strerror}") from None
    return token_in(text, str(path), for_pilots=for_pilots)


def token_in(text: str, path: str, *, for_pilots: bool = False) -> str:
    lines = [line.strip() for line in text.removeprefix("\ufeff").splitlines()]
    try:
        (token,) = [line for line in lines if line and not line.startswith("#")]
        claims = claims_of(token)
    except ValueError:
        raise BadInputError(f"{path} does not hold one HTCondor token") from None
    if (span := span_of(token)) and span.has_ended:
        raise BadInputError(span.complaint(f"the token in {path}"))
    rights = {scope.removeprefix("condor:/") for scope in claims.get("scope", "").split()}
    if for_pilots and not set(PILOT_RIGHTS) <= rights <= {*PILOT_RIGHTS, "ADVERTISE_MASTER", "READ"}:
        raise BadInputError(
            f"the token in {path} grants {', '.join(sorted(rights)) or 'every right'}, and any job can read its "
            "pilot's token; ask for one made with: condor_token_create -authz ADVERTISE_STARTD"
        )
    return token
