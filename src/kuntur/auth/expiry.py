"""When a token or a proxy ends, by its own word."""

import contextlib
import json
import time
from typing import Any, NamedTuple

from joserfc import jws
from joserfc.errors import JoseError

from kuntur.core.units import format_duration

_EARLIEST_WARNING = 7 * 86400


class Span(NamedTuple):
    start: float
    end: float

    @property
    def has_ended(self) -> bool:
        return time.time() >= self.end

    def complaint(self, what: str) -> str:
        """Nothing until the last fifth of its life, or its last week."""
        left = self.end - time.time()
        if left <= 0:
            return f"{what} expired on {time.strftime('%Y-%m-%d %H:%M:%S UTC', time.gmtime(self.end))}"
        soon = left < min((self.end - self.start) / 5, _EARLIEST_WARNING)
        return f"{what} expires in {format_duration(left)}" if soon else ""


def claims_of(token: str) -> dict[str, Any]:
    """Unverified. Raises ValueError."""
    registry = jws.JWSRegistry(strict_check_header=False)
    try:
        return dict(json.loads(jws.extract_compact(token.strip().encode(), registry=registry).payload))
    except (JoseError, TypeError, RecursionError) as error:
        raise ValueError(error) from None


def span_of(credential: str) -> Span | None:
    """None for one that names no end."""
    with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError):
        if "-----BEGIN CERTIFICATE-----" in credential:
            from cryptography import x509  # slow to import

            chain = x509.load_pem_x509_certificates(credential.encode())
            return Span(
                chain[0].not_valid_before_utc.timestamp(),
                min(each.not_valid_after_utc for each in chain).timestamp(),
            )
        claims = claims_of(credential)
        return Span(float(claims.get("iat", 0)), min(max(int(float(claims["exp"])), 0), 2**35))
    return None
