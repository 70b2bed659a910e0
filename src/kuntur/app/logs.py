"""An instance's logs, by name."""

import os
import re
from pathlib import Path

from kuntur.app.daemons_role import service_of
from kuntur.app.instance import Instance
from kuntur.gateway.audit import Audit

_DAEMON_LOGS = {
    "master": "MasterLog",
    "collector": "CollectorLog",
    "negotiator": "NegotiatorLog",
    "schedd": "SchedLog",
    "shadow": "ShadowLog",
}
# The collector notes every poll of the roles.
_ROUTINE = re.compile(r"\S+ \S+ (Query info:|Got QUERY_|\w+ *: Updating \.\.\.)")
_FIRST_READ = 256 * 1024


def log_files(instance: Instance) -> dict[str, Path]:
    layout = instance.layout
    files = {
        role: layout.log_of(role) for role in (*instance.services, *map(service_of, instance.config.daemons))
    }
    files |= {name: layout.logs / file for name, file in _DAEMON_LOGS.items()}
    if instance.config.gateway:
        prefix = "gateway-" if instance.config.has_collector else ""
        files |= {
            prefix + name: layout.gateway_logs / _DAEMON_LOGS[name]
            for name in ("master", "collector", "schedd")
        }
        files["audit"] = Audit(instance.gateway_premises.state).file
    if instance.config.catalog and instance.config.catalog.is_central:
        files["catalog"] = layout.logs / "CatalogLog"
    if instance.config.worker:
        files |= {
            "worker": layout.worker_logs / "StartLog",
            "worker-master": layout.worker_logs / "MasterLog",
        }
    return files


def last_lines(file: Path, count: int, having: str = "") -> list[str]:
    """Not through a link: some logs belong to accounts with less privilege than their reader."""
    if not count or file.is_symlink() or not file.is_file():
        return []
    with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW), "rb") as stream:
        size, span = stream.seek(0, os.SEEK_END), _FIRST_READ
        while True:
            start = stream.seek(max(size - span, 0))
            lines = stream.read(size - start).decode(errors="replace").splitlines()[bool(start) :]
            lines = [line for line in lines if having in line and not _ROUTINE.match(line)]
            if len(lines) >= count or not start:
                return lines[-count:]
            span *= 8
