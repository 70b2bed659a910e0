"""Users' values on their way into a job queue, where they must stay values."""

import re

from kuntur.condor.ads import Value
from kuntur.condor.expr_literals import literal
from kuntur.condor.expr_syntax import scan


def queue_literal(value: Value) -> str:
    """In the old syntax, in which a queue takes its values. Control characters become spaces."""
    if not isinstance(value, str):
        return literal(value)
    escaped = re.sub("[\0-\x1f\x7f\ud800-\udfff]", " ", value).replace('"', '\\"')
    return f'substr("{escaped} ", 0, -1)' if value.endswith("\\") else f'"{escaped}"'


def inert(value: Value) -> str:
    """For a submit file: neither condor_submit nor the schedd finds a macro in it. Raises ValueError."""
    if isinstance(value, str):
        # No escape is of use: the schedd expands $$(...) in any attribute when the job starts.
        pieces = [queue_literal(piece) for piece in re.split(r"(?<=\$)(?=\$|\w*\()", value)]
        return pieces[0] if len(pieces) == 1 else f"strcat({', '.join(pieces)})"
    return "".join(" " * bool(each.gap) + _word(each.text) for each in scan(literal(value)).tokens).strip()


def _word(token: str) -> str:
    if token[0] != '"':
        if re.search(r"[$\\'#]", token):
            raise ValueError(f"a submit file cannot hold {token[:100]!r} in an expression")
        return token
    if "\\" not in token:
        return inert(token[1:-1])
    from kuntur.condor.expr import evaluate  # the bindings are slow to import

    return inert(str(evaluate(token, {})))
