"""The files that make a host of a site, and telling systemd of them."""

from pathlib import Path

import tomlkit

from kuntur.app.changes import Change, changes_for, making
from kuntur.app.config import Config, validated
from kuntur.app.unit_config import Service
from kuntur.core.commands import output_of
from kuntur.core.errors import BadInputError
from kuntur.ops.site import Site, Tables
from kuntur.policy.host import File, Folder

_UNITS = "/etc/systemd/system"
_HEADER = (
    "# Written by `kuntur deploy` from the site's description. The next one undoes any change made here.\n"
)
_PATIENCE = 900
# KillMode=process lets local pilots and jobs outlive a restart, and Delegate lets a worker make cgroups.
_SERVICE = """\
[Unit]
Description=Kuntur
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target time-sync.target

[Service]
Type=notify
{common}ExecStart={kuntur} up --foreground
ExecReload={kuntur} reload
Restart=on-failure
RestartSec=5
RestartPreventExitStatus=2
TimeoutStartSec={patience}
TimeoutStopSec=180
KillMode=process
Delegate=yes
LimitNOFILE=524288
TasksMax=infinity

[Install]
WantedBy=multi-user.target
"""
_BACKUP = """\
[Unit]
Description=Kuntur's backup

[Service]
Type=oneshot
Nice=10
{common}ExecStart={kuntur} backup --weekly {folder}
"""
_TIMER = """\
[Unit]
Description=Kuntur's nightly backup

[Timer]
OnCalendar=daily
RandomizedDelaySec=3h
Persistent=true

[Install]
WantedBy=timers.target
"""


class Deployment:
    """One host's. `root` stands for its /."""

    def __init__(self, site: Site, host: str, root: Path) -> None:
        tables, self._service = site.tables_of(host)
        if not tables:
            raise BadInputError(f"{site.file}: {host} has no role and no settings")
        validated(Config, tables, f"{site.file}: {host}", Path(self._service.config_file).parent)
        self._root = root
        files = {root / path.lstrip("/"): text for path, text in _texts(tables, self._service).items()}
        folders = {each for path, text in files.items() if text for each in path.parents if not each.exists()}
        states: dict[Path, File | Folder | None] = {folder: Folder() for folder in sorted(folders)}
        states |= {path: File(_HEADER + text) if text else None for path, text in files.items()}
        self.changes: tuple[Change, ...] = changes_for(states)

    def apply(self, *, start: bool) -> None:
        """If the host does not take the new files, it gets the old ones back."""
        name, has_changed = self._service.name, {change.path.name: change for change in self.changes}
        timer = f"{name}-backup.timer"
        if start and timer in has_changed and not has_changed[timer].new:
            _systemctl("disable", "--now", timer)
        with making(self.changes):
            if start:
                _systemctl("daemon-reload")
                _systemctl("enable", f"{name}.service")
                if self._service.backups:
                    _systemctl("enable", "--now", timer)
                verb = (
                    "restart"
                    if f"{name}.service" in has_changed
                    else "reload-or-restart"
                    if self.changes
                    else "start"
                )
                _systemctl(verb, f"{name}.service")


def _systemctl(*words: str) -> None:
    output_of(["systemctl", *words], timeout=_PATIENCE + 60)


def _texts(tables: Tables, service: Service) -> dict[str, str]:
    """By path. One that should not be there is empty."""
    words = (service.program, "-c", service.config_file, "--dir", service.state)
    variables = "".join(
        f"Environment={_quoted(f'{key}={text}')}\n" for key, text in service.environment.items()
    )
    facts = {
        "kuntur": " ".join(_quoted(word).replace("$", "$$") for word in words),
        "common": f"User={service.user}\n{variables}",
        "folder": _quoted(service.backups or "").replace("$", "$$"),
        "patience": _PATIENCE,
    }
    return {
        service.config_file: tomlkit.dumps(tables),
        f"{_UNITS}/{service.name}.service": _SERVICE.format(**facts),
        f"{_UNITS}/{service.name}-backup.service": _BACKUP.format(**facts) * bool(service.backups),
        f"{_UNITS}/{service.name}-backup.timer": _TIMER * bool(service.backups),
    }


def _quoted(word: str) -> str:
    """As systemd reads a word."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"' if escaped != word or set(word) & set(" ';") else word
