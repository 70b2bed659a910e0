"""Checksums, all as lower-case hexadecimal."""

import base64
import contextlib
import hashlib
import re
import zlib
from collections.abc import Iterable, Mapping

from kuntur.gateway.staging.errors import TransferError

DIGITS = {"adler32": 8, "md5": 32, "sha256": 64, "cksum": 8}  # the cheapest first
IN_HTTP = {"adler32": "adler32", "md5": "md5", "sha256": "sha-256", "cksum": "unixcksum"}
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Tally:
    """The size and the checksums of what has passed."""

    def __init__(self, kinds: Iterable[str] = ()) -> None:
        self.kinds = set(kinds)
        self.restart()

    def restart(self) -> None:
        self.size = 0
        self._hashes = {k: hashlib.new(k, usedforsecurity=False) for k in self.kinds & {"md5", "sha256"}}
        self._adler, self._crc = 1, 0xFFFFFFFF

    def add(self, data: bytes) -> None:
        self.size += len(data)
        for each in self._hashes.values():
            each.update(data)
        if "adler32" in self.kinds:
            self._adler = zlib.adler32(data, self._adler)
        if "cksum" in self.kinds:
            # POSIX's CRC is zlib's with the bits of every byte in the other order.
            self._crc = zlib.crc32(data.translate(_MIRRORED), self._crc)

    def value(self, kind: str) -> str:
        if kind == "cksum":
            length = self.size.to_bytes((self.size.bit_length() + 7) // 8, "little")
            crc = zlib.crc32(length.translate(_MIRRORED), self._crc)
            return crc.to_bytes(4, "little").translate(_MIRRORED).hex()
        return f"{self._adler:08x}" if kind == "adler32" else self._hashes[kind].hexdigest()

    def difference(self, size: int | None, sums: Mapping[str, str], whose: str) -> str | None:
        if size not in (None, self.size):
            return f"its size is {self.size:,} bytes, but {whose} says {size:,}"
        for kind in self.kinds & sums.keys():
            if self.value(kind) != sums[kind]:
                return f"its {kind} checksum is {self.value(kind)}, but {whose} says {sums[kind]}"
        return None


def known_kind(name: str) -> str:
    if (kind := name.strip().lower().replace("-", "")) not in DIGITS:
        raise TransferError(f'the checksum type "{name[:20]}" is unknown; use {", ".join(DIGITS)}')
    return kind


def declared(text: str | None) -> dict[str, str]:
    """From type:value."""
    if not text:
        return {}
    name, _, value = text.partition(":")
    kind, value = known_kind(name), value.strip().lower().removeprefix("0x")
    if not re.fullmatch(f"[0-9a-f]{{1,{DIGITS[kind]}}}", value):
        raise TransferError(f"a checksum of type {kind} has {DIGITS[kind]} hexadecimal digits")
    return {kind: value.zfill(DIGITS[kind])}


def from_digest(header: str) -> dict[str, str]:
    """RFC 3230. What cannot be read is left out."""
    given = dict(re.findall(r"([\w-]+)\s*=\s*([^\s,]+)", header))
    values = {name.lower(): value for name, value in given.items()}
    sums: dict[str, str] = {}
    for kind, name in IN_HTTP.items():
        with contextlib.suppress(KeyError, ValueError, TransferError):
            value = values[name]
            if kind == "cksum":
                value = f"{int(value):x}"
            elif kind != "adler32" and len(value) != DIGITS[kind]:
                value = base64.b64decode(value, validate=True).hex()
            sums |= declared(f"{kind}:{value}")
    return sums
