"""What the section adds to a host's HTCondor: the controller beside a negotiator, the hook in a startd."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from kuntur.condor.tools import Tools
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.hook import HOOK
from kuntur.policy.host import Folder, Fragment, Host

_QUERY_TIMEOUT = 25


class Settings(BaseModel):
    config: DrainConfig
    tools: Tools
    ledger: Path

    @classmethod
    def of(cls, config: DrainConfig, host: Host) -> Self:
        tools = replace(host.tools, timeout=_QUERY_TIMEOUT)
        return cls(config=config, tools=tools, ledger=host.folder / "drain" / "ledger.json")


def check(config: DrainConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return [] if config.share else ["drain.share is 0, so no node will be drained"]


def fragment(config: DrainConfig, host: Host) -> Fragment:
    added = Fragment(HOOK if "STARTD" in host.daemons else "")
    if "NEGOTIATOR" in host.daemons:
        settings = Settings.of(config, host)
        added += Fragment(files={settings.ledger.parent: Folder(owner=host.account.uid)})
        added += host.service("drain", "kuntur.policy.drain.service", settings)
    return added
