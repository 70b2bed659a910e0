"""What is started for a job."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kuntur.gateway.description import Resources, Runtime
from kuntur.gateway.job import Job


@dataclass(frozen=True)
class Launch:
    """All that stage 0 and callouts can change. Streams are relative to `folder`, unless they were moved out."""

    folder: Path
    argv: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    name: str = ""
    resources: Resources = Resources()  # noqa: RUF009
    runtimes: tuple[Runtime, ...] = ()
    batch_arguments: tuple[str, ...] = ()
    command: str | None = None  # the site's shell text, which runs in place of `argv`
    scratch: str | None = None  # in place of the queue's
    docker_image: str | None = None  # for HTCondor's docker universe

    @classmethod
    def of(cls, job: Job, folder: Path) -> Self:
        asked, placement = job.description, job.placement
        executable = asked.executable
        return cls(
            folder,
            (executable if executable.startswith(("/", "./", "$")) else f"./{executable}", *asked.arguments),
            asked.environment | (placement.environment if placement else {}),
            asked.stdin,
            asked.stdout,
            asked.stderr,
            asked.name,
            placement.resources if placement else asked.resources,
            asked.runtimes,
        )
