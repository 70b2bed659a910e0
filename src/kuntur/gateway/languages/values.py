"""Numbers, times and URLs as ARC writes them, and the limits on a description."""

import re
from collections.abc import Mapping, Sized
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from kuntur.gateway.description import RefusalError, Remote

MOST_JOBS = 1000
MOST_PARTS = 500_000  # xRSL's words and brackets, or XML's tags and attributes, in one request
MOST_ITEMS = 10_000  # inputs, outputs, arguments or variables of one job
MOST_OPTIONS = 100  # of one file, and its URLs
LONGEST_NAME = 1024
LONGEST_URL = 16_384
MOST_SLOTS = 1_000_000
MOST_MEGABYTES = 2**31 - 1
MOST_SECONDS = 2**31 - 1

_NUMBER = re.compile(r"[-+]?[0-9]{1,20}")
_FLAGS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NEXT_UNIT = dict(zip("wdhm", "dhms", strict=True))
_TERM = re.compile(
    r"([0-9]{1,12}+) *+(?:(w(?:eeks?)?|d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)[ ,]*+|$)"
)
_ISO_PERIOD = re.compile(r"p(?:(\d+)y)?(?:(\d+)m)?(?:(\d+)w)?(?:(\d+)d)?t?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?")
_ISO_UNITS = (365 * 86400, 30 * 86400, *_UNITS.values())
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*+)://([^/;]*+)([^/]*+)(.*)")
# arcsub writes these out, and one file should have one URL.
_USUAL_PORTS = {"http": ":80", "dav": ":80", "https": ":443", "davs": ":443", "root": ":1094"}
_METADATA = re.compile(r":(guid|checksumtype|checksumvalue)=([^:/]*)")
_GPUS = re.compile(r"(?:gpus?|cuda)(?::[a-z][\w.-]*)?(?::([0-9]+))?", re.IGNORECASE)


def shown(text: str) -> str:
    """A client's text, fit for a one-line message."""
    return '"' + repr(text[:80])[1:-1] + ('..."' if len(text) > 80 else '"')


def limited(what: str, items: Sized, most: int = MOST_ITEMS) -> None:
    if len(items) > most:
        raise RefusalError(f"there are {len(items):,} {what}, and the limit is {most:,}")


def one_line(what: str, text: str, longest: int = LONGEST_NAME) -> str:
    if len(text) > longest or not text.isprintable():
        raise RefusalError(f"{what} has up to {longest:,} printable characters, unlike {shown(text)}")
    return text


def number(what: str, text: str | None, least: int, most: int) -> int | None:
    if text is None:
        return None
    if not _NUMBER.fullmatch(text := text.strip()) or not least <= int(text) <= most:
        raise RefusalError(f"{what} must be a whole number from {least:,} to {most:,}, not {shown(text)}")
    return int(text)


def flag(what: str, text: str | None, default: bool = False) -> bool:
    if not text:
        return default
    if (value := _FLAGS.get(text.strip().lower())) is None:
        raise RefusalError(f"{what} must be yes, no, true or false, not {shown(text)}")
    return value


def period(what: str, text: str | None, unit: str = "s") -> int | None:
    """Seconds, from "90", "1 day, 2 hours", "1h30" or "PT90M". A bare number is in `unit`."""
    if text is None:
        return None
    folded = text.strip().lower() if len(text) < 100 else "?"
    if iso := _ISO_PERIOD.fullmatch(folded):
        seconds = sum(int(count) * scale for count, scale in zip(iso.groups("0"), _ISO_UNITS, strict=True))
    elif _TERM.sub("", folded):
        raise RefusalError(
            f'{what} must be a time such as "90 minutes" or "1 day 2 hours", not {shown(text)}'
        )
    else:
        seconds = 0
        for count, name in _TERM.findall(folded):
            unit = name[:1] or unit
            seconds += int(count) * _UNITS[unit]
            unit = _NEXT_UNIT.get(unit, "s")
    return number(f"{what} in seconds", str(seconds), 0, MOST_SECONDS) or None


def moment(what: str, text: str | None) -> float | None:
    """Without a zone, it is the gateway's."""
    if not text:
        return None
    compact = re.sub(r"^(\d{8})(\d{6})", r"\1T\2", text.strip()[:100])
    for read in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return read(compact).timestamp()
    raise RefusalError(f'{what} must be a date such as "2030-05-25 21:30", not {shown(text)}')


def gpus_in(coprocessor: str | None) -> int | None:
    if not coprocessor:
        return None
    if not (asked := _GPUS.fullmatch(coprocessor.strip())):
        raise RefusalError(f'the coprocessor {shown(coprocessor)} is unknown; ask for "CUDA" or "gpu:2"')
    return number("the number of GPUs", asked[1] or "1", 0, MOST_SLOTS) or None


def remote(text: str, options: Mapping[str, str], delegation: str | None) -> Remote | None:
    """None for a path, which names a file of the client's and never one of the gateway's."""
    text = re.sub("(?i)^file:(?!//)/?", "file:///", text.strip())
    if "://" not in text:
        return None
    url = _URL.fullmatch(one_line("a URL", text, LONGEST_URL))
    if not url or not (url[2] or url[1].lower() == "file"):
        raise RefusalError(f"{shown(text)} is not a valid URL")
    scheme, host, inline, rest = url.groups()
    host = host.removesuffix(_USUAL_PORTS.get(scheme.lower(), ""))
    found = {name.lower(): value for name, _, value in (part.partition("=") for part in inline.split(";"))}
    found |= dict(_METADATA.findall(rest)) | {name.lower(): value for name, value in options.items()}
    found.pop("", None)
    limited("options of a URL", found, MOST_OPTIONS)
    if "checksumtype" in found and "checksumvalue" in found:
        found["checksum"] = f"{found.pop('checksumtype')}:{found.pop('checksumvalue')}"
    for name, value in found.items():
        one_line("a URL's option", f"{name}={value}")
    return Remote(f"{scheme.lower()}://{host}{_METADATA.sub('', rest)}", found, delegation or None)
