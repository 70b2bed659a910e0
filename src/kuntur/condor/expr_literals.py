"""Values as ClassAd source."""

import math
import re

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr_syntax import quoted_name

ERROR = Expr("error")

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(1, 32), 127)} | {ord('"'): '\\"', ord("\\"): "\\\\"}
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


def literal(value: Value) -> str:
    """The source of a value, on one line. Raises ValueError for what a ClassAd cannot hold."""
    if isinstance(value, Expr):
        return value.text
    if isinstance(value, str):
        if _UNWRITABLE.search(value):
            raise ValueError("holds a character that a ClassAd string cannot")
        return f'"{value.translate(_ESCAPES)}"'
    if value is None:
        return "undefined"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'real("{value}")'
    if not -(2**63) <= value < 2**63:
        raise ValueError("is too large for a ClassAd integer")
    return str(value)


def record(ad: Ad) -> str:
    """The source of a whole ad."""
    return "[" + "; ".join([f"{quoted_name(name)} = {literal(value)}" for name, value in ad.items()]) + "]"
