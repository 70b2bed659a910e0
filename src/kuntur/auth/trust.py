"""Verifying a certificate chain against folders of CAs. Only the files of the chain's own CAs are read."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography import x509
from OpenSSL import crypto

from kuntur.auth.asn1 import PROXY_INFO
from kuntur.auth.caching import Bounded, Grounds, Stamp
from kuntur.auth.identity import NotAuthenticatedError
from kuntur.auth.names import slash_form
from kuntur.auth.namespaces import may_sign

CLOCK_SKEW = 60
_UNKNOWN_CA = {2, 18, 19, 20, 21}  # of OpenSSL's X509_V_ERR_*
_EXPIRED = 10


def hash_of(ca: x509.Certificate) -> str:
    return f"{crypto.X509.from_cryptography(ca).subject_name_hash():08x}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def extension(certificate: x509.Certificate, oid: str) -> bytes | None:
    found = (one.value.public_bytes() for one in certificate.extensions if one.oid.dotted_string == oid)
    return next(found, None)


class RevokedError(NotAuthenticatedError):
    def __init__(self, subject: str, issued: list[x509.Certificate]) -> None:
        super().__init__(f"the certificate {subject} has been revoked")
        self.issued = issued  # the chain without its proxies


@dataclass(frozen=True)
class _Crl:
    revoked: frozenset[int]
    until: float


class Trust:
    def __init__(self, folders: Sequence[Path], *, crls_required: bool) -> None:
        self.folders = list(folders)
        self._crls_required = crls_required
        self._crls: Bounded[tuple[Path, x509.Certificate], tuple[Stamp, _Crl | None]] = Bounded(512)
        self._troubles: Bounded[x509.Certificate, Path] = Bounded(512)  # CAs whose CRLs failed a client

    def verify(self, chain: Sequence[x509.Certificate], grounds: Grounds) -> list[x509.Certificate]:
        """The whole chain, from its first certificate to the root."""
        store = crypto.X509Store()
        store.set_flags(crypto.X509StoreFlags.ALLOW_PROXY_CERTS)
        for folder in self.folders:
            grounds.note(folder)
            store.load_locations(None, folder)
        # A proxy that was made a moment ago, by a clock that runs ahead, is good.
        newest = max(certificate.not_valid_before_utc.timestamp() for certificate in chain)
        store.set_time(datetime.fromtimestamp(max(time.time(), min(newest, time.time() + CLOCK_SKEW)), UTC))
        first, *rest = map(crypto.X509.from_cryptography, chain)
        try:
            verified = [
                one.to_cryptography()
                for one in crypto.X509StoreContext(store, first, rest).get_verified_chain()
            ]
        except crypto.X509StoreContextError as error:
            raise NotAuthenticatedError(_explained(error)) from None
        grounds.lapse_by(min(certificate.not_valid_after_utc.timestamp() for certificate in verified))
        issued = [certificate for certificate in verified if extension(certificate, PROXY_INFO) is None]
        home = self._home_of(verified[-1])
        stems = [home / hash_of(ca) for ca in issued[1:]]
        for place, (certificate, ca) in enumerate(itertools.pairwise(issued)):
            subject, issuer = slash_form(certificate.subject), slash_form(ca.subject)
            for file in _numbered(stems[place], ""):
                grounds.note(file)
            if not may_sign(issuer, subject, stems[place:], grounds):
                raise NotAuthenticatedError(f"the signing policy of {issuer} does not cover {subject}")
            if any(
                certificate.serial_number in crl.revoked for crl in self._crls_of(ca, stems[place], grounds)
            ):
                raise RevokedError(subject, issued)
        return verified

    def crl_files(self) -> list[Path]:
        """Those that clients have needed."""
        return [file for file, _ in list(self._crls)]

    def problems(self) -> list[str]:
        """With the CRLs of the CAs that clients have used."""
        problems = []
        for ca, stem in (
            {ca: file.with_suffix("") for file, ca in list(self._crls)} | self._troubles
        ).items():
            try:
                if stem.with_suffix(".0").exists():
                    self._crls_of(ca, stem, Grounds(0))
            except (NotAuthenticatedError, OSError) as error:
                problems.append(f"{error}, so its clients are refused; run fetch-crl for {stem.parent}")
        return problems

    def _home_of(self, root: x509.Certificate) -> Path:
        name = f"{hash_of(root)}.0"
        return next((folder for folder in self.folders if (folder / name).exists()), self.folders[0])

    def _crls_of(self, ca: x509.Certificate, stem: Path, grounds: Grounds) -> list[_Crl]:
        files = list(_numbered(stem, "r"))
        crls = [crl for file in files if (crl := self._crl(file, ca, grounds.note(file)))]
        until = max((crl.until for crl in crls), default=float("inf"))
        if until < time.time():
            problem = f"expired at {moment(until)}"
        elif files and not crls:
            problem = "cannot be read, or is not signed by that CA"
        elif not files and self._crls_required:
            problem = "is missing"
        else:
            grounds.lapse_by(until)
            return crls
        self._troubles.put(ca, stem)
        raise NotAuthenticatedError(f"the site's CRL for {slash_form(ca.subject)} {problem}")

    def _crl(self, file: Path, ca: x509.Certificate, stamp: Stamp) -> _Crl | None:
        kept = self._crls.get((file, ca))
        if not kept or not kept[1] or kept[0] != stamp:
            kept = self._crls.put((file, ca), (stamp, _read_crl(file, ca)))
        return kept[1]


def _numbered(stem: Path, letter: str) -> Iterator[Path]:
    return itertools.takewhile(Path.exists, (stem.with_suffix(f".{letter}{n}") for n in itertools.count()))


def _read_crl(file: Path, ca: x509.Certificate) -> _Crl | None:
    key: Any = ca.public_key()
    try:
        crl = x509.load_pem_x509_crl(file.read_bytes())
        if crl.issuer != ca.subject or not crl.is_signature_valid(key):
            return None
        until = crl.next_update_utc.timestamp() if crl.next_update_utc else float("inf")
        return _Crl(frozenset(entry.serial_number for entry in crl), until)
    except (OSError, ValueError):
        return None


def _explained(error: crypto.X509StoreContextError) -> str:
    code, _, reason = error.errors
    certificate = error.certificate.to_cryptography()
    subject = slash_form(certificate.subject)
    if code == _EXPIRED:
        return f"the certificate {subject} expired at {moment(certificate.not_valid_after_utc.timestamp())}"
    if code in _UNKNOWN_CA:
        return f"{subject} is signed by {slash_form(certificate.issuer)}, which this site does not trust"
    return f"the certificate {subject} does not verify: {reason}"
