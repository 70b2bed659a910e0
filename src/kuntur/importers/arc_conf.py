"""Reads arc.conf, and keeps track of the options that have been used."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kuntur.core.errors import BadInputError
from kuntur.core.spelling import odd_character
from kuntur.importers.draft import Draft, Origin, files_in, lines_of

_HEADER = re.compile(r"\[\s*([\w/-]+?)\s*(?::\s*(\S.*?)\s*)?\](?:\s*#.*)?|\[(queue)/(\S+)\]")
_OPTION = re.compile(r"([-+]?!?\w+)\s*(?:=\s*(.*))?")
_ARC_5 = {"grid-manager": "arex", "data-staging": "arex/data-staging", "authplugin": "statecallout"}


class Option(NamedTuple):
    origin: Origin
    key: str
    value: str

    def words(self) -> list[str]:
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', self.value)]


class ArcConf:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.blocks: dict[str, list[Option]] = {}
        self.origins: dict[str, Origin] = {}
        self._used: set[Option] = set()
        files = [file for path in paths for file in _with_drop_ins(path)]
        for file in dict.fromkeys(files):
            self._read(file)
        if not self.blocks:
            raise BadInputError(f"{paths[0]}: has no [block], so it is no arc.conf")
        self.start = next(iter(self.origins.values()))

    def _read(self, file: Path) -> None:
        block = None
        for origin, line in lines_of(file):
            if not line or line.startswith("#"):
                continue
            if header := _HEADER.fullmatch(line):
                kind, name = (header[1] or header[3]).lower(), header[2] or header[4]
                kind, name = ("queue", header[1][6:]) if kind.startswith("queue/") else (kind, name)
                title = f"{kind}:{name}" if name else _ARC_5.get(kind, kind)
                block = self.blocks.setdefault(title, [])
                self.origins.setdefault(title, origin)
            elif block is not None and (option := _OPTION.fullmatch(line)):
                value = re.sub(r'^"([^"]*)"$', r"\1", option[2] or "").strip()
                block.append(Option(origin, _ARC_5.get(option[1], option[1].lower()), value))
            else:
                wanted = "a [block]" if block is None else "a [block] or option = value"
                raise BadInputError(f"{origin}: expected {wanted}{odd_character(line)}")

    def named(self, kind: str) -> list[str]:
        return [title.partition(":")[2] for title in self.blocks if title.startswith(f"{kind}:")]

    def all(self, block: str, *keys: str) -> list[Option]:
        """With no keys, every option."""
        found = [option for option in self.blocks.get(block, ()) if not keys or option.key in keys]
        self._used.update(found)
        return [option for option in found if option.value or not keys]

    def one(self, key: str, *blocks: str) -> Option | None:
        """From the first of the blocks that has it. A later line replaces an earlier one."""
        return next((options[-1] for options in [self.all(block, key) for block in blocks] if options), None)

    def note_the_rest(self, draft: Draft) -> None:
        for title, options in self.blocks.items():
            if options and self._used.isdisjoint(options) and title not in ("common", "lrms", "arex"):
                keys = ", ".join(dict.fromkeys(option.key for option in options))
                draft.note(self.origins[title], f"[{title}] is not carried over ({keys})")
                continue
            for option in options:
                if option not in self._used:
                    draft.note(option.origin, f"{option.key} is not carried over")


def _with_drop_ins(path: Path) -> list[Path]:
    folder = path if path.is_dir() else Path(f"{path}.d")
    more = [file for file in files_in(folder) if file.suffix == ".conf"] if folder.is_dir() else []
    return more if path.is_dir() else [path, *more]
