"""Who a client is, once its credential has been verified."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from kuntur.core.errors import KunturError


class Right(StrEnum):
    READ = "read"
    CREATE = "create"
    MODIFY = "modify"
    CANCEL = "cancel"


class NotAuthenticatedError(KunturError):
    """The credential proves nothing. The message says why, and is safe to show to the client."""


class NotAllowedError(KunturError):
    """The client is known, but banned or not mapped."""


class NoVerdictError(KunturError):
    """An issuer or the authorisation service did not answer, so the client may try again."""


@dataclass(frozen=True)
class Identity:
    kind: Literal["token", "x509"]
    subject: str  # a token's sub, or the DN behind a proxy, as /O=Example/CN=Name
    issuer: str  # a token's iss, or the CA's DN
    vo: str = ""
    groups: tuple[str, ...] = ()  # wlcg.groups, or verified FQANs; the first is the primary one
    scopes: tuple[str, ...] = ()
    rights: frozenset[Right] = frozenset(Right)
    expires: float = 0

    @property
    def name(self) -> str:
        """What owns a job. It outlasts any one token or proxy."""
        return f"{self.issuer},{self.subject}" if self.kind == "token" else self.subject


@dataclass(frozen=True)
class Client:
    identity: Identity
    account: str
