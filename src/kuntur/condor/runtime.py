"""Finding HTCondor's programs, or fetching them into the user's cache."""

import hashlib
import os
import platform
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from kuntur.condor import debian, portable
from kuntur.condor.config import CondorConfig
from kuntur.core.files import built_once

_PILOT_PROGRAMS = (
    "sbin/condor_startd",
    "sbin/condor_starter",
    "sbin/condor_procd",
    "bin/condor_config_val",
    "bin/condor_ping",
    "libexec/condor_chirp",
    "libexec/condor_gpu_discovery",
    "libexec/curl_plugin",
    "libexec/data_plugin",
)


@dataclass(frozen=True)
class Runtime:
    root: Path

    @property
    def libexec(self) -> Path:
        places = (self.root / "libexec/condor", self.root / "lib/condor/libexec")
        return next((place for place in places if place.is_dir()), self.root / "libexec")

    def program(self, name: str) -> Path:
        places = (self.root / "bin" / name, self.root / "sbin" / name)
        return next((place for place in places if place.exists()), self.libexec / name)

    def pilot_bundle(self) -> Path:
        """The part that a pilot needs, as a portable tarball in the cache."""
        binaries = {place: portable.unwrap(self.program(Path(place).name)) for place in _PILOT_PROGRAMS}
        programs = {place: binary for place, (binary, _) in binaries.items()}
        _, lister = binaries[_PILOT_PROGRAMS[0]]

        def build(result: Path, scratch: Path) -> None:
            portable.copy_portably(scratch / "condor", programs, lister)
            with tarfile.open(result, "w:gz", compresslevel=3) as archive:
                archive.add(scratch / "condor", "condor")

        return built_once(cache_folder() / f"pilot-{fingerprint(*programs.values())}.tar.gz", build)


def cache_folder() -> Path:
    return user_cache_path("kuntur")


def find_runtime(config: CondorConfig, progress: debian.Progress) -> Runtime:
    if config.path:
        return Runtime(config.path)
    if config.tarball:
        return _from_tarball(config.tarball, config.sha256, progress)
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if installed := shutil.which("condor_master", path=search):
        return Runtime(Path(installed).resolve().parent.parent)
    if not debian.is_debian():
        return _from_tarball(None, None, progress)
    root = cache_folder() / f"htcondor-{debian.SUITE}-{platform.machine()}"
    return Runtime(
        built_once(root, lambda result, scratch: debian.fetch_from_debian(result, scratch, progress))
    )


def _from_tarball(source: str | None, sha256: str | None, progress: debian.Progress) -> Runtime:
    from kuntur.condor import tarball  # its HTTP client is slow to import

    source = source or tarball.makers_url(platform.freedesktop_os_release())
    key = sha256 or (
        hashlib.sha256(source.encode()).hexdigest() if "://" in source else fingerprint(Path(source))
    )
    root = cache_folder() / f"htcondor-{key.lower()}"
    return Runtime(
        built_once(
            root, lambda result, scratch: tarball.fetch_tarball(source, sha256, result, scratch, progress)
        )
    )


def fingerprint(*files: Path) -> str:
    """Changes when one of the files is replaced."""
    facts = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
