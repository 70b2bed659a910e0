"""Routes in the job router's old syntax, which are ClassAds, as lines of the new one."""

import re
from typing import NamedTuple

from kuntur.condor.expr import checked, evaluate
from kuntur.condor.expr_syntax import Reference, quoted_name, rewritten
from kuntur.core.errors import BadInputError
from kuntur.importers.condor_config import Lines
from kuntur.importers.draft import Origin

_TOKEN = re.compile(r'"(?>(?:[^"\\]|\\.)*)"|/\*.*?\*/|//[^\n]*|[^"/\[\];\n]++|.', re.DOTALL)
_EDITS = {"copy_": "COPY", "delete_": "DELETE", "set_": "SET", "eval_set_": "EVALSET"}


class Attribute(NamedTuple):
    origin: Origin
    name: str
    text: str


OldAd = dict[str, Attribute]  # by folded name


def ads_in(lines: Lines) -> list[tuple[Origin, OldAd]]:
    ads: list[tuple[Origin, OldAd]] = []
    depth = row = start = 0
    statement = ""
    for token in _TOKEN.findall("\n".join(line for _, line in lines)):
        origin = lines[row][0]
        if not token.startswith(("/*", "//")) and (token.strip() or statement):
            depth += (token == "[") - (token == "]")
            if (token, depth) == ("[", 1):
                ads.append((origin, {}))
            elif (token, depth) in ((";", 1), ("]", 0)):
                if statement:
                    _add(ads[-1][1], lines[start][0], statement)
                statement = ""
            elif depth < 1:
                raise BadInputError(f'{origin}: expected a route, which starts with "["')
            else:
                start, statement = start if statement else row, statement + token
        row += token.count("\n")
    if depth:
        raise BadInputError(f'{ads[-1][0]}: this route has no closing "]"')
    return ads


def _add(ad: OldAd, origin: Origin, statement: str) -> None:
    if not (parts := re.fullmatch(r"\s*(\w+)\s*=(?![=?!])\s*(.*?)\s*", statement, re.DOTALL)):
        raise BadInputError(f"{origin}: expected NAME = value in a route")
    ad[parts[1].lower()] = Attribute(origin, parts[1], parts[2].replace("\n", " "))


def text_of(ad: OldAd, name: str) -> str:
    try:
        value = evaluate(ad[name].text, {}) if name in ad else ""
    except ValueError:
        return ""
    return str(value) if isinstance(value, str | int) else ""


def as_lines(ad: OldAd) -> Lines:
    """The router does each kind of edit in turn, and within a kind goes by the alphabet."""
    own = {name: each for name, each in ad.items() if not name.startswith((*_EDITS, "requirements"))}
    lines = [(each.origin, f"{each.name} = {text_of(ad, name) or each.text}") for name, each in own.items()]
    if requirements := ad.get("requirements"):
        lines.append((requirements.origin, f"REQUIREMENTS {_about_the_job(requirements.text, own)}"))
    for prefix, verb in _EDITS.items():
        for name in sorted(name for name in ad if name.startswith(prefix)):
            origin, spelled, text = ad[name]
            operand = {"COPY": text_of(ad, name), "DELETE": "", "SET": text}.get(verb)
            operand = _about_the_job(text, own) if operand is None else operand
            lines.append((origin, f"{verb} {spelled[len(prefix) :]} {operand}".strip()))
    return lines


def _about_the_job(text: str, own: OldAd) -> str:
    """A name means the route's own attribute, if it has one."""

    def meaning(reference: Reference) -> str:
        folded = reference.name.lower()
        if reference.scope == "target" or folded not in own:
            return quoted_name(reference.name)
        others = {name: each for name, each in own.items() if name != folded}
        return f"({_about_the_job(own[folded].text, others)})"

    try:
        return rewritten(checked(text), meaning)
    except ValueError:
        return text  # whoever takes the line reports it
