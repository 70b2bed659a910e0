"""The policy as files of an existing pool: what would change, and changing it all or not at all."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kuntur.app.changes import Change, changes_for, making, put
from kuntur.app.config import Config
from kuntur.app.policy_files import PACKAGES, fragments
from kuntur.condor.settings import listed
from kuntur.core.errors import BadInputError, KunturError
from kuntur.policy.host import File, Folder, Fragment, Host

PREFIX = "zz-kuntur-"  # after the admin's own files, whose lists these extend
_HEADER = "# Written by `kuntur policy apply` from [{}]. The next one undoes any change made here.\n"
_RECORD = "applied.json"


@dataclass(frozen=True)
class Plan:
    host: Host
    config_files: Mapping[Path, File]
    files: tuple[Path, ...]  # the others
    services: tuple[str, ...]
    changes: tuple[Change, ...]


def plan(config: Config, host: Host) -> Plan:
    folder, parts = _config_folder(host), fragments(config, host)
    config_files = {
        folder / f"{PREFIX}{number}-{name}.conf": File(_HEADER.format(name) + parts[name].knobs)
        for number, name in enumerate(PACKAGES, start=1)
        if name in parts and parts[name].knobs
    }
    whole = sum(parts.values(), Fragment())
    wanted = {**({host.folder: Folder()} if whole.files else {}), **dict(sorted(whole.files.items()))}
    # Last what refers to the others. Folders hold state, and stay.
    gone = dict.fromkeys([*sorted(folder.glob(f"{PREFIX}*.conf")), *_recorded(host)])
    states: dict[Path, File | Folder | None] = {**wanted, **config_files}
    states |= {path: None for path in gone if path not in states}
    files = tuple(path for path, each in wanted.items() if isinstance(each, File))
    return Plan(host, config_files, files, whole.services, changes_for(states))


def apply(plan: Plan) -> None:
    record = json.dumps({"format": 1, "files": [*map(str, plan.files)]}, indent=2) + "\n"
    try:
        with making(plan.changes):
            _require_readable(plan)
            put(plan.host.folder / _RECORD, File(record) if plan.files else None)
    except (KunturError, OSError) as error:
        raise KunturError(f"the pool's files are as they were, because: {error}") from None


def overridden(plan: Plan) -> list[str]:
    """A line for each setting that a file read later replaces."""
    ours = {name: value for file in plan.config_files.values() for name, value in settings(file.text)}
    answer = plan.host.tools.run("condor_config_val", "-dump", "-verbose") if ours else ""
    places = re.findall(r"^([\w.]+) = (.*)\n # at: (.+), line \d+$", answer, re.MULTILINE)
    final = {name.upper(): (value, Path(file)) for name, value, file in places}
    return [
        f"{file} is read later, and replaces the policy's {name}"
        for name, wanted in ours.items()
        for value, file in [final.get(name.upper(), ("", None))]
        if file and not file.name.startswith(PREFIX) and wanted.replace(f"$({name})", "").strip() not in value
    ]


def settings(text: str) -> list[tuple[str, str]]:
    return re.findall(r"^([\w.]+) = (.*)$", text, re.MULTILINE)


def _config_folder(host: Host) -> Path:
    folders = [Path(word) for word in listed(host.tools, "LOCAL_CONFIG_DIR")]
    if not folders or not folders[-1].is_dir():
        raise BadInputError(
            f"{host.tools.config_file} has no LOCAL_CONFIG_DIR that is a folder, so there is no place for the "
            "policy. (An instance of Kuntur needs no `apply`: it reads its policy at `kuntur restart`.)"
        )
    return folders[-1]


def _recorded(host: Host) -> list[Path]:
    file = host.folder / _RECORD
    try:
        record = json.loads(file.read_bytes())
        if record["format"] != 1:
            raise KunturError(f"{file} was written by a newer Kuntur; upgrade to open it")
        return [Path(path) for path in record["files"]]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError):
        raise KunturError(f"{file} is damaged; delete it, and apply again") from None


def _require_readable(plan: Plan) -> None:
    for reader in ("TOOL", "MASTER", *sorted(plan.host.daemons)):
        sources = plan.host.tools.run("condor_config_val", "-subsystem", reader, "-config")
        if skipped := [path for path in plan.config_files if path.name not in sources]:
            raise KunturError(f"HTCondor does not read {skipped[0]}; see LOCAL_CONFIG_DIR_EXCLUDE_REGEXP")
