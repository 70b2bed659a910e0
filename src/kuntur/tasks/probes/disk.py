"""The built-in probe of disk space."""

import os
from collections.abc import Sequence
from pathlib import Path

from kuntur.core.units import format_size, parse_size
from kuntur.tasks.probes.config import ProbeConfig, share_of
from kuntur.tasks.probes.result import Measure, Result, Status, worst_of

# A share of the disk, but no more than a size in MB: a tenth of a large one is plenty.
_DEFAULTS = {Status.CRITICAL: (0.03, 2 * 1024), Status.WARNING: (0.1, 20 * 1024)}


def check_disks(config: ProbeConfig, paths: Sequence[Path]) -> Result:
    results: dict[object, Result] = {}
    for path in paths:
        try:
            results.setdefault(path.stat().st_dev, _check(config, path))
        except OSError as error:
            results[path] = Result(Status.CRITICAL, f"{path}: {error.strerror}")
    return worst_of(results.values())


def _check(config: ProbeConfig, path: Path) -> Result:
    disk = os.statvfs(path)
    free, total = (blocks * disk.f_frsize / 1024**2 for blocks in (disk.f_bavail, disk.f_blocks))
    summary = f"{path} has {format_size(free)} free of {format_size(total)}"
    measures = (Measure(str(path), round(free), "MB", least=0, most=round(total)),)
    for status, limit in ((Status.CRITICAL, config.critical), (Status.WARNING, config.warning)):
        share, most = _DEFAULTS[status]
        if free < (_megabytes(limit, total) if limit else min(share * total, most)):
            return Result(status, summary, performance=measures)
        if disk.f_favail < share * min(disk.f_files, 1_000_000):
            return Result(status, f"{path} has room for {disk.f_favail:,} more files", performance=measures)
    return Result(Status.OK, summary, performance=measures)


def _megabytes(limit: str, total: float) -> float:
    return parse_size(limit) if (share := share_of(limit)) is None else share * total
