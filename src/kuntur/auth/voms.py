"""Verifying the VOMS attribute certificates in a proxy."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asn1crypto import cms
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from kuntur.auth import asn1
from kuntur.auth.caching import Grounds
from kuntur.auth.identity import NotAuthenticatedError
from kuntur.auth.mapfiles import lines_of
from kuntur.auth.names import comparable, slash_form
from kuntur.auth.trust import CLOCK_SKEW, Trust, extension, moment
from kuntur.core.errors import KunturError

_HASHES = {"sha256": hashes.SHA256(), "sha384": hashes.SHA384(), "sha512": hashes.SHA512()}
_AUTHORITY = re.compile(r"(\w[\w.-]{0,199})://([\w.-]{1,200})(:\d+)?", re.ASCII)


class Attributes:
    """What one attribute certificate claims. None of it is true until `verify` returns."""

    def __init__(self, certificate: Any) -> None:
        self._certificate, self._info = certificate, certificate["ac_info"]
        (values,) = (
            one["values"] for one in self._info["attributes"] if one["type"].dotted == asn1.VOMS_FQANS
        )
        syntax = cms.IetfAttrSyntax.load(values[0].dump())
        if not (authority := _AUTHORITY.fullmatch(syntax["policy_authority"][0].chosen.contents.decode())):
            raise ValueError("its VOMS attributes name no VO and server")
        self.vo, self._host = authority[1], authority[2]
        self.fqans: tuple[str, ...] = tuple(value.chosen.contents.decode() for value in syntax["values"])
        period = self._info["att_cert_validity_period"]
        self._starts: float = period["not_before_time"].native.timestamp()
        self.expires: float = period["not_after_time"].native.timestamp()

    @classmethod
    def all_in(cls, proxy: x509.Certificate) -> list["Attributes"]:
        der = extension(proxy, asn1.VOMS_EXTENSION)
        return (
            [cls(one) for several in asn1.AttributeCertificates.load(der) for one in several] if der else []
        )

    def verify(
        self, holder: x509.Certificate, folders: Sequence[Path], trust: Trust, grounds: Grounds
    ) -> None:
        """`folders` hold the VO's .lsc files."""
        try:
            self._check_content(holder)
            signers = self._signers()
            self._check_signature(signers[0])
            self._check_listed(trust.verify(signers, grounds), folders, grounds)
        except KunturError as error:
            raise NotAuthenticatedError(f"the VOMS attributes for {self.vo} are refused: {error}") from None
        grounds.lapse_by(self.expires)

    def _check_content(self, holder: x509.Certificate) -> None:
        if time.time() >= self.expires:
            raise KunturError(f"they expired at {moment(self.expires)}")
        if time.time() < self._starts - CLOCK_SKEW:
            raise KunturError(f"they are not valid until {moment(self._starts)}")
        named, actual = self._info["holder"]["base_certificate_id"], _parsed(holder)
        # RFC 5755 asks for the holder's issuer here. VOMS has long written the subject.
        name_fits = named["issuer"][0].chosen.untag() in (actual["subject"], actual["issuer"])
        if named["serial"].native != holder.serial_number or not name_fits:
            raise KunturError("they were issued for another certificate")
        for fqan in self.fqans:
            if not f"{fqan}/".startswith(f"/{self.vo}/") or not fqan.isprintable():
                raise KunturError(f"{fqan!r} is not an FQAN of that VO")
        for one in self._info["extensions"]:
            if one["critical"].native:
                raise KunturError(
                    f"they have the critical extension {one['extn_id'].dotted}, such as a target"
                )

    def _signers(self) -> list[x509.Certificate]:
        for one in self._info["extensions"]:
            if one["extn_id"].dotted == asn1.VOMS_SIGNERS:
                signers = asn1.Signers.load(one["extn_value"].contents)[0]
                return [x509.load_der_x509_certificate(signer.dump()) for signer in signers]
        raise KunturError("they lack their server's certificate")

    def _check_signature(self, server: x509.Certificate) -> None:
        if self._info["issuer"].chosen["issuer_name"][0].chosen.untag() != _parsed(server)["subject"]:
            raise KunturError("their issuer is not the server whose certificate they carry")
        key, algorithm = server.public_key(), self._info["signature"].hash_algo
        if algorithm not in _HASHES:
            raise KunturError(f"they are signed with {algorithm}, which is too weak")
        signed = self._certificate["signature"].native, self._info.dump()
        try:
            if isinstance(key, rsa.RSAPublicKey):
                key.verify(*signed, padding.PKCS1v15(), _HASHES[algorithm])
            elif isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(*signed, ec.ECDSA(_HASHES[algorithm]))
            else:
                raise InvalidSignature
        except InvalidSignature:
            raise KunturError("their signature is wrong") from None

    def _check_listed(
        self, chain: Sequence[x509.Certificate], folders: Sequence[Path], grounds: Grounds
    ) -> None:
        """An .lsc file has the server's DN and its CA's, and may go on up the chain."""
        names = [comparable(slash_form(certificate.subject)) for certificate in chain]
        pairs = [names[0], *(name for name in names[1:] for _ in range(2))]  # each subject, then its issuer
        for folder in folders:
            grounds.note(folder)
            # Any file of the VO will do: servers move behind aliases, and it is the DN that is trusted.
            for file in sorted(folder.glob("*.lsc"), key=lambda file: file.stem != self._host):
                grounds.note(file)
                for listed in _chains_in(file):
                    if len(listed) > 1 and listed in (names[: len(listed)], pairs[: len(listed)]):
                        return
        server = slash_form(chain[0].subject)
        raise KunturError(f"no .lsc file of that VO lists {server}, signed by {slash_form(chain[0].issuer)}")


def _parsed(certificate: x509.Certificate) -> Any:
    return asn1_x509.TbsCertificate.load(certificate.tbs_certificate_bytes)


def _chains_in(file: Path) -> list[list[str]]:
    chains: list[list[str]] = [[]]
    for _, line in lines_of(file):
        if line.startswith("-"):  # ------ NEXT CHAIN ------
            chains.append([])
        else:
            chains[-1].append(comparable(line.strip('"')))
    return chains
