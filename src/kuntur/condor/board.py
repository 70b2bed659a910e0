"""The factory's collector as the place where roles post their messages."""

import json
import logging
import os
import string
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote, unquote

import htcondor2
from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_pascal, to_snake

from kuntur.core.errors import KunturError

log = logging.getLogger(__name__)

Message = TypeVar("Message")


class Board(Generic[Message]):
    """One kind of message. Each field is an attribute, so `condor_status -any` shows what the roles see."""

    def __init__(self, kind: type[Message], config_file: Path | None = None) -> None:
        """A service has its HTCondor configuration from the master; a command names it."""
        if config_file:
            os.environ["CONDOR_CONFIG"] = str(config_file)
            htcondor2.reload_config()
        self._adapter = TypeAdapter(kind)
        self._my_type = f"Kuntur{kind.__name__}"
        self._collector = htcondor2.Collector()
        self._posted: dict[str, tuple[Message, float]] = {}
        self._read: dict[str, tuple[str, Message | None]] = {}

    def post(self, messages: Mapping[str, Message], lifetime: int) -> None:
        """Keep these messages, by key, standing. Each lapses `lifetime` seconds after it was last sent."""
        now = time.monotonic()
        due = {
            key: message
            for key, message in messages.items()
            if key not in self._posted
            or self._posted[key][0] != message
            or now - self._posted[key][1] > min(lifetime / 4, 10)
        }
        if due:
            ads = [self._to_ad(key, message, lifetime) for key, message in due.items()]
            try:
                self._collector.advertise(ads, "UPDATE_AD_GENERIC")
            except htcondor2.HTCondorException as error:
                self._posted.clear()
                raise KunturError(f"cannot write to the factory's collector: {error}") from None
        self._posted = {key: (due[key], now) if key in due else self._posted[key] for key in messages}

    def read(self) -> list[Message]:
        """Those that stand, in the order of their keys. One that is malformed is left out."""
        # The collector itself sweeps out lapsed ads only now and then.
        standing = f'MyType == "{self._my_type}" && time() <= LastHeardFrom + ClassAdLifetime'
        try:
            ads = self._collector.query(htcondor2.AdType.Any, standing)
        except htcondor2.HTCondorException as error:
            self._posted.clear()
            raise KunturError(f"cannot read the factory's collector: {error}") from None
        self._read = {ad["Name"]: self._from_ad(ad) for ad in ads}
        return [message for _, (_, message) in sorted(self._read.items()) if message is not None]

    def _to_ad(self, key: str, message: Message, lifetime: int) -> Any:
        fields = _map_texts(self._adapter.dump_python(message, mode="json", exclude_none=True), _escape)
        envelope = {"MyType": self._my_type, "Name": key, "ClassAdLifetime": lifetime}
        body = {f"Kuntur{to_pascal(name)}": value for name, value in fields.items()}
        return htcondor2.classad.ClassAd(envelope | body | {"Stamp": str(time.time_ns())})

    def _from_ad(self, ad: Any) -> tuple[str, Message | None]:
        stamp = str(ad.get("Stamp"))
        known = self._read.get(ad["Name"])
        if known and known[0] == stamp:
            return known
        try:
            return stamp, self._adapter.validate_python(
                dict(_fields(_map_texts(json.loads(ad.printJson()), unquote)))
            )
        except (ValidationError, json.JSONDecodeError) as error:
            log.warning("ignoring the %s %s: %s", self._my_type, ad["Name"], error)
            return stamp, None


def _escape(text: str) -> str:
    """On the wire an ad is lines of text, and a backslash at the end of a string would swallow its quote."""
    return quote(text, safe=string.punctuation.replace("\\", "").replace("%", "") + " ", errors="replace")


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _fields(attributes: Mapping[str, object]) -> Iterable[tuple[str, object]]:
    return ((to_snake(name[6:]), value) for name, value in attributes.items() if name.startswith("Kuntur"))
