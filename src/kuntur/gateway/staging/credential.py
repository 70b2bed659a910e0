"""What a client has delegated."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Credential:
    proxy: str | None = field(default=None, repr=False)  # PEM: certificate, key and chain
    token: str | None = field(default=None, repr=False)  # JWT

    @property
    def storage_token(self) -> str | None:
        """Not a token that is only good for jobs: storage has no use for it, and could submit with it."""
        token = (self.token or "").strip()
        try:
            scopes = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["scope"].split()
        except (ValueError, LookupError, TypeError, AttributeError):
            scopes = []
        for_jobs = any(scope.startswith(("compute.", "condor:")) for scope in scopes)
        for_storage = any(scope.startswith(("storage.", "read:", "write:")) for scope in scopes)
        return token if token and token.isprintable() and (for_storage or not for_jobs) else None


Credentials = Callable[[str | None], Credential]  # by delegation id; None is the job's own
