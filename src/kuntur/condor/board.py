"""A collector as the place where roles post their messages."""

import json
import logging
import math
import os
import string
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, unquote

import htcondor2
from pydantic import TypeAdapter
from pydantic.alias_generators import to_pascal, to_snake

from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Request

log = logging.getLogger(__name__)

Message = TypeVar("Message", bound=Offer | Request)

MOST_MESSAGES = 50_000
_LONGEST_SILENCE = 15  # so long does it take to fill a collector that has restarted
_FULL_READ = 5
_FEW = 20
_IN_FLIGHT, _ECHO = 5, 1
_LONGEST_MEMORY = 60  # of a message that a collector has lost


class _Posted(NamedTuple):
    message: object
    ad: Any
    sent: float
    echo_at: float = math.inf


class Board(Generic[Message]):
    """One kind of message. Each field is an attribute, so `condor_status -any` shows what the roles see."""

    def __init__(
        self, kind: type[Message], config_file: Path | None = None, address: str | None = None
    ) -> None:
        """A service has its HTCondor configuration from the master; a command names it."""
        if config_file:
            os.environ["CONDOR_CONFIG"] = str(config_file)
            htcondor2.reload_config()
        self._adapter = TypeAdapter(kind)
        self._my_type = f"Kuntur{kind.__name__}"
        self._collector = htcondor2.Collector(address)
        self._posted: dict[str, _Posted] = {}
        self._resend_at = 0.0
        self._stamps: dict[str, object] = {}
        self._lapses: dict[str, float] = {}
        self._messages: dict[str, Message] = {}
        self._read_at = self._full_read_due = -math.inf

    def post(self, messages: Mapping[str, Message], lifetime: int) -> None:
        """Keep these messages, by key, standing, and no others. Each lapses `lifetime` s after it was last sent."""
        now = time.monotonic()
        stale = now - min(lifetime / 4, _LONGEST_SILENCE)
        due = {}
        for key, message in messages.items():
            known = self._posted.get(key)
            if known is None or (known.message is not message and known.message != message):
                # A collector reads its connections in turns, so a change can overtake the ad that it replaces.
                echo_at = now + _ECHO if known and now < known.sent + _IN_FLIGHT else math.inf
                due[key] = _Posted(message, self._to_ad(key, message, lifetime), now, echo_at)
            elif known.sent < stale or known.sent < self._resend_at or now >= known.echo_at:
                due[key] = _Posted(known.message, known.ad, now)
        gone = self._posted.keys() - messages.keys()
        ads = [each.ad for each in due.values()] + [self._to_ad(key, None, lifetime) for key in gone]
        try:
            if ads:
                self._collector.advertise(ads, "UPDATE_AD_GENERIC")
        except htcondor2.HTCondorException as error:
            self._resend_at = math.nextafter(now, math.inf)
            raise KunturError(f"cannot write to the factory's collector: {error}") from None
        self._posted |= due
        for key in gone:
            del self._posted[key]

    def read(self) -> Mapping[str, Message]:
        """Those that stand, by key: the same mapping as long as none changes. One that is malformed is left out."""
        now = time.monotonic()
        # The collector itself sweeps out lapsed ads only now and then.
        wanted = f'MyType == "{self._my_type}" && time() <= LastHeardFrom + ClassAdLifetime'
        # A pilot's MyType may be an expression, which changes once its ad is in.
        wanted += ' && regexp("@(pilots|cloud)[.]", AuthenticatedIdentity) =!= true'
        if not (is_full := now >= self._full_read_due):
            wanted += f" && time() <= LastHeardFrom + {math.ceil(now - self._read_at) + 1}"
        heads = self._query(wanted, ["Name", "Stamp", "ClassAdLifetime", "LastHeardFrom"])
        if len(heads) > MOST_MESSAGES:
            raise KunturError(f"the collector holds more than the limit of {MOST_MESSAGES:,} messages")
        stamps = {str(ad.get("Name")): ad.get("Stamp") for ad in heads}
        changed = {name for name, stamp in stamps.items() if self._stamps.get(name, self) != stamp}
        self._lapses |= {str(ad.get("Name")): now + _time_left(ad) for ad in heads}
        gone = set()
        if is_full:  # a collector that restarts forgets all, but has withdrawn nothing
            self._lapses = {name: at for name, at in self._lapses.items() if at > now or name in stamps}
            gone = self._stamps.keys() - self._lapses.keys()
        if changed or gone:
            if len(changed) <= _FEW:
                wanted += f" && member(Name, {{{', '.join(json.dumps(name) for name in changed)}}})"
            self._take(
                [ad for ad in self._query(wanted, []) if ad.get("Name") in changed] if changed else [], gone
            )
        if is_full:
            lifetimes = [each for ad in heads if isinstance(each := ad.get("ClassAdLifetime"), int)]
            self._full_read_due = now + max(min([_FULL_READ, *(each / 4 for each in lifetimes)]), 1)
        self._read_at = now
        return self._messages

    def _query(self, constraint: str, attributes: list[str]) -> list[Any]:
        try:
            ads: list[Any] = self._collector.query(htcondor2.AdType.Any, constraint, attributes)
        except htcondor2.HTCondorException as error:
            self._full_read_due = -math.inf
            raise KunturError(f"cannot read the factory's collector: {error}") from None
        return ads

    def _take(self, ads: list[Any], gone: set[str]) -> None:
        messages = dict(self._messages)
        for name in gone:
            del self._stamps[name]
            messages.pop(name, None)
        for ad in ads:
            name = ad["Name"]
            self._stamps[name] = ad.get("Stamp")
            messages.pop(name, None)
            try:
                if fields := dict(_fields(_map_texts(json.loads(ad.printJson()), unquote))):
                    message = self._adapter.validate_python(fields)
                    if not message.is_sound:
                        raise ValueError("a name, a number or a text in it is out of bounds")
                    messages[name] = message
            except (ValueError, RecursionError) as error:
                log.warning("ignoring the %s %r: %.300s", self._my_type, name[:200], error)
        self._messages = dict(sorted(messages.items()))

    def _to_ad(self, key: str, message: Message | None, lifetime: int) -> Any:
        """An ad with no fields withdraws the message."""
        fields = {} if message is None else self._adapter.dump_python(message, mode="json", exclude_none=True)
        envelope = {"MyType": self._my_type, "Name": key, "ClassAdLifetime": lifetime}
        body = {f"Kuntur{to_pascal(name)}": value for name, value in _map_texts(fields, _escape).items()}
        return htcondor2.classad.ClassAd(envelope | body | {"Stamp": str(time.time_ns())})


def _time_left(ad: Any) -> float:
    heard, lifetime = ad.get("LastHeardFrom"), ad.get("ClassAdLifetime")
    if not (isinstance(heard, int) and isinstance(lifetime, int)):
        return 0
    return min(heard + lifetime - time.time(), lifetime, _LONGEST_MEMORY)


def _escape(text: str) -> str:
    """On the wire an ad is lines of text, and a backslash at the end of a string would swallow its quote."""
    return quote(text, safe=_SAFE, errors="replace")


_SAFE = string.punctuation.replace("\\", "").replace("%", "") + " "


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _fields(attributes: Mapping[str, object]) -> Iterable[tuple[str, object]]:
    return ((to_snake(name[6:]), value) for name, value in attributes.items() if name.startswith("Kuntur"))
