"""The keys with which a factory, an entry, a VO and a group each add to a pilot."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from kuntur.condor.config import Knobs
from kuntur.condor.expression import Expression
from kuntur.core.attributes import AttributeName, Attributes, Variables
from kuntur.core.section import ConfigPath, Line, Section
from kuntur.core.units import Seconds
from kuntur.pilot.reserved import ENTRYS_ATTRIBUTE, ENTRYS_SETTING

LARGEST_FILE = 1024**3
MOST_FILES = 200
_TO_FETCH_FILES = 600
# The attributes in which an offer tells its entry's container keys.
SITE_POLICY, SITE_IMAGE, SITE_FOLDERS = "GLIDEIN_SINGULARITY_REQUIRE", "KunturSiteImage", "KunturSiteFolders"


def _below(folder: str) -> str:
    if not re.fullmatch(r"(\.\./)?\w[\w.+-]*(/\w[\w.+-]*)*", folder, re.ASCII):
        raise ValueError('must be a relative path of plain names, with at most one "../" in front')
    return folder


def _on_the_node(path: str) -> str:
    if not re.fullmatch(r"/[^\s,\"'\\]*", path):
        raise ValueError(f'"{path}" must be an absolute path on the node, without spaces, commas or quotes')
    return path


Timeout = Annotated[Seconds, Field(ge=1)]
Prefix = Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")]
Folder = Annotated[str, AfterValidator(_below)]
NodePath = Annotated[Line, AfterValidator(_on_the_node)]
Repository = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")]


class _Named(Section):
    file: ConfigPath
    """Its path. A plain path in place of the table sets only this."""

    @model_validator(mode="before")
    @classmethod
    def _plain_path(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str | Path) else given


class Script(_Named):
    """A program that the pilot runs before it joins. See [pilot scripts](pilot-scripts.md)."""

    timeout: Timeout | None = None
    """Default: `script_timeout`."""
    after_entry: bool | None = None
    """Run after the entry's scripts. Default: true for a VO's or a group's, false for the factory's."""
    after_group: bool = False
    """For `[frontend]`: run after the group's scripts."""
    period: Timeout | None = None
    """Run it again this often. Its `Name = value` lines then enter the slot's ad."""
    prefix: Prefix = "GLIDEIN_PS_"
    """Put before those names. May be empty."""
    container: bool = False
    """Run it in the default container image, where jobs get one."""
    cleanup: bool = False
    """Run it when the pilot leaves, in place of before it joins."""


class File(_Named):
    """A file that the pilot downloads for scripts and jobs to use."""

    unpack: Folder | None = None
    """It is a tarball, to unpack into this folder."""
    key: AttributeName | None = None
    """The key of `glidein_config` that gets its path, or that of the folder."""
    condor_config: bool = False
    """It is a piece of the startd's configuration."""

    @model_validator(mode="after")
    def _one_use(self) -> Self:
        if self.unpack and self.condor_config:
            raise ValueError("set unpack or condor_config, not both")
        return self


