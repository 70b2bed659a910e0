"""Copies of HTCondor that carry their own loader and libraries, and so run on any Linux of their architecture."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError

_LOADER = "ld.so"
# The library path is the loader's argument, not LD_LIBRARY_PATH, which would leak into jobs.
_WRAPPER = """#!/bin/sh
exec "${{0%/*}}/../lib/{loader}" --library-path '$ORIGIN/../lib' "${{0%/*}}/../real/{name}" "$@"
"""


def lister_for(loader: Path, library_folders: Iterable[Path]) -> list[str]:
    """A command like ldd, for programs that are not installed."""
    return [str(loader), "--library-path", ":".join(map(str, library_folders)), "--list"]


def unwrap(program: Path) -> tuple[Path, list[str]]:
    """The binary behind a program, and the command that lists its libraries."""
    root = program.parent.parent
    if (root / "lib" / _LOADER).exists():
        return root / "real" / program.name, lister_for(root / "lib" / _LOADER, [Path("$ORIGIN/../lib")])
    return program, ["ldd"]


def copy_portably(
    root: Path, programs: Mapping[str, Path], lister: Sequence[str], loaded_later: Sequence[Path] = ()
) -> None:
    """Fill `root` with `programs`, which are keyed by paths such as "sbin/condor_startd"."""
    (root / "lib").mkdir(parents=True)
    (root / "real").mkdir()
    copies: dict[Path, Path] = {}
    for place, binary in programs.items():
        wrapper = root / place
        real = root / "real" / wrapper.name
        # Some tools are one binary under several names.
        if (first := copies.setdefault(binary.resolve(), real)) is real:
            shutil.copy(binary, real)
        else:
            os.link(first, real)
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(_WRAPPER.format(loader=_LOADER, name=wrapper.name))
        wrapper.chmod(0o755)
    libraries = {library.name: library for library in loaded_later}
    with ThreadPoolExecutor(4) as threads:
        for needed in threads.map(lambda binary: _libraries_of(binary, lister), [*copies, *loaded_later]):
            libraries |= needed
    for name, library in libraries.items():
        shutil.copy(library, root / "lib" / name)


def _libraries_of(binary: Path, lister: Sequence[str]) -> dict[str, Path]:
    listing = output_of([*lister, binary], timeout=60)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise KunturError(f"{binary} needs {', '.join(missing)}, which this host lacks")
    found = re.findall(r"^\s*(?:(\S+) => )?(/.*) \(0x", listing, re.MULTILINE)
    return {name if name and "/" not in name else _LOADER: Path(path) for name, path in found}
