"""How strong the node was that ran a job."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.job import Traits

_MOST_NODES = 10_000
_NAMES = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_RANGES = re.compile(r"([^\[]*)\[([\d,-]+)\](.*)")


class Score(NamedTuple):
    benchmark: str
    level: float  # for each core
    known: int  # 0 if the site's benchmark stands in


class Strength:
    def __init__(self, config: AccountingConfig) -> None:
        self._site = config.benchmark
        self._table = [(pattern.lower(), level) for pattern, level in config.nodes.items()]
        self.listed = lru_cache(maxsize=50_000)(self._listed)

    def _listed(self, nodes: str) -> float:
        """What the table gives these nodes on average, or 0 unless it has them all."""
        levels = [
            self._level(name.lower()) for name in islice(expanded(nodes), _MOST_NODES * bool(self._table))
        ]
        return fmean(levels) if levels and all(levels) else 0

    def _level(self, name: str) -> float:
        names = (name, name.partition(".")[0])
        return next(
            (level for pattern, level in self._table for each in names if fnmatchcase(each, pattern)), 0
        )

    def score(self, traits: Traits, listed: float) -> Score:
        site = self._site
        choices = [
            (site.type, listed),
            (site.type, getattr(traits, site.type)),
            ("hepscore23", traits.hepscore23),
            ("hepspec", traits.hepspec),
            (site.type, traits.scaling * site.per_core),
        ]
        # The server keeps three decimals.
        known = (Score(name, round(level, 3), 1) for name, level in choices if level >= 0.001)
        return next(known, Score(site.type, round(site.per_core, 3), 0))


def expanded(nodes: str) -> Iterator[str]:
    """The names in one of Slurm's lists, such as wn[01-03,7],gpu1."""
    for name in _NAMES.findall(nodes[:2000]):
        if not (ranged := _RANGES.fullmatch(name)):
            yield name
            continue
        for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranged[2]):
            for number in range(int(first), int(last or first) + 1):
                yield from expanded(f"{ranged[1]}{number:0{len(first)}}{ranged[3]}")
