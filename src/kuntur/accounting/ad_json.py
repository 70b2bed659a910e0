"""Ads as -json prints them. A broken one costs only itself."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from kuntur.accounting.ad_jobs import ATTRIBUTES
from kuntur.accounting.job import Aside, Harvest, Source
from kuntur.condor.adfiles_long import BANNER

_BETWEEN = re.compile(rf"(?>(?:[\s,\[\]\ufeff]|{BANNER})*)")
_NEXT = re.compile(r"\n[ \t]*\{|\}\s*,\s*\{")
_LONGEST_WORD = 12  # a cut in one, such as false or \u00e9, shows as an error at its start
_WANTED = {name.lower() for name in ATTRIBUTES}


class JsonAds:
    def __init__(self, read_long: Callable[[bytes], Harvest]) -> None:
        self._read_long = read_long
        self._ads: list[str] = []
        self._broken: list[Aside] = []

    def whole(self, piece: bytes, _: bool) -> int:
        """Only parsing finds the ends, so this keeps what `read` then gives."""
        text, end = piece.decode(errors="surrogateescape"), 0
        self._ads, self._broken = [], []
        for start, end, ad in _items(text):
            if isinstance(ad, dict):
                lines = [
                    f"{name} = {_long(value)}\n" for name, value in ad.items() if name.lower() in _WANTED
                ]
                self._ads.append("".join(lines) or "MyType = undefined\n")
            elif end > start:
                broken = text[start:end].encode(errors="replace").decode()
                self._broken.append(Aside(Source.HTCONDOR, "", "it is not an ad in valid JSON", broken))
        return len(text[:end].encode(errors="surrogateescape"))

    def read(self, _: bytes) -> Harvest:
        harvest = self._read_long("\n".join(self._ads).encode(errors="replace"))
        harvest.aside += self._broken
        return harvest


def _items(text: str) -> Iterator[tuple[int, int, object]]:
    """Each with its start and end. What separates them comes as an empty one."""
    decode, end = json.JSONDecoder(strict=False).raw_decode, 0
    while True:
        start = _BETWEEN.match(text, end).end()  # type: ignore[union-attr]
        if start == len(text):
            yield start, start, None
            return
        try:
            item, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            is_cut = (
                str(error).startswith("Unterminated") or getattr(error, "pos", 0) > len(text) - _LONGEST_WORD
            )
            if is_cut or not (following := _NEXT.search(text, start + 1)):
                return
            item, end = None, following.end() - 1
        yield start, end, item


def _long(value: Any, depth: int = 0) -> str:
    if isinstance(value, dict) and not depth:
        return (
            "["
            + "; ".join(f"{name} = {_long(each, 1)}" for name, each in value.items()).replace("\n", " ")
            + "]"
        )
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ",".join(value)
    if isinstance(value, str):
        text = value.replace("\n", " ")
        return text[6:-2] if text.startswith("/Expr(") else '"' + text.replace('"', '\\"') + '"'
    return "undefined" if value is None else "error" if isinstance(value, dict | list) else repr(value)
