"""From HTCondor's job ads to the ledger's records."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kuntur.accounting import ad_traits
from kuntur.accounting.ad_scan import Ads, Names
from kuntur.accounting.ad_traits import given, node_of, traits_of
from kuntur.accounting.job import (
    NEVER_RAN,
    NO_ID,
    NOT_ENDED,
    Aside,
    FlawError,
    Harvest,
    Job,
    Source,
    Traits,
    flaw,
    latest_end,
    own_id,
)
from kuntur.condor.adfiles_long import BANNER

_CPU = ("RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu")
_TIMES = ("RemoteWallClockTime", "JobStartDate", "CompletionDate", "EnteredCurrentStatus")
_MEMORIES = ("ResidentSetSize_RAW", "ImageSize_RAW")
_NUMBERS = (
    *(*_CPU, *_TIMES, *_MEMORIES, "JobStatus", "JobUniverse", "CumulativeSuspensionTime"),
    *("JobCurrentStartDate", "CpusProvisioned", "RequestCpus", "MachineAttrCpus0", "MaxHosts"),
)
ATTRIBUTES = ("GlobalJobId", "KunturTag", "RoutedToJobId", "LastRemoteHost", *_NUMBERS, *ad_traits.NAMES)
_NAMES = Names(ATTRIBUTES)
_REMOVED, _COMPLETED = 3, 4
_SLOTLESS, _GRID, _PARALLEL = (7, 12), 9, 11
_ONLY_BANNERS = re.compile(rf"(?>(?:\s|{BANNER})*)")
_LARGEST = 2.0**53

Numbers = NDArray[np.float64]


def _first(*choices: Numbers | float) -> Numbers:
    """For each ad, the first that it has."""
    return reduce(
        lambda found, more: np.where(np.isnan(found), more, found), choices[1:], np.asarray(choices[0])
    )


def _whole(numbers: Numbers) -> list[int]:
    found: list[int] = np.nan_to_num(numbers).clip(-_LARGEST, _LARGEST).round().astype(np.int64).tolist()
    return found


class AdJobs:
    def __init__(self, vos: Mapping[str, str], pool_vo: str = "") -> None:
        self._vos, self._pool_vo = vos, pool_vo
        self._node = lru_cache(maxsize=50_000)(node_of)
        self._traits = lru_cache(maxsize=20_000)(self._find_traits)

    def _find_traits(
        self, names: str, values: tuple[bytes, ...], cores: int, nodes: int, pilot: bool | None
    ) -> Traits:
        ad = dict(zip(names.split(), values, strict=True))
        return traits_of(ad, cores, nodes, pilot, self._vos, self._pool_vo)

    def __call__(self, text: bytes) -> Harvest:
        return self.harvest(self.scan(text), lambda: text)

    @staticmethod
    def scan(text: bytes) -> tuple[Any, ...]:
        """Half of the work, as plain columns, which another process can hand over."""
        ads = Ads(text, _NAMES)
        with np.errstate(invalid="ignore", over="ignore"):
            figures = _figures(ads)
        names = dict.fromkeys(["Owner", *(name for name in ad_traits.NAMES if name in ads)])
        texts = _ids(ads), ads.values("LastRemoteHost"), " ".join(names), [*map(ads.values, names)]
        return *figures, *texts, ads.spans(), b"" if ads.text is text else ads.text

    def harvest(self, scanned: tuple[Any, ...], text: Callable[[], bytes]) -> Harvest:
        """The text is needed only for an ad that is set aside."""
        verdicts, reasons, skips, sizes, usage, ids, slots, names, columns, (begins, ends), whole = scanned
        harvest, latest = Harvest(), latest_end()
        shared, hosts = zip(*columns, strict=True), map(self._node, slots)
        rows = zip(verdicts, ids, shared, *sizes, hosts, zip(*usage, strict=True), strict=True)
        for number, (verdict, name, values, cores, nodes, (node, in_pilot), used) in enumerate(rows):
            if 0 < verdict <= skips:
                harvest.skipped[reasons[verdict]] += 1
                continue
            if not (reason := reasons[verdict]):
                try:
                    traits = self._traits(names, values, cores, nodes, in_pilot)
                    job = tuple.__new__(
                        Job, (name, traits, node, *used, 0, 0, 0)
                    )  # at half the cost of Job()
                    if not (reason := flaw(job, latest)):
                        harvest.jobs.append(job)
                        continue
                except FlawError as error:
                    reason = str(error)
            whole = whole or text()
            if not _ONLY_BANNERS.fullmatch(
                ad := whole[begins[number] : ends[number]].decode(errors="replace")
            ):
                harvest.aside.append(
                    Aside(Source.HTCONDOR, "" if name.lower() in NO_ID else name, reason, ad)
                )
        return harvest


def _ids(ads: Ads) -> list[str]:
    ids = b"\n".join(ads.values("GlobalJobId")).decode(errors="replace").replace('"', "").split("\n")
    ids = list(map(str.strip, ids))[: len(ads)]
    for number in np.flatnonzero(
        ads.counts("GlobalJobId") > 1
    ).tolist():  # several ads, which no one job mends
        ids[number] = ""
    for number, tag in enumerate(ads.values("KunturTag") if "KunturTag" in ads else ()):
        if given(tag) and (handle := re.search(r"#(\d+\.(\d+))#", ids[number])):
            ids[number] = own_id(f"{given(tag)}.{handle[2]}", handle[1])
    return ids


def _figures(ads: Ads) -> tuple[list[int], list[str], int, list[list[int]], list[list[int]]]:
    """Each ad's verdict, as a place in the list of reasons; how many of those are no fault; its size and usage."""
    read = ads.numbers(_NUMBERS)
    status, universe, wall = read["JobStatus"], read["JobUniverse"], read["RemoteWallClockTime"]
    dates = {name: np.where(read[name] == 0, np.nan, read[name]) for name in _TIMES[1:]}
    start = _first(dates["JobStartDate"], read["JobCurrentStartDate"])
    end = _first(dates["CompletionDate"], dates["EnteredCurrentStatus"])  # a removed job has only the second
    # The plain pair leaves out evicted runs, which the wall time includes.
    user, system = (np.fmax(read[name], read[f"Cumulative{name}"]) for name in _CPU[:2])
    cpu = _first(user + system, user, system)
    asked, provided, slot = (read[name] for name in ("RequestCpus", "CpusProvisioned", "MachineAttrCpus0"))
    asked = np.where(~np.isfinite(asked) & (slot > 0), slot, asked)  # a whole node's is an expression
    nodes = np.where(universe == _PARALLEL, _first(read["MaxHosts"], 1), 1)
    cores = _first(np.where(provided > 0, provided, np.nan), asked, 1) * nodes
    ids = ads.counts("GlobalJobId")
    is_routed = [*map(bool, map(given, ads.values("RoutedToJobId")))] if "RoutedToJobId" in ads else False
    has_no_time = ((wall == 0) | (np.isnan(wall) & (status == _REMOVED))) & ~(cpu > 0)
    skips = {
        NOT_ENDED: (status > 0) & (status != _REMOVED) & (status != _COMPLETED),
        "ran in another batch system": (universe == _GRID) | is_routed,
        "ran on the submit host": np.isin(universe, _SLOTLESS),
        NEVER_RAN: (ids == 1) & ~(start > 0) & ~np.isinf(start) & has_no_time,
    }
    faults = {
        "GlobalJobId is missing": ids == 0,
        "GlobalJobId is set twice; a blank line must follow each ad": ids > 1,
        **{f"{name} is not a number": np.isinf(read[name]) for name in (*_TIMES, *_CPU)},
        "RemoteWallClockTime is missing": np.isnan(wall),
        "JobStartDate is missing": np.isnan(start),
        "CompletionDate and EnteredCurrentStatus are missing": np.isnan(end),
        "RemoteUserCpu and RemoteSysCpu are missing": np.isnan(cpu),
        "its CPU time is negative": (user < 0) | (system < 0),
        "RequestCpus is not a number, and CpusProvisioned is missing": np.isinf(cores),
    }
    checks = {name: failed & (ids < 2) for name, failed in skips.items()} | faults
    verdicts = np.select(list(checks.values()), range(1, len(checks) + 1)).tolist()
    paused = read["CumulativeSuspensionTime"]
    wall = wall - np.where((paused > 0) & (paused <= wall), paused, 0)
    memories = (read[name] for name in _MEMORIES)
    usage = [start, end, wall, cpu, *(np.where((each > 0) & (each < 2**40), each, 0) for each in memories)]
    return verdicts, ["", *checks], len(skips), [_whole(cores), _whole(nodes)], [*map(_whole, usage)]
