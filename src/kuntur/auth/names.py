"""One spelling for each DN and FQAN, and globs over them."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Generic, TypeVar

from cryptography import x509

V = TypeVar("V")

# OpenSSL's short names, then what other tools write.
_KEYS = {
    "2.5.4.3": "CN", "2.5.4.4": "SN surname", "2.5.4.5": "serialNumber", "2.5.4.6": "C", "2.5.4.7": "L",
    "2.5.4.8": "ST", "2.5.4.9": "street", "2.5.4.10": "O", "2.5.4.11": "OU", "2.5.4.12": "title",
    "2.5.4.13": "description", "2.5.4.15": "businessCategory", "2.5.4.17": "postalCode", "2.5.4.41": "name",
    "2.5.4.42": "GN givenName", "2.5.4.43": "initials", "2.5.4.46": "dnQualifier", "2.5.4.65": "pseudonym",
    "2.5.4.97": "organizationIdentifier", "0.9.2342.19200300.100.1.1": "UID USERID",
    "0.9.2342.19200300.100.1.25": "DC", "1.2.840.113549.1.9.1": "emailAddress Email E",
    "1.2.840.113549.1.9.2": "unstructuredName",
}  # fmt: skip
_SPELLING = {word.lower(): keys.split()[0] for oid, keys in _KEYS.items() for word in (oid, *keys.split())}
# What could be taken for the start of another part. "CN=host/ce.example.org" stays as everyone writes it.
_AMBIGUOUS_IN_CN = re.compile(r"\\|/(?=[^/]*[=*])|\+(?=[\w.]+=)")
_AMBIGUOUS = re.compile(r"[\\/]|\+(?=[\w.]+=)")
_PART = re.compile(r"([/+])((?:\\.|[^\\/+]|/(?![^/]*[=*])|\+(?![\w.]+=)|\\$)*)", re.DOTALL)
_PLAIN = re.compile(r"(?:/(?:DC|C|ST|L|O|OU|CN)=[^\\/+]*)+")
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})|\\(.)", re.DOTALL)
_NULLS = re.compile(r"(/Role=NULL)?(/Capability=NULL)?$")


def as_hex(text: str) -> str:
    return "".join(f"\\x{byte:02X}" for byte in text.encode())


def _part(key: str, value: str) -> str:
    key = _SPELLING.get(key.lower(), key)
    value = (_AMBIGUOUS_IN_CN if key == "CN" else _AMBIGUOUS).sub(r"\\\g<0>", value)
    if not value.isprintable():
        value = "".join(char if char.isprintable() else as_hex(char) for char in value)
    return f"{key}={value}"


def slash_form(name: x509.Name) -> str:
    """As /O=Example/CN=Name. Different names never give the same text."""
    return "".join(
        "/" + "+".join(_part(part.oid.dotted_string, str(part.value)) for part in rdn) for rdn in name.rdns
    )


def is_dn(text: str) -> bool:
    return bool(re.match(r"/[\w.]+=", text))


def _is_for_dns(pattern: str) -> bool:
    return is_dn(pattern) or bool(re.match(r"(?i)/?\*.*/(?!role=|capability=)[\w.]+=", pattern))


def respelled(text: str) -> str:
    """A DN, or a glob of DNs, that a person or another tool wrote, as `slash_form` would write it."""

    if _PLAIN.fullmatch(text) and text.isprintable():
        return text

    def unescaped(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else match[2]

    def part(match: re.Match[str]) -> str:
        key, equals, value = match[2].partition("=")
        if "\\" in value:
            value = _ESCAPE.sub(unescaped, value.encode()).decode(errors="replace")
        return match[1] + _part(key, value) if equals else match[0]

    return _PART.sub(part, text)


def comparable(text: str) -> str:
    """The form in which names, groups and patterns meet. As in X.500, a DN's letter case means nothing."""
    if _is_for_dns(text):
        return unicodedata.normalize("NFC", respelled(text)).lower()
    if text.startswith(("/", "*")):
        return re.sub(r"(?i)/(role|capability)=", lambda key: f"/{key[1].title()}=", text)
    return text


@lru_cache(4096)
def spellings(text: str) -> tuple[str, ...]:
    """All that a pattern may match. /atlas is also /atlas/Role=NULL/Capability=NULL."""
    if is_dn(text) or not text.startswith("/"):
        return (comparable(text),)
    short = _NULLS.sub("", comparable(text))
    with_role = short if "/Role=" in short else f"{short}/Role=NULL"
    return short, with_role, f"{with_role}/Capability=NULL"


def glob(pattern: str) -> re.Pattern[str]:
    """Only * and ? are special."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


class Patterns(Generic[V]):
    """Patterns in order, each with a value. Those without wildcards cost nothing to search."""

    def __init__(self, entries: Iterable[tuple[str, V]], *, any_case: bool = False) -> None:
        self._any_case = any_case
        self._exact: dict[str, tuple[int, V]] = {}
        self._dn_globs: list[tuple[int, re.Pattern[str], V]] = []
        self._other_globs: list[tuple[int, re.Pattern[str], V]] = []
        for place, (written, value) in enumerate(entries):
            pattern = comparable(written).lower() if any_case else comparable(written)
            if "*" in pattern or "?" in pattern:
                self._dn_globs.append((place, glob(pattern.lower()), value))
                if not _is_for_dns(pattern):  # a token's subject may read like a DN
                    self._other_globs.append((place, glob(pattern), value))
            else:
                self._exact.setdefault(pattern, (place, value))

    def first(self, *texts: str) -> V | None:
        """The value of the first pattern that fits, for the first of the texts that any fits."""
        for text in texts:
            forms = [form.lower() if self._any_case else form for form in spellings(text)]
            found = [self._exact[form] for form in forms if form in self._exact]
            for place, pattern, value in self._dn_globs if is_dn(text) else self._other_globs:
                if any(map(pattern.match, forms)):
                    found.append((place, value))
                    break
            if found:
                return min(found, key=lambda entry: entry[0])[1]
        return None
