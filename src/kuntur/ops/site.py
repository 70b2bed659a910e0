"""A site's description: what all its hosts share, its roles, and its hosts. Each host's kuntur.toml comes from it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from kuntur.app.config import read_tables, validated
from kuntur.app.unit_config import Service
from kuntur.core.errors import BadInputError
from kuntur.core.section import Section, plain_key
from kuntur.core.spelling import unknown

Tables = dict[str, Any]
_MOST_HOSTS = 100_000
_RANGE = re.compile(r"\[(\d+)-(\d+)\]")


class _Description(Section):
    site: Tables = Field(default_factory=dict)
    roles: dict[str, Tables] = Field(default_factory=dict)
    hosts: dict[str, Tables]


class Site:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._described = validated(_Description, read_tables(file), file)
        self._layers: dict[str, list[Tables]] = {}
        shared = {"site": self._described.site} | {f"roles.{k}": v for k, v in self._described.roles.items()}
        for name, tables in shared.items():
            if _get(tables, "roles") is not None:
                raise BadInputError(f"{file}: {name}.roles: only a table under [hosts] can give roles")
        # What is said of one host counts above what is said of a range, wherever it stands.
        for pattern, tables in sorted(self._described.hosts.items(), key=lambda each: "[" not in each[0]):
            for host in self._expanded(pattern):
                self._layers.setdefault(host.lower(), []).append(tables)
                if len(self._layers) > _MOST_HOSTS:
                    raise BadInputError(f"{file}: over the limit of {_MOST_HOSTS:,} hosts")

    @property
    def hosts(self) -> list[str]:
        return list(self._layers)

    def _expanded(self, pattern: str) -> Iterator[str]:
        if not (found := _RANGE.search(pattern)):
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", pattern):
                raise BadInputError(
                    f'{self.file}: "{pattern}" is not a host, or a range such as "wn[01-20].example.org"'
                )
            yield pattern
            return
        first, last = found.groups()
        if int(first) > int(last):
            raise BadInputError(f'{self.file}: the range in "{pattern}" runs backwards')
        for number in range(int(first), int(last) + 1):
            yield from self._expanded(_RANGE.sub(str(number).zfill(len(first)), pattern, count=1))

    def named(self, name: str) -> str:
        """By its full name, or by a first name that only one has."""
        name = name.lower()
        alike = [
            host for host in self._layers if name == host.partition(".")[0] or host == name.partition(".")[0]
        ]
        if name not in self._layers and len(alike) != 1:
            raise BadInputError(f"{self.file}: {unknown('host', name, self.hosts[:1000])}"[:2000])
        return name if name in self._layers else alike[0]

    def tables_of(self, host: str) -> tuple[Tables, Service]:
        """The site's layer, then its roles' in order, then its own."""
        own = self._layers[host]
        roles = [role for layer in own for role in self._listed(layer, "roles")]
        for role in roles:
            if role not in self._described.roles:
                raise BadInputError(f"{self.file}: {host}: {unknown('role', role, self._described.roles)}")
        merged: Tables = {}
        for layer in (
            self._described.site,
            *(self._described.roles[role] for role in dict.fromkeys(roles)),
            *own,
        ):
            for path in self._listed(layer, "unset"):
                merged = _without(merged, path.split("."))
            merged = _over(merged, _without(layer, ["unset"]))
        merged = _filled(_without(merged, ["roles"]), host)
        service = validated(Service, _get(merged, "service") or {}, f"{self.file}: {host}: service")
        return _without(merged, ["service"]), service

    def _listed(self, layer: Tables, key: str) -> list[str]:
        value = _get(layer, key) or []
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise BadInputError(f'{self.file}: {key} must be a list of names, such as ["worker"]')
        return names


def _get(tables: Tables, key: str) -> Any:
    return next((value for name, value in tables.items() if plain_key(name) == plain_key(key)), None)


def _over(below: Tables, above: Tables) -> Tables:
    """Tables merge; anything else is replaced."""
    spelled, result = {plain_key(key): key for key in below}, dict(below)
    for key, value in above.items():
        known = key if key in below else spelled.get(plain_key(key), key)
        under = below.get(known)
        result[known] = _over(under, value) if isinstance(under, dict) and isinstance(value, dict) else value
    return result


def _without(tables: Tables, path: list[str]) -> Tables:
    first, *rest = path
    return {
        key: _without(value, rest)
        if plain_key(key) == plain_key(first) and isinstance(value, dict)
        else value
        for key, value in tables.items()
        if rest or plain_key(key) != plain_key(first)
    }


def _filled(value: Any, host: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, host) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, host) for each in value]
    return value.replace("${host}", host) if isinstance(value, str) else value
