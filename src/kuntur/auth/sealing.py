"""Secrets that cross a collector, where others may read them, sealed to the one who is to open them."""

import contextlib
import json
import os
import time
from functools import lru_cache
from pathlib import Path

from joserfc import jwe
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically

_HEADER = {"alg": "ECDH-ES", "enc": "A256GCM"}
_FORMER_KEYS = 3
_LARGEST = 1024**2


def seal(secret: str, public_key: str) -> str:
    try:
        return jwe.encrypt_compact(dict(_HEADER), secret, _public(public_key), registry=_registry())
    except (JoseError, ValueError, TypeError, LookupError):
        raise KunturError("the factory's public key cannot be used") from None


@lru_cache(maxsize=64)
def _public(text: str) -> OKPKey:
    return OKPKey.import_key(json.loads(text))


def _registry() -> jwe.JWERegistry:
    registry = jwe.JWERegistry(algorithms=list(_HEADER.values()))
    registry.max_ciphertext_length = _LARGEST
    return registry


class SealKey:
    """Made on first use, and kept in `path`. What was sealed to the last few before it still opens."""

    def __init__(self, path: Path) -> None:
        self._files = [path, *(path.with_name(f"{path.name}.{age}") for age in range(1, _FORMER_KEYS + 1))]
        self._load()

    def _load(self) -> None:
        if not self._files[0].exists():
            write_atomically(self._files[0], OKPKey.generate_key("X25519").as_pem(private=True))
        self._keys = [OKPKey.import_key(file.read_bytes()) for file in self._files if file.exists()]
        self._made = self._files[0].stat().st_mtime
        self.public = json.dumps(self._keys[0].as_dict(private=False))

    def rotate_if_older(self, seconds: float) -> bool:
        if is_due := time.time() > self._made + seconds:
            for age in reversed(range(_FORMER_KEYS)):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(self._files[age], self._files[age + 1])
            self._load()
        return is_due

    def open(self, sealed: str) -> str:
        for key in self._keys:
            with contextlib.suppress(
                Exception
            ):  # on a malformed header the library raises errors of many kinds
                return (jwe.decrypt_compact(sealed, key, registry=_registry()).plaintext or b"").decode()
        raise KunturError("the request's credentials are not sealed to this factory's key")
