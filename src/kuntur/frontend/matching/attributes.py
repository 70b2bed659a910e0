"""Which jobs count, and which attributes of jobs and slots matching needs to be given."""

from collections.abc import Iterable

from kuntur.condor.ads import Expr
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.needs import REQUESTS
from kuntur.frontend.matching.reach import attribute_references
from kuntur.frontend.matching.rules import rule_texts
from kuntur.frontend.model import Shape

# Idle; vanilla, java or VM (parallel jobs need a dedicated schedd's own nodes); and, if deferred, near
# enough to its time for its Requirements to match.
RUNNABLE = (
    "((JobStatus ?: 1) == 1) && member((JobUniverse ?: 5), {5, 10, 13})"
    " && ((DeferralTime - (DeferralPrepTime ?: 0) - (ScheddInterval ?: 300) > time()) =!= true)"
)


def job_attributes(config: FrontendConfig, *more_rules: str) -> list[str]:
    """What to group jobs by. The schedd adds the attributes that these refer to."""
    names = ["Requirements", *(request.attribute for request in REQUESTS)]
    for text in (*more_rules, *rule_texts(config)):
        names += [reference.name for reference in attribute_references(text) if reference.scope != "target"]
    return _each_once(names)


def slot_attributes(config: FrontendConfig, shapes: Iterable[Shape]) -> list[str]:
    """What to ask of live slots. Matching also needs whatever a slot's own values of these refer to."""
    texts = {value.text for shape in shapes for value in shape.ad.values() if isinstance(value, Expr)}
    return _each_once(
        reference.name
        for text in (*rule_texts(config), *sorted(texts))
        for reference in attribute_references(text)
        if reference.scope != "my"
    )


def _each_once(names: Iterable[str]) -> list[str]:
    """Only plain names: a projection is a list with no quoting."""
    return list({name.lower(): name for name in names if name.isascii() and name.isidentifier()}.values())