class Shipments(Section):
    scripts: tuple[Script, ...] = ()
    """Programs that the pilot runs, in order, to validate the node. One that exits non-zero fails the pilot."""
    script_timeout: Timeout = 600
    """For each of this table's scripts."""
    files: tuple[File, ...] = ()
    """Data files and tarballs. All are in place before any script runs."""
    wrappers: tuple[ConfigPath, ...] = ()
    """Shell fragments that run before each job, in its process."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        paths = self.paths()
        if len(paths) > MOST_FILES:
            raise ValueError(f"scripts, files and wrappers name more than {MOST_FILES} files")
        names = [path.name for path in paths.values()]
        if folders := [key for key, path in paths.items() if path.name in ("", "..")]:
            raise ValueError(f"{folders[0]} must name a file")
        if twice := [key for key, path in paths.items() if names.count(path.name) > 1]:
            raise ValueError(f'{twice[-1].partition("[")[0]} has the name "{paths[twice[-1]].name}" twice')
        return self

    def paths(self) -> dict[str, Path]:
        """Each file that it names, by its key."""
        lists = {
            "scripts": [script.file for script in self.scripts],
            "files": [file.file for file in self.files],
            "wrappers": list(self.wrappers),
        }
        return {f"{key}[{index}]": path for key, paths in lists.items() for index, path in enumerate(paths)}

    def problems(self) -> list[str]:
        """What is wrong with those of its files that can be read, each as `key: cause`."""
        import tarfile

        tarballs = {file.file for file in self.files if file.unpack}
        problems = []
        for key, path in self.paths().items():
            try:
                with path.open("rb") as content:
                    head = content.read(8)
            except OSError:
                continue
            if path.stat().st_size > LARGEST_FILE:
                problems.append(f"{key}: {path} is larger than 1GB")
            elif key.startswith("scripts") and b"#!" not in head and not head.startswith(b"\x7fELF"):
                problems.append(f"{key}: {path} must start with a line such as #!/bin/sh")
            elif path in tarballs and not tarfile.is_tarfile(path):
                problems.append(f"{key}: {path} is not a tarball (plain, gzip, bzip2 or xz)")
        return problems

    def script_seconds(self) -> int:
        """The longest that its files and scripts hold a pilot up."""
        timeouts = (script.timeout or self.script_timeout for script in self.scripts if not script.cleanup)
        return sum(timeouts) + _TO_FETCH_FILES * bool(self.files)


def _bind(bind: str) -> str:
    source, *rest = bind.split(":")
    if len(rest) > 2 or rest[1:] not in ([], ["ro"], ["rw"]):
        raise ValueError(f'"{bind}" must be SOURCE, SOURCE:TARGET or SOURCE:TARGET:ro')
    return ":".join([_on_the_node(source), *map(_on_the_node, rest[:1]), *rest[1:]])


def _plain(folder: str) -> str:
    return str(PurePosixPath(folder))


class Wishes(Section):
    """What an entry, a VO and a group can each say without naming a file."""

    expressions: dict[AttributeName, Expression] = Field(default_factory=dict)
    """Attributes of the slot whose values are ClassAd expressions."""
    environment: Variables = Field(default_factory=dict)
    """Variables for every job's environment."""
    parameters: Variables = Field(default_factory=dict)
    """Keys for `glidein_config` alone. It also gets `attrs`, `expressions` and `environment`."""
    start: Expression = "true"
    """ANDed into the slot's START: MY is the slot and TARGET the job. The planner does not see it."""
    settings: Knobs = Field(default_factory=dict)
    """HTCondor settings for the pilot's startd. They override Kuntur's, and an entry's override a VO's."""
    cvmfs: tuple[Repository, ...] = ()
    """CVMFS repositories without which a node fails validation."""
    cvmfs_optional: tuple[Repository, ...] = ()
    """Repositories that only set `HAS_CVMFS_...` in the slot's ad."""
    cvmfs_timeout: Timeout = 30
    """How long they may take to answer, all at once."""
    containers: Literal["never", "optional", "preferred", "required"] | None = None
    """Whether jobs run in Apptainer. See [pilots](pilots.md#containers). Default: `optional`."""
    container_image: NodePath | None = None
    """The image for jobs that name none."""
    container_binds: tuple[Annotated[Line, AfterValidator(_bind)], ...] = ()
    """The node's folders to show in containers, as `SOURCE[:TARGET[:ro]]`, besides `/cvmfs`."""
    container_folders: tuple[Annotated[NodePath, AfterValidator(_plain)], ...] | None = None
    """Where a job's own image may be. `["/"]` allows any image. Default: `["/cvmfs"]`."""
    apptainer: NodePath | None = None
    """The program on the node. Default: `apptainer` or `singularity` on the PATH, then OSG's in CVMFS."""

    def check_seconds(self) -> int:
        """The longest that its checks of the node take."""
        from kuntur.pilot.containers import TEST_SECONDS

        containers = TEST_SECONDS if self.containers in ("preferred", "required") else 0
        return containers + (self.cvmfs_timeout if self.cvmfs or self.cvmfs_optional else 0)


class VoKeys(Wishes, Shipments):
    attrs: Attributes = Field(default_factory=dict)
    """Attributes of the slot. A group's override the frontend's, and an entry's override both."""

    @model_validator(mode="after")
    def _leaves_the_entry_alone(self) -> Self:
        taken = [name for name in (*self.attrs, *self.expressions) if ENTRYS_ATTRIBUTE.fullmatch(name)]
        if taken := taken + [name for name in self.settings if ENTRYS_SETTING.fullmatch(name)]:
            raise ValueError(
                f'"{taken[0]}" is part of a pilot\'s size, limits or identity, which its entry sets'
            )
        return self


class Index(Section):
    """A payload's first file. Each path in it is `/HASH/NAME`, and stands for no file of any host."""

    vo: VoKeys = Field(default_factory=VoKeys)
    group: VoKeys = Field(default_factory=VoKeys)

    def seconds(self) -> int:
        return sum(keys.script_seconds() + keys.check_seconds() for keys in (self.vo, self.group))
