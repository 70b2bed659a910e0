"""The [policy] section."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from kuntur.core.section import ConfigPath, Section
from kuntur.core.spelling import unknown
from kuntur.core.units import Megabytes, Seconds

EVERYONE = "*"
_CERN = {
    "espresso": 1200,
    "microcentury": 3600,
    "longlunch": 7200,
    "workday": 28800,
    "tomorrow": 86400,
    "testmatch": 259200,
    "nextweek": 604800,
}
_LONGEST_NAME = 60  # a schedd has 100 bytes for GROUP.USER@DOMAIN


def parse_share(value: object) -> float:
    number = re.fullmatch(r"\s*(\d+\.?\d*(?:e-\d+)?|\.\d+)\s*(%?)\s*", str(value), re.ASCII)
    share = float(number[1]) / (100 if number[2] else 1) if number else math.inf
    if share > 1:
        raise ValueError(f'"{value}" is not a share; write it like "25%", up to "100%"')
    return share


def format_share(share: float) -> str:
    return f"{round(share * 100, 2):g}%"


def user_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise ValueError(f'"{name}" is not the name of an account')
    return name


def _word(name: str) -> str:
    if not re.fullmatch(r"\w{1,40}", name, re.ASCII):
        raise ValueError(f'"{name}" is not a valid name: use up to 40 letters, digits and "_"')
    return name


def _group_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise ValueError(f"a group's name, with its parents', may have {_LONGEST_NAME} characters")
    return ".".join(map(_word, name.split(".")))


def _flat(tables: dict[str, Any], parent: str = "") -> Iterator[tuple[str, Any]]:
    for name, table in tables.items():
        if not isinstance(table, dict) or len(parent) > _LONGEST_NAME:
            yield parent + name, table
            continue
        inner = {key: value for key, value in table.items() if isinstance(value, dict)}
        yield parent + name, {key: value for key, value in table.items() if key not in inner}
        yield from _flat(inner, f"{parent}{name}.")


def _require_distinct(names: list[str]) -> None:
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        if seen.setdefault(name.lower(), place) != place:
            raise ValueError(f'"{name}" is there twice; HTCondor ignores letter case')


def parent_of(group: str) -> str:
    return group.rpartition(".")[0]


Share = Annotated[float, BeforeValidator(parse_share)]
User = Annotated[str, AfterValidator(user_name)]
Member = Annotated[str, AfterValidator(lambda name: name if name == EVERYONE else user_name(name))]


class Unit(Section):
    """What comes with a core. `unit = false` under `[policy]` turns the rule off."""

    memory: Megabytes = 2048
    """For each core."""
    scratch: Megabytes = 20480
    """Disk, for each core."""
    larger: Annotated[Literal["refuse", "round"], BeforeValidator(lambda word: str(word).lower())] = "refuse"
    """What to do with a larger request: `refuse` it, or `round` it up to more cores."""


class Group(Section):
    """An accounting group. `[policy.groups.physics.theory]` is a subgroup of `physics`."""

    share: Share | None = None
    """Its quota, as a part of its parent's, such as `"25%"`. Default: an equal part of what its siblings leave."""
    cores: int | None = Field(default=None, ge=0, le=10**9, strict=True)
    """A fixed quota, in place of a share. Shares divide what fixed quotas leave."""
    surplus: bool = True
    """Whether it may go over its quota while others leave theirs unused."""
    members: tuple[Member, ...] = ()
    """The accounts that may charge it. `"*"` is everyone."""
    unix_groups: tuple[str, ...] = ()
    """Their members are members too."""
    admins: tuple[User, ...] = ()
    """Accounts that may change its members, and its subgroups' members and shares."""

    @model_validator(mode="after")
    def _one_quota(self) -> Self:
        if self.share is not None and self.cores is not None:
            raise ValueError("set share or cores, not both")
        return self


class PolicyConfig(Section):
    """Rules for the jobs that users submit. An empty section gives CERN's flavours and unit of compute."""

    flavours: dict[Annotated[str, AfterValidator(_word)], Seconds] = Field(default=_CERN, max_length=50)
    """Each `+JobFlavour` with its run time, as in `{ short = "1h", long = "2d" }`. `false` turns the rule off.
    Default: espresso 20 min, microcentury 1 h, longlunch 2 h, workday 8 h, tomorrow 1 d, testmatch 3 d,
    nextweek 7 d."""
    default_flavour: str | None = None
    """For a job that states no run time. Default: the shortest."""
    max_runtime: Seconds | None = None
    """The most that `+MaxRuntime` or a pilot may ask for. Default: the longest flavour."""
    slot_shares: dict[str, Share] = Field(default_factory=dict)
    """The most of the pool's cores that a flavour and all longer jobs may hold, as in `{ tomorrow = "50%" }`."""
    unit: Unit | None = Field(default_factory=Unit)
    groups: dict[Annotated[str, AfterValidator(_group_name)], Group] = Field(default_factory=dict)
    default_groups: dict[User, str] = Field(default_factory=dict)
    """By account, the group for jobs that name none. Default: the first group that has the account."""
    exact_quotas: bool | None = None
    """Whether the negotiator hands out every slot, so that a node gains one job a cycle. With `false` a schedd
    fills a node at once, and a group may overshoot its quota by that much. Default: only if a group has
    `surplus = false`, or `NEGOTIATOR_INTERVAL` is at most 10 s, as in an instance."""
    shared_folder: ConfigPath | None = None
    """Where group admins' changes are kept, if the schedds and the negotiator are on several hosts."""

    @field_validator("flavours", mode="before")
    @classmethod
    def _flavours_or_none(cls, value: Any) -> Any:
        return (_CERN if value else {}) if isinstance(value, bool) else value

    @field_validator("unit", mode="before")
    @classmethod
    def _unit_or_none(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("groups", mode="before")
    @classmethod
    def _by_full_name(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {} if value is False else value
        groups = list(_flat(value))
        _require_distinct([name for name, _ in groups])
        return dict(groups)

    @model_validator(mode="after")
    def _flavours_agree(self) -> Self:
        _require_distinct(list(self.flavours))
        for name in filter(None, (self.default_flavour, *self.slot_shares)):
            if name not in self.flavours:
                raise ValueError(unknown("flavour", name, self.flavours))
        if self.max_runtime and self.max_runtime < max(self.flavours.values(), default=math.inf):
            raise ValueError("max_runtime needs flavours, and may not be shorter than the longest")
        return self

    @model_validator(mode="after")
    def _groups_agree(self) -> Self:
        totals: dict[str, float] = {}
        for name, group in self.groups.items():
            parent = parent_of(name)
            if parent and parent not in self.groups:
                raise ValueError(f"the parent of {name}: {unknown('group', parent, self.groups)}")
            totals[parent] = totals.get(parent, 0) + (group.share or 0)
        for parent, total in totals.items():
            if round(total, 6) > 1:
                where = f"within {parent}" if parent else "of the top groups"
                raise ValueError(f"the shares {where} add up to {format_share(total)}")
        for user, name in self.default_groups.items():
            if name not in self.groups:
                raise ValueError(f"default_groups.{user}: {unknown('group', name, self.groups)}")
        return self
