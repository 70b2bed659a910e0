"""Suggestions for mistyped names."""

import difflib
import unicodedata
from collections.abc import Iterable


def nearest(word: str, valid: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in valid}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return by_folded[close[0]] if close else None


def unknown(what: str, word: str, valid: Iterable[str]) -> str:
    """For example: unknown key "cpu"; did you mean "cpus"?"""
    names = sorted(valid)
    guess = nearest(word, names)
    hint = f'did you mean "{guess}"?' if guess else f"choose from {', '.join(names) or 'nothing'}"
    return f'unknown {what} "{word}"; {hint}'


def odd_character(text: str) -> str:
    """A hint to append, if the text holds what a word processor or a web page puts in place of plain ASCII."""
    odd = next((char for char in text if not char.isascii() and not char.isalpha()), None)
    return f"; it holds the character {unicodedata.name(odd, repr(odd))}, so type it afresh" if odd else ""
