"""From Slurm's fields, under sacct's names, to the ledger's records."""

import re
from collections.abc import Mapping
from datetime import datetime, tzinfo
from functools import lru_cache

from kuntur.accounting.attribution import vo_of
from kuntur.accounting.fields import Fields, whole
from kuntur.accounting.job import (
    NEVER_RAN,
    NOT_ENDED,
    NOT_MEASURED,
    FlawError,
    Job,
    NoUsageError,
    Source,
    Traits,
    own_id,
)

_NO_TIME = ("", "unknown", "none")
_NO_NODE = ("None assigned", "(null)")
_OURS = re.compile(r"kuntur-[0-9a-f]{8}g?-([\w-]+)", re.ASCII)  # the instance or its gateway, and the tag
_DURATION = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d?(?:\.\d+)?)")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGT]?)", re.IGNORECASE)


class SlurmJobs:
    """Each run of a requeued job is a record. An id comes round again, so the start is part of the ledger's."""

    def __init__(self, vos: Mapping[str, str], zone: tzinfo | None) -> None:
        self._vos, self._zone = vos, zone
        self._traits = lru_cache(maxsize=20_000)(self._find_traits)

    def __call__(self, source: Source, fields: Fields) -> Job:
        handle, nodes = fields.get("jobid", ""), fields.get("nodelist", "")
        if not handle:
            raise FlawError("jobid is missing")
        if fields.get("end", "").lower() in _NO_TIME and "end" in fields:
            raise NoUsageError(NOT_ENDED)
        if nodes in _NO_NODE or ("start" in fields and fields["start"].lower() in _NO_TIME):
            raise NoUsageError(NEVER_RAN)
        starts = self._moments(fields, "start")
        if ours := _OURS.fullmatch(fields.get("jobname", "")):
            name = own_id(f"{ours[1]}.{handle.partition('_')[2] or 0}", handle)
        else:  # the same for both passes of the hour that the clocks repeat
            name = (
                f"{handle}#{int(datetime.fromtimestamp(starts[0], self._zone).replace(fold=0).timestamp())}"
            )
        try:
            elapsed = _seconds(fields, "elapsedraw" if fields.get("elapsedraw") else "elapsed")
            spans = [(start, end) for start in starts for end in self._moments(fields, "end")]
            start, end = min(
                spans, key=lambda span: (span[1] < span[0], abs(span[1] - span[0] - (elapsed or 0)))
            )
            sizes = whole(fields, "alloccpus"), whole(fields, "nnodes", 1)
            return Job(
                name,
                self._traits(source.value, fields.get("user", ""), fields.get("partition", ""), *sizes),
                nodes,
                start,
                end,
                end - start if elapsed is None else elapsed,
                _cpu(fields),
                kilobytes(fields.get("maxrss", "")),
                kilobytes(fields.get("maxvmsize", "")),
            )
        except FlawError as error:
            raise FlawError(str(error), name) from None

    def _find_traits(self, source: int, user: str, partition: str, cores: int, nodes: int) -> Traits:
        vo, fqan = vo_of(self._vos, user)
        return Traits(source, queue=partition, account=user, fqan=fqan, vo=vo, cores=cores, nodes=nodes)

    def _moments(self, fields: Fields, name: str) -> list[int]:
        """Two, for a time that the clocks showed twice."""
        if not (text := fields.get(name)):
            raise FlawError(f"{name} is missing")
        try:
            if text.isdecimal():
                moment = datetime.fromtimestamp(int(text), self._zone)
                return [int(moment.timestamp())]
            if (moment := datetime.fromisoformat(text)).tzinfo:
                return [int(moment.timestamp())]
            return sorted({int(moment.replace(tzinfo=self._zone, fold=fold).timestamp()) for fold in (0, 1)})
        except (ValueError, OverflowError, OSError):
            raise FlawError(f"{name} is not a time like 2026-03-01T12:00:00, or seconds since 1970") from None


def _seconds(fields: Fields, name: str) -> int | None:
    if not (text := fields.get(name)):
        return None
    if clock := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, clock.groups(0))
        return round(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    return whole(fields, name)


def _cpu(fields: Fields) -> int:
    """Slurm prints exactly this if it measures nothing, or is asked to leave out the steps."""
    cpu = None if fields.get("totalcpu") == "00:00:00" else _seconds(fields, "totalcpu")
    return NOT_MEASURED if cpu is None else cpu


def kilobytes(text: str) -> int:
    if not (text and (size := _SIZE.fullmatch(text))):
        return 0
    return min(int(float(size[1]) * 1024 ** (" KMGT".index(size[2].upper() or " ") - 1)), 2**40)
