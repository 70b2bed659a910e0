"""The built-in probes of certificates, CRLs and tokens."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from cryptography import x509

from kuntur.auth.expiry import Span, claims_of, span_of
from kuntur.core.units import format_duration, parse_duration, plural
from kuntur.tasks.probes.config import ProbeConfig
from kuntur.tasks.probes.result import Measure, Result, Status, worst_of

_DAY = 86400
_LARGEST = 64 * 1024**2


def _certificates(data: bytes) -> list[Span]:
    found = (
        x509.load_pem_x509_certificates(data)
        if b"-----BEGIN" in data
        else [x509.load_der_x509_certificate(data)]
    )
    return [
        Span(each.not_valid_before_utc.timestamp(), each.not_valid_after_utc.timestamp()) for each in found
    ]


def _crls(data: bytes) -> list[Span]:
    crl = x509.load_pem_x509_crl(data) if b"-----BEGIN" in data else x509.load_der_x509_crl(data)
    return (
        [Span(crl.last_update_utc.timestamp(), crl.next_update_utc.timestamp())]
        if crl.next_update_utc
        else []
    )


def _tokens(data: bytes) -> list[Span]:
    if b"-----BEGIN" in data:  # a proxy
        return _certificates(data)
    lines = [line.strip() for line in data.decode("utf-8-sig").splitlines()]
    if not (tokens := [line for line in lines if line and not line.startswith("#")]):
        raise ValueError("empty")
    return [span for token in tokens if "exp" in claims_of(token) and (span := span_of(token))]


# What it is, its files in a folder, how to read one, and the earliest WARNING and CRITICAL.
_KINDS: dict[str, tuple[str, str, Callable[[bytes], list[Span]], int, int]] = {
    "certificates": ("certificate", r"(?!.*key).*\.(\d+|pem|crt|cer)", _certificates, 30 * _DAY, 7 * _DAY),
    "crls": ("CRL", r".*\.(r\d+|crl)", _crls, 2 * _DAY, _DAY // 2),
    "tokens": ("token", r"[^.].*", _tokens, 7 * _DAY, _DAY),
}


def check_expiry(kind: str, config: ProbeConfig, paths: Sequence[Path]) -> Result:
    noun, names, *_ = _KINDS[kind]
    found = [_check(kind, config, file) for file in _files(paths, names)]
    if not found:
        return Result(Status.UNKNOWN, f"there is no {noun} in {', '.join(map(str, paths)) or 'any file'}")
    found.sort(key=lambda each: each[0])
    left, worst = found[0][0], worst_of(result for _, result in found)
    summary = worst.summary
    if worst.status == Status.OK and len(found) > 1:
        summary = f"{plural(len(found), noun)}; first, {summary}"
    measures = (Measure("time_left", round(left), "s"),) if left < float("inf") else ()
    return Result(worst.status, summary, worst.details, measures)


def _files(paths: Sequence[Path], names: str) -> Iterator[Path]:
    for path in dict.fromkeys(paths):
        if path.is_dir():  # a CA has several names there
            inside = (
                file for file in sorted(path.iterdir()) if re.fullmatch(names, file.name) and file.is_file()
            )
            yield from {file.resolve(): file for file in inside}.values()
        else:
            yield path


def _check(kind: str, config: ProbeConfig, file: Path) -> tuple[float, Result]:
    """With the seconds that are left."""
    (noun, _, read, warning, critical), now = _KINDS[kind], time.time()
    try:
        with file.open("rb") as stream:
            spans = read(stream.read(_LARGEST))
    except (OSError, ValueError, x509.InvalidVersion) as error:
        why = error.strerror if isinstance(error, OSError) else f"it holds no {noun}"
        return float("inf"), Result(Status.CRITICAL, f"{file}: {why}")
    if not spans:
        return float("inf"), Result(Status.OK, f"{file} does not expire")
    span = min(spans, key=lambda span: span.end)
    left, life = span.end - now, span.end - span.start
    if left <= 0:
        return left, Result(Status.CRITICAL, span.complaint(str(file)))
    # One that lives for an hour is not to warn all its life.
    limits = {
        Status.CRITICAL: parse_duration(config.critical) if config.critical else min(critical, life / 20),
        Status.WARNING: parse_duration(config.warning) if config.warning else min(warning, life / 5),
    }
    status = next((status for status, limit in limits.items() if left < limit), Status.OK)
    return left, Result(status, f"{file} expires in {format_duration(left)}")
