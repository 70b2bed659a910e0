"""Reading the scripts in a site's folders."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kuntur.core.spelling import unknown

LARGEST_SCRIPT = 1024**2
_DESCRIPTION = re.compile(r"^#+[ \t]*description:(.*)$", re.IGNORECASE | re.MULTILINE)
_PARAMETER = re.compile(r"^#[ \t]*param:([^:\n]+):([^:\n]+):([^:\n]*):(.*)$", re.MULTILINE)
_LEFTOVER = re.compile(r"\..*|#.*#|.*(~|\.(rpm(new|save|orig)|dpkg-\w+))")


@dataclass(frozen=True)
class Parameter:
    name: str
    allowed: str  # "string", "int", or words with commas between them
    default: str  # only for show: as in ARC, the script applies it
    description: str


@dataclass(frozen=True)
class Rte:
    name: str
    path: Path
    text: str
    is_default: bool
    values: Mapping[str, str]  # the site's, for its parameters

    @cached_property
    def description(self) -> str:
        found = _DESCRIPTION.search(self.text)
        return found[1].strip() if found else ""

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(*map(str.strip, fields)) for fields in _PARAMETER.findall(self.text))

    @cached_property
    def is_label(self) -> bool:
        """Whether there is nothing to run."""
        return not re.search(r"^[ \t]*[^#\s]", self.text, re.MULTILINE)

    @property
    def settings(self) -> str:
        """Shell code to run before it. As in ARC, a value may name variables."""
        escaped = {name: re.sub(r'"|\\(?!\$)', r"\\\g<0>", value) for name, value in self.values.items()}
        return "".join(f'{name}="{value}"\n' for name, value in escaped.items())

    def problems(self) -> Iterator[str]:
        allowed = {parameter.name: parameter.allowed for parameter in self.parameters}
        for name, value in self.values.items():
            if name not in allowed:
                yield f"{self.name}: {unknown('parameter', name, allowed)}"
            elif allowed[name] == "int":
                if not re.fullmatch(r"-?\d+", value):
                    yield f'{self.name}: {name} is a whole number, not "{value}"'
            elif allowed[name] != "string" and value not in allowed[name].split(","):
                yield f'{self.name}: {name} is one of {allowed[name]}, not "{value}"'


def find_scripts(
    folder: str, problems: list[str], prefix: str = "", above: tuple[tuple[int, int], ...] = ()
) -> Iterator[tuple[str, str, os.stat_result]]:
    """Each one's name, path and status. Links are followed, but not in circles."""
    try:
        children = sorted(name for name in os.listdir(folder) if not _LEFTOVER.fullmatch(name))
    except OSError as error:
        problems.append(f"cannot read {folder}: {error.strerror}")
        return
    for child in filter(str.isprintable, children):
        path = f"{folder}/{child}"
        try:
            facts = os.stat(path)
        except OSError as error:
            problems.append(f"cannot read {path}: {error.strerror}")
            continue
        if stat.S_ISDIR(facts.st_mode):
            if (place := (facts.st_dev, facts.st_ino)) not in above:
                yield from find_scripts(path, problems, f"{prefix}{child}/", (*above, place))
        elif stat.S_ISREG(facts.st_mode) or os.path.samefile(path, os.devnull):  # as arcctl's dummies
            yield prefix + child, path, facts


def read_script(path: str) -> str:
    """Raises OSError or ValueError."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LARGEST_SCRIPT + 1)
    if "\0" in text:
        raise ValueError("it is not a shell script in UTF-8")
    if len(text) > LARGEST_SCRIPT:
        raise ValueError("it is over the limit of 1 MB")
    return text


def built_in() -> Path:
    """By the import path, which stays in reach when root is given up."""
    return Path(sys.modules[__package__].__path__[0], "builtin")
