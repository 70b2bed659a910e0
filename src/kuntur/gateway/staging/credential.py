"""What a client has delegated."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Credential:
    proxy: str | None = field(default=None, repr=False)  # PEM: certificate, key and chain
    token: str | None = field(default=None, repr=False)  # JWT


Credentials = Callable[[str | None], Credential]  # by delegation id; None is the job's own
