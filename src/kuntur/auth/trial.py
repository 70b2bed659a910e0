"""The gateway's own CA, VOMS server and token issuer, with which a trial needs nothing from outside."""

import json
import re
import secrets
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import NameOID
from filelock import FileLock
from joserfc.jwk import ECKey

from kuntur.auth import minting
from kuntur.auth.minting import COMPUTE_SCOPES, PEM, Credential
from kuntur.auth.names import slash_form
from kuntur.auth.trust import hash_of
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.ports import names_loopback

USER = "guest"
VO = "trial"
_DAY = 86400
_CA_LIFETIME = 20 * 365 * _DAY  # and its CRL's, for the service cannot sign a new one
_CERTIFICATE_LIFETIME = 2 * 365 * _DAY
_VOMS_HOST = "voms.trial.invalid"


class Trial:
    def __init__(self, private: Path, published: Path, host: str, url: str) -> None:
        self._private, self._published, self._host = private, published, host
        self.issuer = url
        self.ca_dir = published / "certificates"
        self.ca_file = published / "ca.pem"
        self.voms_dir = published / "vomsdir"
        self.jwks_file = published / "jwks.json"
        self.host_certificate, self.host_key = private / "host.pem", private / "host.key"
        self.user_certificate, self.user_key = private / "user.pem", private / "user.key"
        self.token_file, self.proxy_file = private / "token", private / "proxy.pem"

    @property
    def jwks(self) -> dict[str, Any]:
        return dict(json.loads(self.jwks_file.read_bytes()))

    @property
    def discovery(self) -> dict[str, Any]:
        return {"issuer": self.issuer, "jwks_uri": f"{self.issuer}/jwks"}

    @property
    def ca_name(self) -> str:
        return slash_form(x509.load_pem_x509_certificate(self.ca_file.read_bytes()).subject)

    def ensure(self, guest_audience: str) -> None:
        """Makes what is missing, and renews what is half spent or no longer fits."""
        private_folder(self._private)
        with self._lock:
            ca = self._ca()
            hosts = [self._host, *(["localhost", "127.0.0.1"] if names_loopback(self._host) else [])]
            self._certified("host", self._host[-64:], list(dict.fromkeys(hosts)))
            user = self._certified("user", USER)
            self._publish_trust(ca)
            if not self._still_good(self.token_file, [self.issuer, guest_audience, self.jwks]):
                write_atomically(
                    self.token_file, self.token(USER, audience=guest_audience, groups=[f"/{VO}"])
                )
            signers = [user.certificate.serial_number, self._voms().certificate.serial_number]
            if not self._still_good(self.proxy_file, signers):
                write_atomically(self.proxy_file, self.proxy(USER, fqans=[f"/{VO}"]))

    def token(
        self,
        subject: str,
        *,
        audience: str,
        groups: Sequence[str] = (),
        scopes: Sequence[str] = COMPUTE_SCOPES,
        lifetime: float = _DAY,
    ) -> str:
        claims = {"iss": self.issuer, "sub": subject, "aud": audience, "scope": " ".join(scopes)}
        return minting.wlcg_token(self._token_key(), lifetime, claims | {"wlcg.groups": list(groups) or None})

    def proxy(self, name: str, *, fqans: Sequence[str] = (), lifetime: float = _DAY) -> str:
        """Its VOMS server vouches for whichever VOs the FQANs name."""
        if not 0 < len(name.encode()) <= 64:
            raise BadInputError("a trial user's name has 1 to 64 bytes")
        by_vo: dict[str, list[str]] = {}
        for fqan in fqans:
            if not (match := re.fullmatch(r"/(\w[\w.-]*)(/[\w.=-]+)*", fqan, re.ASCII)):
                raise BadInputError(f'"{fqan}" is not an FQAN; write it like /{VO}/Role=pilot')
            by_vo.setdefault(match[1], []).append(fqan)
        with self._lock:
            if name == USER:
                user = self._certified("user", USER)
            else:
                user = self._ca().issue(self._name(name), self._key("others"), _CERTIFICATE_LIFETIME)
            voms = self._voms()
            for vo in by_vo:
                self._publish_voms(vo)
        attributes = [voms.attributes(user, vo, _VOMS_HOST, its, lifetime) for vo, its in by_vo.items()]
        return user.proxy(lifetime, attributes).pem

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._private / "lock")

    def _key(self, name: str) -> rsa.RSAPrivateKey:
        file = self._private / f"{name}.key"
        if not file.exists():
            write_atomically(file, minting.key_pem(minting.new_key()))
        # The check takes as long as making a key, and these are our own.
        key = load_pem_private_key(file.read_bytes(), None, unsafe_skip_rsa_key_validation=True)
        return cast(rsa.RSAPrivateKey, key)

    def _token_key(self) -> ECKey:
        file = self._private / "issuer.key"
        with self._lock:
            if not file.exists():
                write_atomically(file, ECKey.generate_key("P-256").as_pem(private=True))
        return ECKey.import_key(file.read_bytes())

    def _kept(self, name: str, lifetime: float) -> Credential | None:
        file, key = self._private / f"{name}.pem", self._key(name)
        try:
            certificate = x509.load_pem_x509_certificate(file.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        young = certificate.not_valid_after_utc.timestamp() - time.time() > lifetime / 2
        return (
            Credential(key, (certificate,))
            if young and certificate.public_key() == key.public_key()
            else None
        )

    def _keep(self, name: str, credential: Credential) -> Credential:
        write_atomically(self._private / f"{name}.pem", credential.certificate.public_bytes(PEM), 0o644)
        return credential

    def _ca(self) -> Credential:
        if kept := self._kept("ca", _CA_LIFETIME):
            return kept
        # Clients find a CA by its name, so no two gateways' may share one.
        name = self._name(f"Trial CA {secrets.token_hex(6)}")
        return self._keep("ca", minting.new_ca(name, self._key("ca"), _CA_LIFETIME))

    def _certified(self, name: str, common_name: str, hosts: Sequence[str] = ()) -> Credential:
        ca, subject, kept = self._ca(), self._name(common_name), self._kept(name, _CERTIFICATE_LIFETIME)
        if kept and (kept.certificate.subject, kept.certificate.issuer) == (subject, ca.certificate.subject):
            return kept
        return self._keep(name, ca.issue(subject, self._key(name), _CERTIFICATE_LIFETIME, hosts))

    def _voms(self) -> Credential:
        return self._certified("voms", _VOMS_HOST, [_VOMS_HOST])

    @staticmethod
    def _name(common_name: str) -> x509.Name:
        parts = [(NameOID.ORGANIZATION_NAME, "Kuntur trial"), (NameOID.COMMON_NAME, common_name)]
        return x509.Name([x509.NameAttribute(*part) for part in parts])

    def _publish_trust(self, ca: Credential) -> None:
        stem, pem = hash_of(ca.certificate), ca.certificate.public_bytes(PEM).decode()
        self._publish(self.ca_file, pem)
        self._publish(self.ca_dir / f"{stem}.0", pem)
        self._publish(
            self.ca_dir / f"{stem}.signing_policy", minting.signing_policy(ca.dn, "/O=Kuntur trial/*")
        )
        if not (crl := self.ca_dir / f"{stem}.r0").exists():
            self._publish(crl, ca.crl([], _CA_LIFETIME).decode())
        for file in self.ca_dir.iterdir():
            if file.stem != stem and re.fullmatch(r"[0-9a-f]{8}\.(r?0|signing_policy)", file.name):
                file.unlink()
        self._publish_voms(VO)
        self._publish(self.jwks_file, json.dumps({"keys": [minting.public_jwk(self._token_key())]}))

    def _publish_voms(self, vo: str) -> None:
        self._publish(self.voms_dir / vo / f"{_VOMS_HOST}.lsc", f"{self._voms().dn}\n{self._ca().dn}\n")

    def _publish(self, file: Path, text: str) -> None:
        for step in reversed(file.relative_to(self._published).parents):
            folder = self._published / step
            if folder.is_symlink():  # root writes here, and the folder may be the service's
                raise KunturError(f"{folder} is a link; remove it")
            if not folder.exists():
                folder.mkdir(parents=True)
                folder.chmod(0o755)
        if not file.is_file() or file.read_bytes() != text.encode():
            write_atomically(file, text, 0o644)

    def _still_good(self, file: Path, made_from: object) -> bool:
        note, text = file.with_suffix(".from"), json.dumps(made_from)
        if not note.exists() or note.read_text() != text:
            file.unlink(missing_ok=True)
            write_atomically(note, text)
        return file.exists() and time.time() - file.stat().st_mtime < _DAY / 2
