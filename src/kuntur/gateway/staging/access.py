"""What every protocol offers, for one try at one URL."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import BinaryIO

from kuntur.gateway.deputy.client import Session
from kuntur.gateway.staging.checksums import Tally
from kuntur.gateway.staging.credential import Credential
from kuntur.gateway.staging.places import Guard, Place
from kuntur.gateway.staging.streams import Meter
from kuntur.gateway.staging.trust import Trust

MOST_REDIRECTS = 10
SETTLED = 2  # seconds after which a time of change, being in whole seconds, tells versions apart
EXISTS = "it exists already; give the URL the option overwrite=yes to replace it"

Version = dict[str, str]  # whatever changes when the content does; empty if nothing tells


@dataclass(frozen=True)
class Facts:
    size: int | None = None
    sums: dict[str, str] = field(default_factory=dict)
    version: Version = field(default_factory=dict)


Save = Callable[[BinaryIO, Tally], Awaitable[None]]


@dataclass
class Access(ABC):
    place: Place
    credential: Credential
    session: Session
    guard: Guard
    trust: Trust
    meter: Meter
    kind: str | None  # of checksum to ask the server for

    @property
    def is_personal(self) -> bool:
        """Whether the server learns who asks, so that what it gives may be for nobody else."""
        return True

    @abstractmethod
    def open(self, known: Version) -> AbstractAsyncContextManager[tuple[Facts, Save]]:
        """There is nothing to save if the version is `known`."""

    @abstractmethod
    async def exists(self) -> bool | None:
        """None if the server will not say."""

    @abstractmethod
    async def store(self, file: BinaryIO, size: int, tally: Tally, *, replace: bool) -> None: ...

    @abstractmethod
    async def facts(self) -> Facts:
        """As far as the server tells them."""

    @abstractmethod
    async def delete(self) -> None: ...
