"""The operator's rules as a pilot's START, where MY is the slot and TARGET the job."""

from collections.abc import Mapping
from functools import partial
from itertools import takewhile

from kuntur.condor.expr import checked
from kuntur.condor.expr_bulk import is_clock
from kuntur.condor.expr_syntax import CLOSING, OPENING, Reference, ends_operand, quoted_name, rewritten, scan
from kuntur.frontend.config import FrontendConfig

# A dynamic slot has only its job's share. These are the same attributes of the whole pilot.
_WHOLE_PILOT = {
    f"{prefix}{resource}".lower(): f"MY.Total{resource}"
    for resource in ("Cpus", "Memory", "Disk", "GPUs")
    for prefix in ("", "TotalSlot")
} | {"partitionableslot": "true"}


def start_expression(config: FrontendConfig, group: str) -> str:
    """True if the job belongs to the group, and both the frontend's and the group's `match` hold."""
    groups = config.all_groups
    earlier = takewhile(lambda name: name != group, groups)
    terms = [f"(({_query(groups[name].query)} && true) =!= true)" for name in earlier]
    terms.append(_query(groups[group].query))
    terms += [_rule(text) for text in (config.match, groups[group].match)]
    return " && ".join(term for term in terms if term.lower() != "(true)") or "true"


def _query(text: str) -> str:
    def of_job(reference: Reference) -> str:
        if is_clock(reference):
            return "time()"
        return "undefined" if reference.scope == "target" else f"TARGET.{quoted_name(reference.name)}"

    return f"({rewritten(_portable(text), of_job)})"


def _rule(text: str) -> str:
    plain, whole = (rewritten(_portable(text), partial(_swapped, names)) for names in ({}, _WHOLE_PILOT))
    if plain == whole:
        return f"({plain})"
    return f"(((({plain}) && true) =?= true) || ((MY.DynamicSlot =?= true) && ({whole})))"


def _swapped(slot_names: Mapping[str, str], reference: Reference) -> str:
    if is_clock(reference):
        return "time()"
    name = quoted_name(reference.name)
    of_job, of_slot = f"TARGET.{name}", slot_names.get(name.lower(), f"MY.{name}")
    if reference.scope == "bare":
        return f"({of_job} ?: {of_slot})"
    return of_job if reference.scope == "my" else of_slot


def _portable(text: str) -> str:
    """Brackets around each `a ?: b`, which binds tightest in HTCondor 25 and loosest in 23."""
    pieces: list[str] = []
    operands = [
        [0, False]
    ]  # at each depth: the piece that starts the current operand, and whether it has a ?:
    for token in (*scan(checked(text)).tokens, None):
        if token is None or token.text in CLOSING or not _continues_operand(token.text):
            start, has_elvis = operands[-1]
            if has_elvis:
                pieces[start] = " (" + pieces[start].lstrip()
                pieces[-1] += ")"
            operands[-1] = [len(pieces) + 1, False]
        if token is None:
            break
        pieces.append(token.gap + token.text)
        if token.text == "?:":
            operands[-1][1] = True
        elif token.text in OPENING:
            operands.append([len(pieces), False])
        elif token.text in CLOSING:
            operands.pop()
    return "".join(pieces)


def _continues_operand(token: str) -> bool:
    return token in ("?:", ".", *OPENING) or ends_operand(token)
