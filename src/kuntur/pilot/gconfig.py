"""glidein_config for scripts in Python, with the names that glideinWMS gives them. It stands alone."""

from __future__ import annotations

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path


def _file(given: str | None) -> Path:
    return Path(given or os.environ.get("glidein_config", "glidein_config"))  # noqa: SIM112


def lines(file: Path) -> list[str]:
    return file.read_text("utf-8", errors="replace").split("\n")


def load(file: Path) -> dict[str, str]:
    pairs = (line.partition(" ") for line in lines(file) if line and not line.startswith("#"))
    return {key: value for key, _, value in pairs}


def put(file: Path, values: dict[str, str]) -> None:
    with open(f"{file}.lock", "a") as lock:
        # Not every file system has locks, and the pilot must not wait for a script that hangs.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if __package__ else 0))
        kept = [line for line in lines(file) if line and line.partition(" ")[0] not in values]
        new = Path(f"{file}.{os.getpid()}.new")
        new.write_text("".join(f"{line}\n" for line in [*kept, *map(" ".join, values.items())]), "utf-8")
        new.replace(file)


def gconfig_reload(fname: str | None = None) -> dict[str, str]:
    return load(_file(fname))


def gconfig_get(key: str, fname: str | None = None, default: str | None = None) -> str | None:
    return gconfig_reload(fname).get(key, default)


def gconfig_add(key: str, value: object, fname: str | None = None) -> None:
    put(_file(fname), {key: str(value)})


add_config_line = gconfig_add_safe = gconfig_add


def add_condor_config_var(
    name: str,
    value: str,
    kind: str = "C",
    publish: bool | str = True,
    condor_name: str | None = None,
    verbose: bool = True,
    conf_fname: str | None = None,
) -> bool:
    published = str(publish).upper() in ("TRUE", "T")
    row = f"{kind} {value} {condor_name or name} N {'Y' if published else 'N'} -"
    if len(f"{name} {row}".split()) != 7:
        return False
    put(Path(gconfig_reload(conf_fname)["CONDOR_VARS_FILE"]), {name: row})
    return True


def status_report(
    name: str,
    success: bool,
    error_msg: str | None = None,
    error_detail: str | None = None,
    parameters: Iterable[tuple[str, object]] | None = None,
    fname: str = "otrb_output.xml",
) -> None:
    verdict = ["-ok", name] if success else ["-error", name, str(error_msg), error_detail or ""]
    metrics = [str(word) for pair in parameters or () for word in pair]
    subprocess.run([gconfig_reload()["ERROR_GEN_PATH"], *verdict, *metrics], check=True)
    os.replace("otrb_output.xml", fname)


if __name__ == "__main__":
    commands: dict[str, Callable[..., object]] = {
        "get": lambda *words: print(gconfig_get(*words)),
        "add_condor_config_var": add_condor_config_var,
        **dict.fromkeys(("add", "add_safe", "add_config_line"), gconfig_add),
    }
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(f"usage: gconfig.py {'|'.join(commands)} KEY [VALUE]")
    commands[sys.argv[1]](*sys.argv[2:])
