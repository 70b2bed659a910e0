"""The files that make a host of a site, and telling systemd of them."""

import contextlib
from pathlib import Path

import tomlkit

from kuntur.app.changes import Change, changes_for, making
from kuntur.app.config import Config, validated
from kuntur.app.unit_config import Service
from kuntur.core.commands import output_of
from kuntur.core.errors import BadInputError, KunturError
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
        files = {root / path.lstrip("/"): text for path, text in _texts(tables, self._service).items()}
        folders = {each for path, text in files.items() if text for each in path.parents if not each.exists()}
        states: dict[Path, File | Folder | None] = {folder: Folder() for folder in sorted(folders)}
        states |= {path: File(_HEADER + text) if text else None for path, text in files.items()}
        self.changes: tuple[Change, ...] = changes_for(states)

    def apply(self, *, start: bool) -> None:
        """If the host does not take the new files, it gets the old ones back, and runs as it did."""
        if not start:
            with making(self.changes):
                return
        unit, timer = f"{self._service.name}.service", f"{self._service.name}-backup.timer"
        changed = {change.path.name: change for change in self.changes}
        drops_timer = timer in changed and not changed[timer].new
        was_active = _succeeds("is-active", unit)
        verb = "restart" if unit in changed else "reload-or-restart" if changed else "start"
        try:
            with making(self.changes):
                _systemctl("daemon-reload")
                try:
                    _systemctl(verb, unit)
                except KunturError:
                    if verb == "restart" or not was_active:
                        _succeeds("stop", unit)  # or systemd would try again and again
                    raise
        except KunturError as error:
            _succeeds("daemon-reload")
            outcome = "The host has the files that it had"
            if was_active:
                outcome += ", and runs as before" if _succeeds("start", unit) else ", but does not start"
            raise KunturError(f"{error}\n`journalctl -u {unit}` has the cause. {outcome}.") from None
        _systemctl("enable", unit)
        if self._service.backups:
            _systemctl("enable", "--now", timer)
        elif drops_timer:
            _succeeds("stop", timer)
            _succeeds("reset-failed", timer)
            Path(_UNITS, "timers.target.wants", timer).unlink(missing_ok=True)


def _systemctl(*words: str) -> None:
    output_of(["systemctl", *words], timeout=_PATIENCE + 60)


def _succeeds(*words: str) -> bool:
    with contextlib.suppress(KunturError):
        _systemctl(*words)
        return True
    return False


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
