"""The [probes] and [alerts] sections."""

import re
import shlex
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kuntur.core.attributes import Variables
from kuntur.core.section import ConfigPath, Count, Line, Name, Section, program_beside_the_file
from kuntur.core.spelling import unknown
from kuntur.core.units import Seconds, parse_duration, parse_size

# Each one's own keys.
BUILT_IN = {
    "gateway": ("url", "token_file", "proxy_file", "ca_dir", "queue"),
    "certificates": ("paths", "warning", "critical"),
    "crls": ("paths", "warning", "critical"),
    "tokens": ("paths", "warning", "critical"),
    "accounting": ("warning", "critical"),
    "disk": ("paths", "warning", "critical"),
    "collector": (),
    "schedd": (),
}
_OF_A_COMMAND = ("environment", "account")


def _words(command: object) -> object:
    if isinstance(command, list):
        return [str(word) if type(word) in (int, float) else word for word in command]
    return shlex.split(command) if isinstance(command, str) else command


def _no_nul(words: tuple[str, ...]) -> tuple[str, ...]:
    if "\0" in "".join(words):
        raise ValueError("holds a NUL character")
    return words


def _schedule(text: str) -> str:
    from kuntur.tasks.probes.schedule import five_fields

    return five_fields(text)


def _kind(kind: str) -> str:
    if kind.lower() not in BUILT_IN:
        raise ValueError(unknown("built-in probe", kind, BUILT_IN))
    return kind.lower()


def _url(url: str) -> str:
    from urllib.parse import urlsplit

    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must start with https:// or http://, and name a host")
    return url.strip()


def share_of(limit: str) -> float | None:
    """Of "10%", 0.1."""
    percent = re.fullmatch(r"\s*(100|\d?\d(?:\.\d+)?)\s*%\s*", limit)
    return float(percent[1]) / 100 if percent else None


Command = Annotated[
    tuple[str, ...], BeforeValidator(_words), AfterValidator(_no_nul), AfterValidator(program_beside_the_file)
]
Paths = Annotated[tuple[ConfigPath, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
_Url = Annotated[Line, AfterValidator(_url)]
_Limit = Annotated[Line, BeforeValidator(str)]


class ProbeConfig(Section):
    """A check that runs on a schedule. See [probes](probes.md)."""

    command: Command = ()
    """A Nagios plugin or an RSV probe, with its arguments. No shell reads it."""
    builtin: Annotated[str, AfterValidator(_kind)] | None = None
    """In place of a command, one of the [built-in probes](probes.md#built-in-probes). Default: the probe's name."""
    schedule: Annotated[str, Field(max_length=500), AfterValidator(_schedule)] | None = None
    """As in a crontab, in local time. Default: `"*/5 * * * *"`, or the built-in probe's own."""
    timeout: Seconds | None = None
    """Then it is ended with all that it started, and is CRITICAL. Default: 60 s, or 15 min for `gateway`."""
    enabled: bool = True
    """`false` turns it off, also if it is built in."""
    environment: Variables = Field(default_factory=dict)
    """Variables for the command."""
    account: Name | None = None
    """Under root, the account that runs the command. Default: `kuntur-probe`."""
    keep: Annotated[Count, Field(ge=1, le=100_000)] = 2500
    """How many of its runs are kept."""
    paths: Paths = ()
    """The files or folders that a built-in probe looks at. Default: those that the configuration names."""
    warning: _Limit | None = None
    """Where a built-in probe's WARNING begins: a duration, or for `disk` the free space, as a size or `"10%"`."""
    critical: _Limit | None = None
    """Likewise for CRITICAL."""
    url: _Url | None = None
    """For `gateway`: an ARC interface, ending in `/arex`. Default: each door of this host's gateway."""
    token_file: ConfigPath | None = None
    """For `gateway`: a bearer token, read at each run. Default: one from the gateway's trial."""
    proxy_file: ConfigPath | None = None
    """For `gateway`: a proxy, in place of a token. It tests the ARC door only."""
    ca_dir: ConfigPath | None = None
    """For `gateway`: the CAs of its certificate, besides the system's. Default: this host's gateway's."""
    queue: Name | None = None
    """For `gateway`: the queue to ask for."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.command and self.builtin:
            raise ValueError("set command or builtin, not both")
        if self.url and not self.url.lower().startswith("https:"):
            raise ValueError("url must start with https://")
        return self

    def kind(self, name: str) -> str | None:
        """Of built-in probe, or None for a command. Raises ValueError for keys that do not go with it."""
        kind = None if self.command else self.builtin or name.lower()
        if kind and kind not in BUILT_IN:
            raise ValueError(f"command is missing, or else {unknown('built-in probe', name, BUILT_IN)}")
        special = {*_OF_A_COMMAND, *(key for keys in BUILT_IN.values() for key in keys)}
        for key in sorted(special - {*(BUILT_IN[kind] if kind else _OF_A_COMMAND)}):
            if getattr(self, key):
                raise ValueError(f"{key} does not go with {f'the built-in {kind}' if kind else 'a command'}")
        for limit in filter(None, (self.warning, self.critical)):
            if kind != "disk":
                parse_duration(limit)
            elif share_of(limit) is None:
                parse_size(limit)
        return kind


class AlertsConfig(Section):
    """Whom to tell when the state of a probe or a daemon changes. See [probes](probes.md#alerts)."""

    webhook: _Url | None = None
    """Gets each alert as JSON, in a POST."""
    token_file: ConfigPath | None = None
    """A bearer token for the webhook."""
    command: Command = ()
    """Gets each alert as text on its standard input, and in `KUNTUR_ALERT_*` variables."""
    account: Name | None = None
    """Under root, the account that runs the command. Default: `kuntur-probe`."""
    timeout: Annotated[Seconds, Field(le=30)] = 10
    """For one attempt at delivery; at most 30 s."""
    confirm: Annotated[Count, Field(ge=1)] = 2
    """How many runs in a row must show a probe's new state before it is told."""
    recheck: Seconds = 60
    """How soon those runs follow each other, whatever the schedule."""
    calm: Seconds = 1800
    """A fourth change within this time is flapping, which ends when as long has passed without one."""

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        if not self.channels:
            raise ValueError("set webhook or command")
        return self

    @property
    def channels(self) -> list[str]:
        return [name for name in ("webhook", "command") if getattr(self, name)]
