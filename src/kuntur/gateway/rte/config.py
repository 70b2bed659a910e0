"""[gateway.rte]"""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from kuntur.core.section import ConfigPath, Line, Section
from kuntur.core.units import Seconds


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f'"{name}" cannot be the name of a shell variable')
    return name


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError('write the word that the script expects, in quotes, such as "Yes"')
    return str(value) if isinstance(value, int | float) else value


_Parameters = dict[Annotated[str, AfterValidator(_variable)], Annotated[Line, BeforeValidator(_as_text)]]


class RteConfig(Section):
    folders: tuple[ConfigPath, ...] = ()
    """Folders of scripts, as ARC's runtimedir. They are searched in order, and then Kuntur's own."""
    enabled: tuple[Line, ...] = ("*",)
    """Patterns of the names that jobs may ask for."""
    default: tuple[Line, ...] = ()
    """Names that are added to every job, after those that it asks for."""
    params: dict[Line, _Parameters] = {}  # noqa: RUF012
    """Values of parameters, by runtime environment, such as `"ENV/PROXY" = { COPY_CACERT_DIR = "Yes" }`."""
    timeout: Seconds = 60
    """How long stage 0 of all of one job's scripts may take."""

    def paths(self) -> dict[str, Path]:
        """What the service must be able to read, by key."""
        return {f"folders[{index}]": folder for index, folder in enumerate(self.folders)}
