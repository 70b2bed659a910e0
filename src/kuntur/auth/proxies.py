"""From the certificates that a client presents to who it is."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from OpenSSL import crypto

from kuntur.auth import asn1
from kuntur.auth.caching import Grounds
from kuntur.auth.identity import Identity, NotAuthenticatedError, NoVerdictError, Right
from kuntur.auth.names import slash_form
from kuntur.auth.shown import Shown
from kuntur.auth.trust import RevokedError, Trust, extension
from kuntur.auth.voms import Attributes

_MOST_CERTIFICATES = 20
_MOST_BYTES = 64 * 1024
_RECHECK = 600
# What parsers raise on bytes that a client chose.
_MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, UnsupportedAlgorithm, crypto.Error),
    *(x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)


@dataclass(frozen=True)
class Proof:
    identity: Identity
    grounds: Grounds
    unverified: tuple[str, ...] = ()  # FQANs that can bring a ban, but nothing else


class Proxies:
    def __init__(
        self, trust: Trust, shown: Shown, voms_dirs: Sequence[Path], *, limited: frozenset[Right]
    ) -> None:
        self._trust, self._shown, self._voms_dirs, self._limited = trust, shown, voms_dirs, limited

    def verify(self, chain: Sequence[bytes]) -> Proof:
        if not chain:
            raise NotAuthenticatedError("no token and no certificate was presented")
        if not self._trust.folders:
            raise NotAuthenticatedError("this site accepts tokens only")
        if len(chain) > _MOST_CERTIFICATES or sum(map(len, chain)) > _MOST_BYTES:
            raise NotAuthenticatedError(
                f"the chain has over {_MOST_CERTIFICATES} certificates or {_MOST_BYTES >> 10} KB"
            )
        try:
            return self._verify([x509.load_der_x509_certificate(der) for der in chain])
        except OSError as error:
            raise NoVerdictError(f"the site cannot read its CA or VOMS files: {error.strerror}") from None
        except _MALFORMED as error:
            raise NotAuthenticatedError(f"the certificate is malformed: {str(error)[:200]!r}") from None

    def _verify(self, given: list[x509.Certificate]) -> Proof:
        old_style = slash_form(given[0].subject).endswith(("/CN=proxy", "/CN=limited proxy"))
        if old_style and extension(given[0], asn1.PROXY_INFO) is None:
            raise NotAuthenticatedError("this is a legacy Globus proxy; make an RFC 3820 one")
        grounds = Grounds(time.time() + _RECHECK)
        try:
            chain = self._trust.verify(given, grounds)
        except RevokedError as error:
            self._shown.note(error.issued)
            raise
        infos = [info for certificate in chain if (info := extension(certificate, asn1.PROXY_INFO))]
        proxies, user = chain[: len(infos)], chain[len(infos)]
        if _is_ca(user) or user is chain[-1] or not user.subject.rdns:
            raise NotAuthenticatedError("the certificate is a CA's, or names nobody")
        policies = {asn1.ProxyInfo.load(info)["policy"]["language"].dotted for info in infos}
        if others := policies - {asn1.INHERIT_ALL, asn1.LIMITED}:
            kind = "independent" if asn1.INDEPENDENT in others else f"restricted by the policy {min(others)}"
            raise NotAuthenticatedError(f"the proxy is {kind}, so it does not act for its signer")
        self._shown.note(chain[len(infos) :])

        carried = list(filter(None, map(Attributes.all_in, proxies)))
        verified = []
        for attributes in carried[0] if carried else []:  # the newest stand for all
            for folder in self._voms_dirs:
                grounds.note(folder)
            folders = [folder / attributes.vo for folder in self._voms_dirs]
            if folders := [folder for folder in folders if folder.is_dir()]:
                attributes.verify(user, folders, self._trust, grounds)
                verified.append(attributes)
        ends = [certificate.not_valid_after_utc.timestamp() for certificate in chain]
        identity = Identity(
            "x509",
            slash_form(user.subject),
            slash_form(user.issuer),
            vo=verified[0].vo if verified else "",
            groups=tuple(fqan for attributes in verified for fqan in attributes.fqans),
            rights=self._limited if asn1.LIMITED in policies else frozenset(Right),
            expires=min(ends + [attributes.expires for attributes in verified]),
        )
        claimed = (fqan for several in carried for attributes in several for fqan in attributes.fqans)
        return Proof(identity, grounds, tuple(fqan for fqan in claimed if fqan not in identity.groups))


def _is_ca(certificate: x509.Certificate) -> bool:
    return any(
        isinstance(one.value, x509.BasicConstraints) and one.value.ca for one in certificate.extensions
    )
