"""The [web] section."""

from typing import Self

from pydantic import model_validator

from kuntur.app.network import LOOPBACK, Host, Port
from kuntur.core.ports import names_loopback
from kuntur.core.section import ConfigPath, Section


class WebConfig(Section):
    """The dashboard, its API and its metrics."""

    enabled: bool | None = None
    """Default: true, unless the host is only a worker."""
    listen: Host = LOOPBACK
    """The address to listen on. Any but loopback needs a certificate."""
    port: Port | None = None
    """Default: a free one, kept across restarts."""
    certificate: ConfigPath | None = None
    """With it the dashboard speaks HTTPS."""
    key: ConfigPath | None = None
    """Its private key."""

    @model_validator(mode="after")
    def _token_stays_secret(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("set both certificate and key, or neither")
        if not (self.certificate or names_loopback(self.listen)):
            raise ValueError(
                "the login token would cross the network in the clear; set certificate and key, "
                "or stay on loopback and use ssh -L"
            )
        return self
