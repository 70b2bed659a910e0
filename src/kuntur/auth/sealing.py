"""Secrets that cross a collector, where others may read them, sealed to the one who is to open them."""

import json
from pathlib import Path

from joserfc import jwe
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically

_HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}


def seal(secret: str, public_key: str) -> str:
    return jwe.encrypt_compact(dict(_HEADER), secret, OKPKey.import_key(json.loads(public_key)))


class SealKey:
    """Made on first use, and kept in `path`."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            write_atomically(path, OKPKey.generate_key("X25519").as_pem(private=True))
        self._key = OKPKey.import_key(path.read_bytes())
        self.public = json.dumps(self._key.as_dict(private=False))

    def open(self, sealed: str) -> str:
        try:
            return (
                jwe.decrypt_compact(sealed, self._key, algorithms=list(_HEADER.values())).plaintext or b""
            ).decode()
        except (JoseError, ValueError):
            raise KunturError("the request's token is not sealed to this factory's key") from None
