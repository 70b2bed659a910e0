"""A few attributes out of many long ads, fast. All lines are looked at together, and only the wanted are copied."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_FOLD = 0x2020202020202020  # sets the bit by which small letters differ from capitals
_PREFIX = 5  # no wanted name is shorter
_SPREAD = np.uint64(0x9E3779B97F << 64 - 8 * _PREFIX)  # its zeroes push the other bytes out
_PADDING = b"\n\n" + b"\0" * 64
_DIGITS = 15  # that a float holds exactly
_POWERS = 10.0 ** np.arange(256)
_EQUALS = int.from_bytes(b" = ", "little")
_MARGINS = re.compile(rb"^(?:[ \t\r]|\xef\xbb\xbf)+", re.MULTILINE)
_ASSIGNMENTS = re.compile(rb"^(\w+)[ \t]*=[ \t]*", re.MULTILINE)

Indices = NDArray[np.intp]


def _among(octets: NDArray[np.uint8], some: bytes) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = reduce(np.logical_or, (octets == each for each in some))
    return found


def _word(text: bytes) -> tuple[np.uint64, np.uint64]:
    """Up to 8 bytes with their case folded, and the mask that keeps as many."""
    mask = (1 << 8 * len(text)) - 1
    return np.uint64((int.from_bytes(text, "little") | _FOLD) & mask), np.uint64(mask)


def _bucket(words: NDArray[np.uint64]) -> NDArray[np.int64]:
    """A hash of how each begins, in 16 bits."""
    folded = words | _FOLD
    folded *= _SPREAD
    folded >>= 48
    return folded.view(np.int64)


class Names:
    """Grouped by how they begin."""

    def __init__(self, names: Iterable[str]) -> None:
        self.group_of = np.zeros(1 << 16, np.uint8)
        self.groups: dict[int, list[tuple[str, list[tuple[int, np.uint64, np.uint64]]]]] = {}
        for name in names:
            words = [(at, *_word(name[at : at + 8].encode())) for at in range(0, len(name), 8)]
            bucket = _bucket(np.array([words[0][1]]))[0]
            self.group_of[bucket] = self.group_of[bucket] or len(self.groups) + 1
            self.groups.setdefault(int(self.group_of[bucket]), []).append((name, words))


class Ads:
    """Those in a text, each ended by a blank line or a line of stars."""

    def __init__(self, text: bytes, names: Names) -> None:
        self.text = text  # another, if it had to be tidied
        if not self._scan(text, names):
            self.text = _ASSIGNMENTS.sub(rb"\1 = ", _MARGINS.sub(b"", text))
            self._scan(self.text, names, tidied=True)

    def _scan(self, text: bytes, names: Names, tidied: bool = False) -> bool:
        """False if the text is not spaced as HTCondor spaces it."""
        self._text = text = text + _PADDING
        octets = np.frombuffer(text, np.uint8)
        words = np.ndarray((len(text) - 8,), "<u8", text, strides=(1,))  # the 8 bytes from each place on
        ends = np.flatnonzero(octets == ord("\n"))
        starts = np.zeros_like(ends)
        np.add(ends[:-1], 1, out=starts[1:])
        heads = words[starts]
        firsts = heads.astype(np.uint8)
        if not tidied and _among(firsts, b" \t\r\xef").any():
            return False
        breaks = np.flatnonzero(_among(firsts, b"\n*"))
        beginnings = np.concatenate(([0], breaks[:-1] + 1))
        beginnings, breaks = beginnings[beginnings < breaks], breaks[beginnings < breaks]
        self._spans = starts[beginnings], starts[breaks]
        self._found: dict[str, tuple[Indices, Indices, Indices]] = {}
        groups = names.group_of.take(_bucket(heads))
        candidates = np.flatnonzero(groups != 0)
        candidates = candidates.take(groups.take(candidates).argsort(kind="stable"))
        bounds = np.searchsorted(groups.take(candidates), np.arange(len(names.groups) + 2)).tolist()
        sizes = np.diff(breaks, prepend=0, append=len(starts))
        owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        for group, members in names.groups.items():
            alike = candidates[bounds[group] : bounds[group + 1]]
            places = starts.take(alike)
            for name, spelling in members if len(alike) else ():
                lines = alike[_among(octets[len(name) :].take(places), b" \t=")]
                at = starts.take(lines)
                for offset, word, mask in reversed(spelling):  # names that begin alike differ at the end
                    if len(at) and not (is_same := (words[at + offset] | _FOLD) & mask == word).all():
                        lines, at = lines[is_same], at[is_same]
                if not len(at):
                    continue
                is_tidy = words[at + len(name)] & 0xFFFFFF == _EQUALS
                if not (tidied or is_tidy.all()):
                    return False
                if len(lines := lines[is_tidy]):
                    self._found[name] = owners.take(lines), at[is_tidy] + len(name) + 3, ends.take(lines)
        return True

    def __len__(self) -> int:
        return len(self._spans[0])

    def __contains__(self, name: str) -> bool:
        return name in self._found

    def spans(self) -> list[list[int]]:
        """Where each begins, and where each ends, in `text`."""
        return [each.tolist() for each in self._spans]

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

    def numbers(self, names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
        """NaN where one is absent or undefined, and minus infinity where it is not a number."""
        table = np.full((len(names), len(self)), np.nan)
        if found := [(row, *self._found[name]) for row, name in enumerate(names) if name in self]:
            places = np.concatenate([row * len(self) + ads for row, ads, _, _ in found])
            begin, end = (np.concatenate([each[part] for each in found]) for part in (2, 3))
            values, is_plain = _decimals(np.frombuffer(self._text, np.uint8), begin, end - begin)
            odd = np.flatnonzero(~is_plain)
            values[odd] = [_number(self._text[a:b]) for a, b in zip(begin[odd], end[odd], strict=True)]
            table.put(places, values)
        return dict(zip(names, table, strict=True))


def _decimals(
    octets: NDArray[np.uint8], begin: Indices, size: Indices
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Their values, and which of them are only digits with at most one point. It takes a sixth of float()'s time."""
    width = int(size.max().clip(1, _DIGITS))
    chars = np.ascontiguousarray(sliding_window_view(octets, width)[begin].T)
    is_inside = np.arange(width, dtype=np.uint8)[:, None] < size.clip(0, width).astype(np.uint8)
    digits = chars - np.uint8(ord("0"))
    is_digit, is_point = (digits < 10) & is_inside, (chars == ord(".")) & is_inside
    values, decimals, points = np.zeros(len(begin)), *np.zeros((2, len(begin)), np.uint8)
    for factor, digit, point, counts in zip(
        is_digit * np.uint8(9) + 1, digits * is_digit, is_point, is_digit, strict=True
    ):
        values *= factor
        values += digit
        points += point
        decimals += counts * points
    count = is_digit.sum(0, np.uint8)
    return values / _POWERS.take(decimals), (count > 0) & (points < 2) & (count + points == size)


def _number(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan if text.strip().lower() == b"undefined" else -np.inf
