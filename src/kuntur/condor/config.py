"""The [condor] section."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from kuntur.core.section import ConfigPath, Line, Section, beside_the_file


def _knob_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
        raise ValueError(f'"{name}" is not the name of an HTCondor setting')
    return name


Knobs = dict[Annotated[str, AfterValidator(_knob_name)], bool | int | float | Line]


class CondorConfig(Section):
    """Which HTCondor to run. Default: the installed one, or else one that Kuntur fetches."""

    path: ConfigPath | None = None
    """The folder that holds HTCondor's `bin` and `sbin`."""
    tarball: Line | None = None
    """The URL or path of one of the makers' tarballs."""
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")
    """The tarball's checksum. Required for an `http:` URL."""
    settings: Knobs = Field(default_factory=dict)
    """HTCondor settings for the instance's daemons. They override Kuntur's."""

    @field_validator("tarball")
    @classmethod
    def _url_or_path(cls, source: str | None, info: ValidationInfo) -> str | None:
        if source is None or source.startswith(("http://", "https://")):
            return source
        path = source.removeprefix("file://")
        if "://" in path:
            raise ValueError("must be a path, or an http or https URL")
        return str(beside_the_file(Path(path), info))

    @model_validator(mode="after")
    def _one_verified_source(self) -> Self:
        if self.path and self.tarball:
            raise ValueError("set path or tarball, not both")
        if self.tarball and self.tarball.startswith("http://") and not self.sha256:
            raise ValueError("nothing protects a download over http; add its sha256")
        return self
