"""glideinWMS's XML files, merged as its factory merges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from kuntur.core.errors import BadInputError
from kuntur.core.text_files import LARGEST_FILE
from kuntur.importers.draft import Origin, files_in

# In these lists, a later file's item replaces the earlier one that has the same value of this attribute.
_KEYS = {
    "entries": "name",
    "entry_sets": "alias",
    "frontends": "name",
    "attrs": "name",
    "files": "absfname",
    "condor_tarballs": "tar_file",
}


@dataclass
class Node:
    """An element that remembers which of its attributes were read, so that the rest can be reported."""

    tag: str
    origin: Origin
    values: dict[str, str] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)
    read: set[str] = field(default_factory=set)

    def get(self, name: str, default: str = "") -> str:
        self.read.add(name)
        return self.values.get(name, default)

    def need(self, name: str) -> str:
        if not (value := self.get(name).strip()):
            raise BadInputError(f'{self.origin}: <{self.tag}> lacks "{name}"')
        return value

    def flag(self, name: str, default: bool) -> bool:
        text = self.get(name).strip().lower() or str(default).lower()
        if text not in ("true", "false"):
            raise BadInputError(f'{self.origin}: {name} must be "True" or "False", not "{self.get(name)}"')
        return text == "true"

    def number(self, name: str, default: int) -> int:
        text = self.get(name).strip() or str(default)
        if (number := whole_number(text)) is None:
            raise BadInputError(f'{self.origin}: {name} must be a whole number, not "{text}"')
        return number

    def all(self, path: str) -> list["Node"]:
        found = [self]
        for tag in path.split("/"):
            found = [child for node in found for child in node.children if child.tag == tag]
        return found

    def one(self, path: str) -> "Node":
        """An empty element if there is none."""
        return (self.all(path) or [Node(path.rpartition("/")[2], self.origin)])[-1]

    def dismiss(self) -> None:
        """For what has been reported as a whole."""
        self.read.update(self.values)
        for child in self.children:
            child.dismiss()

    def unread(self, path: str = "") -> Iterator[tuple["Node", str, str]]:
        """Each element, its path from here, and an attribute of it that says something."""
        for name, value in self.values.items():
            if name not in self.read and name != "comment" and value.strip():
                yield self, path, name
        for child in self.children:
            yield from child.unread(f"{path}/{child.tag}".lstrip("/"))

    def merge(self, later: "Node") -> None:
        self.values |= later.values
        if key := _KEYS.get(self.tag):
            items = [*self.children, *later.children]
            self.children = list({item.values.get(key, id(item)): item for item in items}.values())
            return
        for child in later.children:
            if not self.all(child.tag):
                self.children.append(Node(child.tag, child.origin))
            self.one(child.tag).merge(child)


class Documents(NamedTuple):
    factory: Node | None
    frontend: Node | None
    downtime_files: list[Path]


def whole_number(text: str) -> int | None:
    digits = text.strip().removeprefix("-")
    return int(text) if digits.isascii() and digits.isdecimal() and len(digits) < 16 else None


def read_documents(paths: Sequence[Path]) -> Documents:
    """The factory's main file comes first, then its config.d, then the other fragments in the order given."""
    files = list({file.resolve(): file for path in paths for file in _files(path)}.values())
    downtimes = [file for file in files if _holds_downtimes(file)]
    roots = [_parse(file) for file in files if file not in downtimes]
    frontends = [root for root in roots if root.tag == "frontend"]
    mains = [root for root in roots if root.tag == "glidein" and "factory_name" in root.values]
    fragments = [root for root in roots if root.tag == "glidein" and "factory_name" not in root.values]
    if not roots:
        raise BadInputError(f"{paths[0]}: found no XML file of a factory or a frontend")
    for role, found in (("frontend", frontends), ("factory", mains)):
        if len(found) > 1:
            one, other = (root.origin.file for root in found[:2])
            raise BadInputError(f"{one} and {other} are each a whole {role}; import them one at a time")
    if mains and (folder := mains[0].origin.file.parent / "config.d").is_dir():
        named = {root.origin.file.resolve(): root for root in fragments}
        beside = [file for file in _files(folder) if not _holds_downtimes(file)]
        first = [named.pop(file.resolve()) if file.resolve() in named else _parse(file) for file in beside]
        fragments = [*first, *named.values()]
    factory = Node("glidein", [*mains, *fragments][0].origin) if mains or fragments else None
    for part in (*mains, *fragments):
        assert factory
        factory.merge(part)
    return Documents(factory, frontends[0] if frontends else None, downtimes)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in files_in(path) if file.suffix.lower() == ".xml" or _holds_downtimes(file)]


def _holds_downtimes(file: Path) -> bool:
    return file.name.lower().endswith(("downtimes", "downtime"))


def _parse(file: Path) -> Node:
    try:
        with file.open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise BadInputError(f"{file}: larger than the limit of 16 MB")
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        root = etree.fromstring(data.lstrip(), parser)
    except OSError as error:
        raise BadInputError(f"{file}: {error.strerror}") from None
    except etree.XMLSyntaxError as error:
        raise BadInputError(f"{file}: not valid XML: {error.msg}") from None
    if root.getroottree().docinfo.doctype:
        raise BadInputError(f"{file}: has a DOCTYPE; XML entities are refused, so write their text in place")
    if root.tag not in ("glidein", "frontend"):
        raise BadInputError(f"{file}: starts with <{root.tag!s}>, not <glidein> or <frontend>")
    return _node(root, file, data[: len(data) - len(data.lstrip())].count(b"\n"))


def _node(element: etree._Element, file: Path, skipped: int) -> Node:
    return Node(
        str(element.tag),
        Origin(file, (element.sourceline or 0) + skipped),
        {str(name): str(value) for name, value in element.items()},
        [_node(child, file, skipped) for child in element],
    )
