"""Reads HTCondor's configuration files. It runs no command that they name."""

import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kuntur.condor.expr import evaluate
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import odd_character
from kuntur.core.text_files import LARGEST_FILE
from kuntur.gateway.routes.statements import MACRO, with_earlier
from kuntur.importers.draft import Draft, Origin, files_in, lines_of

Lines = list[tuple[Origin, str]]

_VERSION = (24, 0, 0)  # for "if version"
_KNOB = re.compile(r"([\w.]+)\s*(@?=)\s*(.*)")
_BRANCH = re.compile(r"(if|elif|else|endif)\b\s*(?!\s|@?=)(.*)", re.IGNORECASE)
_DIRECTIVE = re.compile(r"@?(include|use|error|warning)\b([^:]*):\s*(.*)", re.IGNORECASE)
_COMPARE = {"==": operator.eq, ">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class Knob(NamedTuple):
    origin: Origin
    name: str
    lines: Lines

    @property
    def text(self) -> str:
        return "\n".join(line for _, line in self.lines)

    @property
    def is_stock(self) -> bool:
        """Whether it is from a file that HTCondor-CE ships, and that sites do not edit."""
        return not self.origin.line or bool(
            re.search(r"-defaults\.conf$|^condor_config$", self.origin.file.name)
        )


def joined(lines: Lines) -> Iterator[tuple[Origin, str]]:
    """Without comments and blank lines, and with continued lines as one."""
    start, parts = None, []
    for origin, line in [*lines, (Origin(Path(), 0), "")]:
        if not line.startswith("#"):
            start = start or origin
            parts.append(line.removesuffix("\\"))
        if start and not line.endswith("\\"):
            if text := "".join(parts).strip():
                yield start, text
            start, parts = None, []


class CondorConfig:
    def __init__(self, draft: Draft, defaults: dict[str, str]) -> None:
        self._draft = draft
        self.knobs = {name.lower(): _knob(Origin(Path(), 0), name, text) for name, text in defaults.items()}
        self._used: set[str] = set()
        self._files: set[Path] = set()

    def read(self, file: Path) -> None:
        """With the local files and folders that it names, each only once."""
        if file.resolve() in self._files:
            return
        self._files.add(file.resolve())
        self._read(file, 0)
        for name in ("LOCAL_CONFIG_DIR", "LOCAL_CONFIG_FILE"):
            if (knob := self.get(name)) and knob.origin.file == file:
                for path in self.words(name):
                    if Path(path).exists():
                        for each in files_in(Path(path)):
                            self.read(each)
                    elif "condor_ce_router_defaults" not in path:
                        self._draft.note(knob.origin, f"{path} is not a file or folder here, and is not read")

    def _read(self, file: Path, depth: int) -> None:
        if depth > 20:
            raise BadInputError(f"{file}: includes itself")
        branches: list[bool | None] = []  # in the branch to take, before it, or (None) past it
        lines = joined(lines_of(file))
        for origin, line in lines:
            if branch := _BRANCH.fullmatch(line):
                word = branch[1].lower()
                if word != "if" and not branches:
                    raise BadInputError(f'{origin}: "{word}" has no "if"')
                undecided = all(branches) if word == "if" else branches.pop() is False
                if word != "endif":
                    branches.append((word == "else" or self._holds(origin, branch[2])) if undecided else None)
            elif knob := _KNOB.fullmatch(line):
                body = _block(origin, knob[3], lines) if knob[2] == "@=" else [(origin, knob[3])]
                if all(branches):
                    self._define(Knob(origin, knob[1], body))
            elif not (directive := _DIRECTIVE.fullmatch(line)):
                raise BadInputError(f"{origin}: expected NAME = value{odd_character(line)}")
            elif all(branches):
                self._obey(origin, directive, depth)
        if branches:
            raise BadInputError(f'{file}: an "if" has no "endif"')

    def _define(self, knob: Knob) -> None:
        name = knob.name.lower()
        earlier = self.knobs.get(name)
        lines: Lines = []
        for origin, line in knob.lines:
            text = with_earlier(line, name, earlier.text if earlier else None)
            if len(text) > LARGEST_FILE:
                raise BadInputError(f"{origin}: {knob.name} grows beyond 16 MB")
            lines += [(origin, part) for part in text.split("\n")]
        self.knobs[name] = knob._replace(lines=lines)

    def _obey(self, origin: Origin, directive: re.Match[str], depth: int) -> None:
        word, options, argument = (
            directive[1].lower(),
            directive[2].lower(),
            self.expanded(origin, directive[3]),
        )
        if word != "include" or "command" in options or argument.endswith("|"):
            if not Knob(origin, "", []).is_stock:
                self._draft.note(
                    origin, f"this {word} line is not followed; what it sets is not carried over"
                )
        elif (file := origin.file.parent / argument).exists() or "ifexist" not in options:
            self._read(file, depth + 1)

    def _holds(self, origin: Origin, condition: str) -> bool:
        text = self.expanded(origin, condition).strip()
        if text.startswith("!") and re.match(r"!\s*(defined|version)\b", text):
            return not self._holds(origin, text[1:])
        if defined := re.fullmatch(r"(?i)defined\b\s*(.*)", text):
            return bool(self.text(defined[1]) if "$(" not in condition else defined[1])
        if version := re.fullmatch(r"(?i)version\s*(==|[<>]=?)\s*(\d+(?:\.\d+)*)", text):
            numbers = tuple(map(int, version[2].split(".")))
            return bool(_COMPARE[version[1]](_VERSION[: len(numbers)], numbers))
        try:
            value = {"yes": True, "no": False, "": False}.get(text.lower())
            value = evaluate(text, {}) if value is None else value  # type: ignore[assignment]
        except ValueError:
            value = None
        if not isinstance(value, int | float):
            raise BadInputError(f"{origin}: cannot tell whether this condition is true")
        return bool(value)

    def expanded(self, origin: Origin, text: str, keep: Sequence[str] = ()) -> str:
        """Macros whose folded name is in `keep`, and $(MY.x), stay."""

        def replacement(use: re.Match[str]) -> str:
            if (name := use[1].lower()) in keep or name.startswith("my."):
                return use[0]
            knob = self.get(name)
            return (knob and knob.text) or use[2] or ""

        for _ in range(50):
            if (again := MACRO.sub(replacement, text)) == text:
                return text
            if len(text := again) > 1_000_000:
                break
        raise BadInputError(f"{origin}: a macro here refers to itself, or grows beyond 1 MB")

    def get(self, name: str) -> Knob | None:
        """What the schedd or the router would see."""
        names = [f"{prefix}{name}".lower() for prefix in ("schedd.", "job_router.", "")]
        self._used.update(names)
        return next((self.knobs[each] for each in names if each in self.knobs), None)

    def text(self, name: str) -> str:
        return self.expanded(knob.origin, knob.text).strip() if (knob := self.get(name)) else ""

    def words(self, name: str) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,]+", self.text(name))))

    def note_the_rest(self) -> None:
        for name, knob in self.knobs.items():
            if name not in self._used and not knob.is_stock:
                self._draft.note(knob.origin, f"{knob.name} is not carried over")


def _knob(origin: Origin, name: str, text: str) -> Knob:
    return Knob(origin, name, [(origin, text)])


def _block(start: Origin, tag: str, lines: Iterator[tuple[Origin, str]]) -> Lines:
    body: Lines = []
    for origin, line in lines:
        if line.split()[0] == f"@{tag}":
            return body
        body.append((origin, line))
    raise BadInputError(f"{start}: this block has no closing @{tag}")
