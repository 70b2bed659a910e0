"""Making certificates, CRLs, proxies, VOMS attributes and tokens."""

import secrets
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from asn1crypto import cms, core
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from kuntur.auth import asn1
from kuntur.auth.names import slash_form

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
COMPUTE_SCOPES = ("compute.read", "compute.create", "compute.modify", "compute.cancel")
_BACKDATED = 300
_USAGES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment")
_USAGES_OF_CAS = ("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only")


def new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def key_pem(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _after(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(time.time() + seconds), UTC)


def _period(lifetime: float) -> tuple[datetime, datetime]:
    return _after(min(lifetime, 0) - _BACKDATED), _after(lifetime)


def _usage(*allowed: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{usage: usage in allowed for usage in _USAGES + _USAGES_OF_CAS})


def _builder(subject: x509.Name, key: rsa.RSAPrivateKey, lifetime: float) -> x509.CertificateBuilder:
    start, end = _period(lifetime)
    builder = x509.CertificateBuilder().subject_name(subject).public_key(key.public_key())
    return builder.serial_number(secrets.randbits(62) + 1).not_valid_before(start).not_valid_after(end)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host.strip("[]")))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _raw(oid: str, value: Any) -> x509.UnrecognizedExtension:
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value.dump())


@dataclass(frozen=True)
class Credential:
    key: rsa.RSAPrivateKey
    chain: tuple[x509.Certificate, ...]  # its own certificate first

    @property
    def certificate(self) -> x509.Certificate:
        return self.chain[0]

    @property
    def dn(self) -> str:
        return slash_form(self.certificate.subject)

    @property
    def der(self) -> list[bytes]:
        return [certificate.public_bytes(DER) for certificate in self.chain]

    @property
    def pem(self) -> str:
        """As a proxy file has it: certificate, key, chain."""
        own, *rest = (certificate.public_bytes(PEM) for certificate in self.chain)
        return b"".join([own, key_pem(self.key), *rest]).decode()

    def _sign(self, builder: x509.CertificateBuilder) -> x509.Certificate:
        return builder.issuer_name(self.certificate.subject).sign(self.key, hashes.SHA256())

    def _key_id(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())

    def issue(
        self, subject: x509.Name, key: rsa.RSAPrivateKey, lifetime: float, hosts: Sequence[str] = ()
    ) -> "Credential":
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if hosts else [])]
        builder = (
            _builder(subject, key, lifetime)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage("digital_signature", "key_encipherment"), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(self._key_id(), critical=False)
        )
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), False)
        return Credential(key, (self._sign(builder),))

    def crl(self, revoked: Sequence[int], lifetime: float) -> bytes:
        start, end = _period(lifetime)
        entries = [x509.RevokedCertificateBuilder(serial, start).build() for serial in revoked]
        builder = x509.CertificateRevocationListBuilder(self.certificate.subject, start, end, [], entries)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def proxy(
        self,
        lifetime: float,
        attributes: Sequence[Any] = (),
        *,
        policy: str = asn1.INHERIT_ALL,
        key: rsa.RSAPrivateKey | None = None,
    ) -> "Credential":
        key = key or new_key()
        number = x509.NameAttribute(NameOID.COMMON_NAME, str(secrets.randbits(31)))
        subject = x509.Name([*self.certificate.subject.rdns, x509.RelativeDistinguishedName([number])])
        builder = (
            _builder(subject, key, lifetime)
            .add_extension(_usage("digital_signature", "key_encipherment"), critical=True)
            .add_extension(_raw(asn1.PROXY_INFO, asn1.ProxyInfo({"policy": {"language": policy}})), True)
        )
        if attributes:
            extension = _raw(asn1.VOMS_EXTENSION, asn1.AttributeCertificates([attributes]))
            builder = builder.add_extension(extension, critical=False)
        return Credential(key, (self._sign(builder), *self.chain))

    def attributes(
        self, holder: "Credential", vo: str, host: str, fqans: Sequence[str], lifetime: float
    ) -> Any:
        """A VOMS attribute certificate, signed as the VOMS server at `host`."""
        server, user = (asn1_x509.Certificate.load(one.der[0]) for one in (self, holder))
        algorithm = {"algorithm": "sha256_rsa"}
        values = cms.IetfAttrSyntax(
            {
                # asn1crypto would normalise the URI.
                "policy_authority": [
                    asn1_x509.GeneralName.load(core.IA5String(f"{vo}://{host}:15000", implicit=6).dump())
                ],
                "values": [cms.IetfAttrValue("octets", fqan.encode()) for fqan in fqans],
            }
        )
        extensions = {
            asn1.VOMS_SIGNERS: asn1.Signers([[server]]).dump(),
            "2.5.29.56": core.Null().dump(),  # no revocation information
            "2.5.29.35": self._key_id().public_bytes(),
        }
        start, end = _period(lifetime)
        info = cms.AttributeCertificateInfoV2(
            {
                "version": "v2",
                "holder": {
                    "base_certificate_id": {
                        "issuer": [asn1_x509.GeneralName("directory_name", user.subject)],
                        "serial": user.serial_number,
                    }
                },
                "issuer": {
                    "v2_form": {"issuer_name": [asn1_x509.GeneralName("directory_name", server.subject)]}
                },
                "signature": algorithm,
                "serial_number": secrets.randbits(62) + 1,
                "att_cert_validity_period": {"not_before_time": start, "not_after_time": end},
                "attributes": [{"type": asn1.VOMS_FQANS, "values": [values]}],
                "extensions": [
                    {"extn_id": oid, "extn_value": core.ParsableOctetString(value)}
                    for oid, value in extensions.items()
                ],
            }
        )
        signature = self.key.sign(info.dump(), padding.PKCS1v15(), hashes.SHA256())
        return cms.AttributeCertificateV2(
            {"ac_info": info, "signature_algorithm": algorithm, "signature": signature}
        )


def new_ca(
    subject: x509.Name, key: rsa.RSAPrivateKey, lifetime: float, parent: Credential | None = None
) -> Credential:
    builder = (
        _builder(subject, key, lifetime)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(_usage("key_cert_sign", "crl_sign"), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    signed = parent._sign(builder) if parent else builder.issuer_name(subject).sign(key, hashes.SHA256())
    return Credential(key, (signed,))


def signing_policy(ca: str, subjects: str) -> str:
    return f"access_id_CA X509 '{ca}'\npos_rights globus CA:sign\ncond_subjects globus '\"{subjects}\"'\n"


def _header(key: ECKey | RSAKey) -> dict[str, str]:
    return {"alg": "ES256" if isinstance(key, ECKey) else "RS256", "kid": key.thumbprint()}


def public_jwk(key: ECKey | RSAKey) -> dict[str, Any]:
    return {**key.as_dict(private=False), **_header(key), "use": "sig"}


def wlcg_token(key: ECKey | RSAKey, lifetime: float, claims: Mapping[str, Any]) -> str:
    """A claim that is None is left out."""
    now = int(time.time())
    usual = {"wlcg.ver": "1.0", "jti": str(uuid.uuid4()), "iat": now, "nbf": now - 60}
    given = {**usual, "exp": int(now + lifetime), **claims}
    return jwt.encode(_header(key), {name: value for name, value in given.items() if value is not None}, key)
