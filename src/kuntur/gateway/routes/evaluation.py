"""Expressions about one job, and the client's own expressions made harmless."""

from functools import lru_cache

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr import ERROR, checked, evaluate, literal
from kuntur.condor.expr_syntax import quoted_name, rewritten, scan

LONGEST_VALUE = 100_000  # of a client's string, and of all that one of its expressions reads
LONGEST_EXPRESSION = 4000
MOST_EXPRESSIONS = 100
LONGEST_CHAIN = 20

_LONGEST_REMEMBERED = 2000
_CHANGING = frozenset({"time", "random", "currenttime", "formattime", "abstime", "userhome"})
# The work of these, and their result, is no larger than their arguments.
_CHEAP = frozenset(
    """ifthenelse isundefined iserror isstring isinteger isreal isboolean islist int real bool floor ceiling round
    pow quantize min max sum avg size member strcmp stricmp stringlistmember stringlistimember stringlistsize
    time""".split()  # noqa: SIM905
)
# These too, unless lists are nested in them: each level then doubles the backslashes.
_TEXTUAL = frozenset({"string", "strcat", "substr", "toupper", "tolower"})


@lru_cache(maxsize=4096)
def _prepared(text: str) -> tuple[str, tuple[str, ...], bool]:
    """The text with every name bare, the folded names, and whether its value depends on nothing else."""
    bare = rewritten(checked(text), lambda reference: quoted_name(reference.name))
    source = scan(bare)
    names = tuple(dict.fromkeys(reference.name.lower() for reference in source.references))
    return bare, names, _CHANGING.isdisjoint((*source.functions, *names))


def value_in(job: Ad, text: str) -> Value:
    """The job has folded names and trusted expressions. MY.x, TARGET.x and x all mean its attribute."""
    try:
        bare, names, steady = _prepared(text)
        read: dict[str, Value] = {}
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in read and name in job:
                read[name] = value = job[name]
                if isinstance(value, Expr):
                    inner, more, also_steady = _prepared(value.text)
                    read[name], steady = Expr(inner), steady and also_steady
                    pending += more
        sources = tuple([(name, literal(value)) for name, value in read.items()])
        if steady and len(bare) + sum([len(source) for _, source in sources]) < _LONGEST_REMEMBERED:
            return _remembered(bare, sources)
        return evaluate(bare, read)
    except ValueError:
        return ERROR


@lru_cache(maxsize=8192)
def _remembered(text: str, sources: tuple[tuple[str, str], ...]) -> Value:
    return evaluate(text, {name: Expr(source) for name, source in sources})


def is_true(value: Value) -> bool:
    return isinstance(value, int | float) and bool(value)


class Flattener:
    """Gives the values of an ad with folded names, whose expressions are a client's.

    HTCondor's evaluator remembers no result and cannot be interrupted. So each expression is evaluated once,
    over plain values, and only with cheap functions. One that goes past a limit has the value `error`.
    """

    def __init__(self, ad: Ad) -> None:
        self._ad = ad
        self._values: dict[str, Value] = {}

    def value(self, name: str, depth: int = 0) -> Value:
        value = self._ad.get(name)
        if isinstance(value, Expr):
            if name not in self._values:
                if len(self._values) >= MOST_EXPRESSIONS or depth > LONGEST_CHAIN:
                    return ERROR
                self._values[name] = ERROR  # for whatever refers back to it
                self._values[name] = self._evaluated(value.text, depth)
            return self._values[name]
        return ERROR if isinstance(value, str) and len(value) > LONGEST_VALUE else value

    def _evaluated(self, text: str, depth: int) -> Value:
        if len(text) > LONGEST_EXPRESSION or (uses := _uses(text)) is None:
            return ERROR
        read = {name: self.value(name, depth + 1) for name in uses if name in self._ad}
        sizes = {name: len(str(value)) for name, value in read.items()}
        if sum([sizes.get(name, 0) for name in uses]) > LONGEST_VALUE:
            return ERROR
        value = value_in(read, text)
        return value if not isinstance(value, Expr) or _is_constant(value.text) else ERROR


@lru_cache(maxsize=1024)
def _uses(text: str) -> tuple[str, ...] | None:
    """The folded name of each reference, as often as it is made. None if the text is unfit to evaluate."""
    try:
        source = scan(checked(text))
    except ValueError:
        return None
    has_lists = any(token.text in ("{", "[") for token in source.tokens)
    if not source.functions <= (_CHEAP if has_lists else _CHEAP | _TEXTUAL):
        return None
    return tuple(token.reference.name.lower() for token in source.tokens if token.reference)


def _is_constant(text: str) -> bool:
    return len(text) <= LONGEST_EXPRESSION and _uses(text) == () and not scan(checked(text)).functions
