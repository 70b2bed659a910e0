"""Which of a job's attributes can change where it runs."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from kuntur.condor.ads import Expr
from kuntur.condor.expr_syntax import COMPARISONS, scan
from kuntur.frontend.matching.needs import REQUESTS
from kuntur.frontend.matching.reach import attribute_references
from kuntur.frontend.matching.table import NUMBERS

Form = Expr | type  # an attribute's expression, or the type of its constant

_DEFAULTS = {request.attribute.lower(): request.default for request in REQUESTS}
_CLAUSE_ENDS = ("", "(", ")", "&&", "||")


class Significance(NamedTuple):
    """Folded names."""

    names: frozenset[str]
    typed: frozenset[str]  # where it may matter whether a value is 1, 1.0 or true

    def including(self, other: "Significance") -> "Significance":
        return Significance(self.names | other.names, self.typed | other.typed)


@lru_cache(maxsize=4096)
def _read_by(text: str) -> Significance:
    names = frozenset(reference.name.lower() for reference in attribute_references(text))
    tokens = scan(text).tokens if names else ()
    texts = ["", *(token.text for token in tokens), ""]
    typed = frozenset(
        token.reference.name.lower()
        for before, token, after in zip(texts, tokens, texts[2:], strict=False)
        if token.reference and not _only_compared(before, after)
    )
    return Significance(names, typed)


def _only_compared(before: str, after: str) -> bool:
    return (before in COMPARISONS and after in _CLAUSE_ENDS) or (
        before in _CLAUSE_ENDS and after in COMPARISONS
    )


def of_every_job(names: Iterable[str], rules: Iterable[str]) -> Significance:
    folded = frozenset(map(str.lower, names))
    return Significance(folded, frozenset().union(*(_read_by(rule).typed for rule in rules)))


def of_job(forms: Mapping[str, Form], common: Significance) -> Significance:
    """Follows the references of a job with these attributes."""
    names, typed, pending = set(common.names), set(common.typed), set(common.names)
    while pending:
        name = pending.pop()
        form = forms.get(name, type(None))
        texts = [form.text] if isinstance(form, Expr) else []
        if name in _DEFAULTS and (texts or form is type(None)):
            texts.append(_DEFAULTS[name])
        for read in map(_read_by, texts):
            pending |= read.names - names
            names |= read.names
            typed |= read.typed
    return Significance(frozenset(names), frozenset(name for name in typed if forms.get(name) in NUMBERS))
