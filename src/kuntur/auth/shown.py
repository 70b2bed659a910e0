"""The certificate that each DN showed last. A schedd reads no CRL and reports only a DN, which is judged by this."""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from kuntur.auth.caching import Grounds
from kuntur.auth.identity import NotAuthenticatedError
from kuntur.auth.names import comparable, slash_form
from kuntur.auth.trust import RevokedError, Trust
from kuntur.core.files import write_atomically


class Shown:
    def __init__(self, state: Path) -> None:
        self.folder = state / "certificates"

    def note(self, chain: Sequence[x509.Certificate]) -> None:
        """From the holder's own certificate up."""
        file = self._file(slash_form(chain[0].subject))
        pem = b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)
        with contextlib.suppress(OSError):  # a full disk must not shut clients out
            if not file.exists() or file.read_bytes() != pem:
                self.folder.mkdir(exist_ok=True)
                write_atomically(file, pem)

    def is_revoked(self, dn: str, trust: Trust) -> bool:
        try:
            trust.verify(x509.load_pem_x509_certificates(self._file(dn).read_bytes()), Grounds(0))
        except (OSError, ValueError, NotAuthenticatedError) as error:
            return isinstance(error, RevokedError)
        return False

    def forget(self, dn: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            self._file(dn).unlink()
            return True
        return False

    def expire(self) -> None:
        for file in self.folder.glob("*.pem"):
            with contextlib.suppress(OSError, ValueError):
                if (
                    x509.load_pem_x509_certificate(file.read_bytes()).not_valid_after_utc.timestamp()
                    < time.time()
                ):
                    file.unlink()

    def _file(self, dn: str) -> Path:
        name = comparable(dn).encode(errors="replace")
        return self.folder / f"{hashlib.sha256(name).hexdigest()}.pem"
