"""What a client asks for, whichever door and language it used."""

from dataclasses import dataclass, field

from kuntur.core.errors import BadInputError

LARGEST_DESCRIPTION = 5  # MB
LONGEST_PATH = 1024


class RefusalError(BadInputError):
    """The gateway will not take this job. The message is for the client."""


class NotNowError(RefusalError):
    """It may take the same job later."""


class JobError(Exception):
    """This job cannot go on. The message is its failure, as its owner sees it."""


@dataclass(frozen=True)
class Resources:
    """None is "not asked for"."""

    queue: str | None = None
    cpus: int | None = None
    cpus_per_node: int | None = None  # None is all on one node
    whole_node: bool = False
    gpus: int | None = None
    memory: int | None = None  # MB, for the whole job
    disk: int | None = None  # MB
    walltime: int | None = None  # seconds
    cputime: int | None = None  # seconds, over all cores
    priority: int | None = None  # 1 to 100
    project: str | None = None


@dataclass(frozen=True)
class Remote:
    url: str  # without ARC's ;options
    options: dict[str, str] = field(default_factory=dict)  # names in lower case
    delegation: str | None = None  # None is the job's own


@dataclass(frozen=True)
class Input:
    name: str
    sources: tuple[Remote, ...] = ()  # any one will do; with none, the client uploads it
    executable: bool = False
    size: int | None = None
    checksum: str | None = None  # as type:value


@dataclass(frozen=True)
class Output:
    name: str  # a file, "folder/", "/" for everything, or "@file" for those that the job lists in that file
    targets: tuple[Remote, ...] = ()  # each gets a copy; with none, the client fetches it
    on_success: bool = True
    on_failure: bool = False  # whether a failed job's file goes to its targets
    on_cancel: bool = False


@dataclass(frozen=True)
class Runtime:
    name: str  # with its version, as APPS/ROOT-6.30
    options: tuple[str, ...] = ()
    relation: str = "="  # to the version: = != < <= > >=
    optional: bool = False


@dataclass(frozen=True)
class Description:
    """Names of files are relative to the session folder, and have passed `session_path`."""

    executable: str  # an absolute one is on the node
    arguments: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    name: str = ""
    resources: Resources = Resources()
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    runtimes: tuple[Runtime, ...] = ()
    delegation: str | None = None
    log_folder: str | None = None  # ARC's gmlog
    success_code: int | None = 0  # any other exit code fails the job; None if every one will do
    lifetime: int | None = None  # seconds to keep the session folder after the end
    reruns: int | None = None
    start_after: float | None = None
    dry_run: bool = False


def session_path(name: str) -> str:
    """In its plain form, and "" for the folder itself. Raises RefusalError if it could lead out of the folder."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise RefusalError(f'the file name "{name[:200]}" leads out of the session directory')
    if not name.isprintable() or len(name) > LONGEST_PATH:
        raise RefusalError(
            f"a file name has up to {LONGEST_PATH} printable characters, unlike {name[:200]!r}"
        )
    return "/".join(parts)
