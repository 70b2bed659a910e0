"""Debian's build of HTCondor, through apt and this machine's own mirror, with no change to the system."""

import platform
import re
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.condor.portable import copy_portably, lister_for
from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError

Progress = Callable[[str, float], None]  # what is being done, and the share that is done

SUITE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_FOLDERS = {"bin": "usr/bin", "sbin": "usr/sbin", "libexec": "usr/libexec/condor"}
_LOADED_LATER = (
    "libSciTokens.so.0",
    "libvomsapi.so.1",
    "libgssapi_krb5.so.2",
    "libmunge.so.2",
    "libssl.so.3",
)


def is_debian() -> bool:
    return platform.freedesktop_os_release().get("ID") == "debian"


def fetch_from_debian(root: Path, scratch: Path, progress: Progress, suite: str = SUITE) -> None:
    unpacked = scratch / "unpacked"
    unpacked.mkdir()
    packages = [
        deb for deb in _download(scratch, progress, suite) if deb.name.startswith(("lib", "zlib", "condor_"))
    ]
    with ThreadPoolExecutor(4) as threads:
        done = threads.map(lambda deb: output_of(["dpkg-deb", "-x", deb, unpacked], timeout=300), packages)
        for count, _ in enumerate(done, start=1):
            progress("Unpacking HTCondor", count / len(packages))
    _arrange(unpacked, root)


def _download(scratch: Path, progress: Progress, suite: str) -> list[Path]:
    """apt checks each package against the archive's signed index."""
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    (scratch / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
    settings = {
        "Dir::Etc::SourceList": scratch / "sources.list",
        "Dir::Etc::SourceParts": scratch / "none",
        "Dir::Etc::Preferences": scratch / "status",
        "Dir::Etc::PreferencesParts": scratch / "none",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch / "cache",
        "Debug::NoLocking": "true",
        "APT::Default-Release": "",
        "APT::Get::AllowUnauthenticated": "false",
        "APT::Update::Error-Mode": "any",
        "APT::Status-Fd": "1",
        "Acquire::Languages": "none",
        "Acquire::Retries": "3",
    }
    apt = [
        "apt-get",
        "-c",
        str(scratch / "apt.conf"),
        *(f"-o{key}={value}" for key, value in settings.items()),
    ]
    failure = "this machine's apt sources name no Debian mirror"
    for mirror in _mirrors():
        (scratch / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n")
        download = [*apt, "install", "--yes", "--download-only", "--no-install-recommends", "condor"]
        failure = _run([*apt, "update"], "Reading Debian's index", progress)
        failure = failure or _run(download, "Downloading HTCondor", progress)
        if not failure:
            return sorted((scratch / "cache/archives").glob("*.deb"))
    raise KunturError(f"cannot fetch HTCondor: {failure}\nInstall it, or set path or tarball under [condor].")


def _mirrors() -> list[str]:
    """Sources for this release. One that is not Debian's own fails the signature check, and the next is tried."""
    releases = {platform.freedesktop_os_release().get("VERSION_CODENAME"), "stable", "oldstable", "testing"}
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    listing = output_of(["apt-get", "indextargets", "--no-release-info", "--format", fields], timeout=60)
    rows = (line.split() for line in listing.splitlines())
    return list(dict.fromkeys(row[0] for row in rows if row[2:] == ["main"] and row[1] in releases))


def _run(argv: list[str], doing: str, progress: Progress) -> str:
    """Returns apt's complaint, if it failed."""
    errors = []
    with subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as apt:
        for line in apt.stdout or ():
            if status := re.match(r"dlstatus:\d+:(\d+)", line):
                progress(doing, int(status[1]) / 100)
            elif line.startswith("E:"):
                errors.append(line[2:].strip())
    return "" if apt.returncode == 0 else " ".join(errors[:3]) or f"apt-get exited with {apt.returncode}"


def _arrange(unpacked: Path, root: Path) -> None:
    loader = next(unpacked.glob("usr/lib/*-linux-gnu*/ld*.so.[0-9]"))
    binaries, scripts = {}, {}
    for place, folder in _FOLDERS.items():
        for path in (unpacked / folder).iterdir():
            if path.is_file() and ".so" not in path.name:
                with path.open("rb") as program:
                    first_line = program.readline(100)
                if first_line.startswith(b"\x7fELF"):
                    binaries[f"{place}/{path.name}"] = path
                elif b"python" not in first_line:  # those need Debian's own build of the bindings
                    scripts[f"{place}/{path.name}"] = path
    lister = lister_for(loader, [loader.parent, unpacked / "usr/lib"])
    copy_portably(root, binaries, lister, [loader.parent / name for name in _LOADED_LATER])
    for place, script in scripts.items():
        shutil.copy(script, root / place)
