"""A few attributes out of many long ads, fast. All lines are looked at together, and only the wanted are copied."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_FOLD = 0x2020202020202020  # sets the bit by which small letters differ from capitals
_PREFIX = 5  # no wanted name is shorter
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_PADDING = b"\n\n" + b"\0" * 64
_EQUALS = int.from_bytes(b" = ", "little")
_MARGINS = re.compile(rb"^(?:[ \t\r]|\xef\xbb\xbf)+", re.MULTILINE)
_ASSIGNMENTS = re.compile(rb"^(\w+)[ \t]*=[ \t]*", re.MULTILINE)

Indices = NDArray[np.intp]


def _bytes_among(some: bytes) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), list(some))


_ENDS_AN_AD, _IS_MARGIN, _ENDS_A_NAME = map(_bytes_among, (b"\n*", b" \t\r\xef", b" \t="))


def _word(text: bytes) -> tuple[np.uint64, np.uint64]:
    """Up to 8 bytes with their case folded, and the mask that keeps as many."""
    mask = (1 << 8 * len(text)) - 1
    return np.uint64((int.from_bytes(text, "little") | _FOLD) & mask), np.uint64(mask)


def _bucket(words: NDArray[np.uint64]) -> Indices:
    folded = (words | np.uint64(_FOLD)) << np.uint64(64 - 8 * _PREFIX)
    return ((folded >> np.uint64(24)) * _SPREAD >> np.uint64(48)).astype(np.intp)


class Names:
    """Grouped by how they begin."""

    def __init__(self, names: Iterable[str]) -> None:
        self.group_of = np.zeros(1 << 16, np.uint8)
        self.groups: dict[int, list[tuple[str, list[tuple[np.uint64, np.uint64]]]]] = {}
        for name in names:
            words = [_word(name[at : at + 8].encode()) for at in range(0, len(name), 8)]
            bucket = _bucket(np.array([words[0][0]]))[0]
            self.group_of[bucket] = self.group_of[bucket] or len(self.groups) + 1
            self.groups.setdefault(int(self.group_of[bucket]), []).append((name, words))


class Ads:
    """Those in a text, each ended by a blank line or a line of stars."""

    def __init__(self, text: bytes, names: Names) -> None:
        if not self._scan(text, names):
            self._scan(_ASSIGNMENTS.sub(rb"\1 = ", _MARGINS.sub(b"", text)), names, tidied=True)

    def _scan(self, text: bytes, names: Names, tidied: bool = False) -> bool:
        """False if the text is not spaced as HTCondor spaces it."""
        self._text = text = text + _PADDING
        octets = np.frombuffer(text, np.uint8)
        words = np.ndarray((len(text) - 8,), "<u8", text, strides=(1,))  # the 8 bytes from each place on
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.concatenate(([0], ends[:-1] + 1))
        heads = words[starts]
        firsts = heads.astype(np.uint8)
        if not tidied and _IS_MARGIN.take(firsts).any():
            return False
        breaks = np.flatnonzero(_ENDS_AN_AD.take(firsts))
        beginnings = np.concatenate(([0], breaks[:-1] + 1))
        beginnings, breaks = beginnings[beginnings < breaks], breaks[beginnings < breaks]
        self._spans = starts[beginnings], starts[breaks]
        self._found: dict[str, tuple[Indices, Indices, Indices]] = {}
        groups = names.group_of.take(_bucket(heads))
        candidates = np.flatnonzero(groups)
        groups = groups[candidates]
        for group, members in names.groups.items():
            alike = candidates[groups == group]
            for name, spelling in members if len(alike) else ():
                lines = alike[_ENDS_A_NAME.take(octets[starts[alike] + len(name)])]
                for number, (word, mask) in enumerate(spelling):
                    lines = lines[(words[starts[lines] + 8 * number] | np.uint64(_FOLD)) & mask == word]
                after = starts[lines] + len(name)
                is_tidy = words[after] & np.uint64(0xFFFFFF) == _EQUALS
                if not (tidied or is_tidy.all()):
                    return False
                if len(lines := lines[is_tidy]):
                    self._found[name] = np.searchsorted(breaks, lines), after[is_tidy] + 3, ends[lines]
        return True

    def __len__(self) -> int:
        return len(self._spans[0])

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def text(self, number: int) -> str:
        return self._text[self._spans[0][number] : self._spans[1][number]].decode(errors="replace")

    def counts(self, name: str) -> Indices:
        """How often each ad sets it."""
        return np.bincount(self._found[name][0] if name in self else np.zeros(0, int), minlength=len(self))

    def values(self, name: str) -> list[bytes]:
        """As written; empty where an ad lacks it."""
        if name not in self:
            return [b""] * len(self)
        ads, begin, end = self._found[name]
        spans = np.zeros((2, len(self)), np.intp)
        spans[0, ads], spans[1, ads] = begin, end
        text = self._text
        return [text[a:b] for a, b in zip(*spans.tolist(), strict=True)]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN where it is absent or undefined, and minus infinity where it is not a number."""
        found = np.full(len(self), np.nan)
        if name in self:
            ads, begin, end = self._found[name]
            text = self._text
            texts = [text[a:b] for a, b in zip(begin.tolist(), end.tolist(), strict=True)]
            try:
                found[ads] = np.fromiter(map(float, texts), float, len(texts))
            except ValueError:
                found[ads] = [_number(each) for each in texts]
        return found


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan if text.strip().lower() == b"undefined" else -np.inf
