"""What was not carried over, with one line for each kind of loss."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from kuntur.importers.draft import Origin, cause_of
from kuntur.importers.glideinwms.documents import Node

Table = dict[str, Any]

_MOST_NAMES = 20


class Report:
    def __init__(self) -> None:
        self._notes: dict[tuple[str, str, str], tuple[Origin, dict[str, None]]] = {}

    def about(self, node: Node, noun: str = "", name: str = "") -> "Subject":
        return Subject(self, node.origin, noun, name)

    def add(self, origin: Origin, text: str, noun: str = "", name: str = "", item: str = "") -> None:
        """Items with the same text, about the same entries or groups, are listed after it on one line."""
        self._notes.setdefault((text, noun, item), (origin, {}))[1][name] = None

    def lines(self) -> list[str]:
        merged: dict[tuple[str, str, tuple[str, ...]], tuple[Origin, list[str]]] = {}
        for (text, noun, item), (origin, named) in sorted(self._notes.items(), key=lambda note: note[1][0]):
            merged.setdefault((text, noun, tuple(named)), (origin, []))[1].append(item)
        return [
            " ".join(f"{origin}: {text} {'; '.join(items)} {_listed(noun, names)}".split())
            for (text, noun, names), (origin, items) in merged.items()
        ]


def _listed(noun: str, names: Sequence[str]) -> str:
    if len(names) == 1:
        return noun and f"({noun} {names[0]})"
    shown = names if len(names) <= _MOST_NAMES else [*names[:2], "..."]
    return f"({len(names)} {'entries' if noun == 'entry' else noun + 's'}: {', '.join(shown)})"


class Subject(NamedTuple):
    """The entry or group that notes are about, or with no noun a whole factory or frontend."""

    report: Report
    origin: Origin
    noun: str
    name: str

    def note(self, text: str, node: Node | None = None, item: str = "") -> None:
        self.report.add(node.origin if node else self.origin, text, self.noun, self.name, item)

    def note_the_rest(self, node: Node) -> None:
        by_element: dict[str, dict[str, Node]] = defaultdict(dict)
        for element, path, name in node.unread():
            by_element[path or node.tag].setdefault(name, element)
        for path, names in by_element.items():
            self.note(
                "Kuntur has no counterpart for",
                next(iter(names.values())),
                f"<{path}> {', '.join(sorted(names))}",
            )
        node.dismiss()

    def trim(self, table: Table, validate: Callable[[Table], object], vital: Collection[str] = ()) -> str:
        """Drops, with a note, each key whose value Kuntur refuses. Returns the cause if that cannot help."""
        while True:
            try:
                validate(table)
                return ""
            except ValidationError as error:
                place = [str(part) for part in error.errors()[0]["loc"]]
                key, inner = [*place, "", ""][:2]
                if key not in table or key in vital:
                    return f"{key}: {cause_of(error)}".removeprefix(": ")
                if isinstance(table[key], dict) and inner in table[key] and len(table[key]) > 1:
                    del table[key][inner]
                else:
                    del table[key]
                self.note(f"not carried over as {'.'.join(place[:2])}: {cause_of(error)}")
