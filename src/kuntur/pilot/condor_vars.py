"""From what scripts wrote in glidein_config and the condor_vars files to the startd's configuration."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from string import Template

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.extras import Extras, literal
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.reserved import ENTRYS_ATTRIBUTE, ENTRYS_SETTING

_ROW = re.compile(r"\s*(\S+)\s+([SIC])\s+(\S+)\s+(\+|[\w.]+)\s+(\S+)\s+(\S+)\s+([-+@]|\w+)\s*")
_STARTS = (
    "GLIDEIN_Start",
    "GLIDEIN_Entry_Start",
    "GLIDEIN_Custom_Start",
    "GLIDECLIENT_Start",
    "GLIDECLIENT_Group_Start",
)


def apply_changes(before: Mapping[str, str], config: Mapping[str, str], extras: Extras) -> None:
    """A configured attribute or variable takes the value that a script gave its key, and keeps its type."""
    for key, value in config.items():
        if not value or value == before.get(key):
            continue
        if key in extras.attrs and not ENTRYS_ATTRIBUTE.fullmatch(key):
            extras.attrs[key] = _typed(value, text=extras.attrs[key].startswith('"'))
        if key in extras.environment:
            extras.environment[key] = value
    extras.knobs |= {key: _typed(config.get(key) or "true", text=False) for key in _STARTS}
    extras.start += [f"$({key})" for key in _STARTS]


def apply_rows(rows: Iterable[str], config: Mapping[str, str], extras: Extras) -> Iterator[str]:
    """Yields a note on each row that it passes over."""
    for row in rows:
        if not (fields := _ROW.fullmatch(row)):
            if row.strip() and not row.lstrip().startswith("#"):
                yield f"not a row of condor_vars: {row[:200]}"
            continue
        key, kind, default, name, required, published, variable = fields.groups()
        name = key if name == "+" else name
        value = config.get(key, "")
        if not value and required == "Y":
            raise PilotError(INVALID_NODE, f"condor_vars requires {key}, which glidein_config lacks")
        if not value and default == "-":
            continue
        value = value or _expanded(default, config)
        if variable != "-":
            extras.environment[{"+": key, "@": name}.get(variable, variable)] = value
        if ENTRYS_SETTING.fullmatch(name) or not re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
            yield f"a script may not set {name}"
            continue
        extras.knobs[name] = _typed(value, text=kind == "S")
        if published == "Y" and not ENTRYS_ATTRIBUTE.fullmatch(name):
            extras.attrs[name] = extras.knobs[name]


def _typed(value: str, text: bool) -> str:
    """What is not text may use HTCondor's macros, but must not run on into the next line."""
    return verbatim(literal(value)) if text else value.rstrip("\\ \t")


def _expanded(default: str, config: Mapping[str, str]) -> str:
    """Less one level of backslashes, and then as a word of the shell, though no command in it is run."""
    word = re.sub(r"\\(.)", r"\1", default)
    try:
        word = "".join(shlex.split(word))
    except ValueError as error:
        raise PilotError(INVALID_NODE, f"condor_vars has the default {default}: {error}") from None
    return Template(word).safe_substitute(config)
