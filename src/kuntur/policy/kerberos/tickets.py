"""What a submit host asks of the KDC: checking a user's proof, and renewing or issuing their ticket."""

import calendar
import os
import re
import time
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from asn1crypto import core
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from kuntur.core.commands import CommandError, output_of
from kuntur.core.errors import KunturError
from kuntur.policy.kerberos.config import KerberosConfig
from kuntur.policy.kerberos.gss import Context, Credential, GssError

_KDC_TIMEOUT = 40
_CERTIFICATE_LIFE = timedelta(minutes=5)  # either way, as clocks may differ by that much
_PKINIT_NAME, _PKINIT_CLIENT = map(x509.ObjectIdentifier, ("1.3.6.1.5.2.2", "1.3.6.1.5.2.3.4"))


class RefusedError(KunturError):
    """Asking again will not help."""


def proven(config: KerberosConfig, user: str, blob: bytes) -> Credential:
    """The user's forwarded ticket, if the blob shows that they hold a forwardable one."""
    service = Credential.of_service(config.service, str(config.keytab))

    def opened(token: bytes) -> Credential:
        try:
            sender, _, delegated = Context(service).accept(token)
        except GssError as error:
            raise RefusedError(f"the stored credential is not valid: {error}") from None
        if sender != f"{user}@{config.realm}":
            raise RefusedError(f"the stored credential is for {sender!a}, not {user}@{config.realm}")
        if not delegated:
            raise RefusedError("the stored credential holds no forwarded ticket")
        return delegated

    # What was delegated is the user's own text. Only the KDC can tell that it is theirs, and forwardable.
    # Issued tickets are not forwardable, so one of those cannot start max_life anew.
    if token := Context(opened(blob)).delegate(config.service):
        return opened(token)
    raise KunturError("the KDC did not forward the stored ticket")


def _run(*argv: str) -> str:
    return output_of(argv, timeout=_KDC_TIMEOUT, env={**os.environ, "LC_ALL": "C", "TZ": "UTC"})


def last_moment(cache: Path) -> float:
    """Until when renewal can keep it valid."""
    listing = _run("klist", "-c", f"FILE:{cache}")
    times = re.findall(r"\b\d\d/\d\d/\d\d \d\d:\d\d:\d\d\b", listing)
    return max(calendar.timegm(time.strptime(each, "%m/%d/%y %H:%M:%S")) for each in times)


def check_standing(principal: str) -> None:
    """MIT's KDC renews tickets of a disabled principal. It does refuse a login, before it asks for a password."""
    try:
        _run("kinit", "-c", "MEMORY:", "--", principal)
    except CommandError as error:
        if not re.search("Pre-authentication failed|Cannot read password|Password has expired", str(error)):
            raise


def renew(cache: Path) -> None:
    _run("kinit", "-R", "-c", f"FILE:{cache}")


class _Strings(core.SequenceOf):  # type: ignore[misc]
    _child_spec = core.GeneralString


class _PrincipalName(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [("type", core.Integer, {"explicit": 0}), ("parts", _Strings, {"explicit": 1})]


class _Principal(core.Sequence):  # type: ignore[misc]
    _fields: ClassVar = [
        ("realm", core.GeneralString, {"explicit": 0}),
        ("name", _PrincipalName, {"explicit": 1}),
    ]


class Issuer:
    """Logs in as a user by PKINIT, with a certificate that it signs for the occasion."""

    def __init__(self, certificate: Path, key: Path, realm: str) -> None:
        self._ca_certificate, self._ca_key, self._realm = certificate, key, realm

    @cached_property
    def _key(self) -> rsa.RSAPrivateKey:
        return rsa.generate_private_key(65537, 2048)

    def issue(self, user: str, seconds: int, cache: Path) -> None:
        """A ticket that cannot be forwarded, nor renewed beyond those seconds."""
        identity = cache.with_name("identity.pem")
        identity.write_bytes(self._identity(user))
        life = f"{seconds}s"
        options = ["-F", "-P", "-l", life, "-r", life, "-X", f"X509_user_identity=FILE:{identity}"]
        try:
            _run("kinit", *options, "-c", f"FILE:{cache}", "--", f"{user}@{self._realm}")
        except CommandError as error:
            if "Cannot read password" in str(error):
                raise KunturError(
                    "the KDC wants a password: it does not take PKINIT for this principal, or the password expired"
                ) from None
            raise

    def _identity(self, user: str) -> bytes:
        try:
            ca = x509.load_pem_x509_certificate(self._ca_certificate.read_bytes())
            signer = serialization.load_pem_private_key(
                self._ca_key.read_bytes(), None, unsafe_skip_rsa_key_validation=True
            )
        except (ValueError, TypeError):
            signer = None
        if not isinstance(signer, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
            raise KunturError("ca_certificate and ca_key must be PEM, the key RSA or EC with no password")
        key, now = self._key, datetime.now(UTC)
        name = _Principal({"realm": self._realm, "name": {"type": 1, "parts": [user]}}).dump()
        certificate = (
            x509.CertificateBuilder()
            .issuer_name(ca.subject)
            .subject_name(x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, user)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CERTIFICATE_LIFE)
            .not_valid_after(now + _CERTIFICATE_LIFE)
            .add_extension(x509.SubjectAlternativeName([x509.OtherName(_PKINIT_NAME, name)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([_PKINIT_CLIENT]), critical=False)
            .add_extension(x509.KeyUsage(True, *[False] * 8), critical=False)  # for signatures only
            .sign(signer, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return certificate.public_bytes(pem) + secret
