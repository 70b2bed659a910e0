"""Strings as submit files, configuration files and `-long` output write them.

There a backslash is an ordinary character, except before a quote. Inside Kuntur, as in JSON output and the
bindings, it always escapes.
"""

import re

from kuntur.condor.expr_syntax import scan

_ORDINARY_BACKSLASH = re.compile(r'\\(?!"(?!\Z))')


def from_old(text: str) -> str:
    return _ORDINARY_BACKSLASH.sub(r"\\\\", text)


def to_old(text: str) -> str:
    """For a valid expression whose strings hold no control character."""
    from kuntur.condor.expr import evaluate  # the bindings are slow to import, and `from_old` needs none

    return "".join(
        token.gap + (_old_string(str(evaluate(token.text, {}))) if token.text.startswith('"') else token.text)
        for token in scan(text).tokens
    ).lstrip()


def _old_string(value: str) -> str:
    escaped = value.replace('"', '\\"')
    return f'substr("{escaped} ", 0, -1)' if value.endswith("\\") else f'"{escaped}"'
