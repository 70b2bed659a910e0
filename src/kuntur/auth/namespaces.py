"""Which names a CA may sign, by its .namespaces file (EUGridPMA) and its .signing_policy (Globus)."""

import re
from collections.abc import Sequence
from pathlib import Path

from kuntur.auth.caching import Grounds
from kuntur.auth.identity import NotAuthenticatedError
from kuntur.auth.mapfiles import lines_of
from kuntur.auth.names import Patterns, as_hex, comparable
from kuntur.core.errors import KunturError

_NAMESPACE = re.compile(
    r'TO\s+Issuer\s+(?:"([^"]*)"|SELF)\s+(PERMIT|DENY)\s+Subject\s+"([^"]*)"', re.IGNORECASE
)
_POLICY = re.compile(
    r"access_id_CA\s+X509\s+'(.*?)'\s+pos_rights\s+globus\s+CA:sign\s+cond_subjects\s+globus\s+(.*)",
    re.IGNORECASE,
)


def may_sign(issuer: str, subject: str, stems: Sequence[Path], grounds: Grounds) -> bool:
    """`stems` name the files of the issuer, then of the CAs above it. With no policy at all, any name will do."""
    restricted = False
    for stem in stems:
        own, verdicts = stem == stems[0], set()
        for suffix, verdict_of in ((".namespaces", _by_namespaces), (".signing_policy", _by_policy)):
            if not (file := stem.with_suffix(suffix)).exists():
                continue
            grounds.note(file)
            restricted = True
            try:
                text = "\n".join(line for _, line in lines_of(file)).replace("\\\n", " ")
                verdicts.add(verdict_of(text, comparable(issuer), subject, own))
            except (KunturError, re.error):
                raise NotAuthenticatedError(f"the site's {file.name}, for {issuer}, cannot be read") from None
        if verdicts - {None}:
            return False not in verdicts
    return not restricted  # or a CA could escape its policy by making another CA


def _by_namespaces(text: str, issuer: str, subject: str, own: bool) -> bool | None:
    rules = [
        rule[1:] for rule in _NAMESPACE.findall(text) if (comparable(rule[0]) == issuer if rule[0] else own)
    ]
    escaped = "".join(char if char.isascii() else as_hex(char) for char in subject)
    forms = {subject, escaped, subject.replace("/emailAddress=", "/Email=")}
    fitting = {
        action.upper()
        for action, pattern in rules
        # IGTF writes some names as they are, brackets and all.
        if pattern in forms or any(re.fullmatch(pattern, form, re.IGNORECASE) for form in forms)
    }
    return fitting == {"PERMIT"} if rules else None


def _by_policy(text: str, issuer: str, subject: str, own: bool) -> bool | None:
    globs = [
        pattern
        for ca, subjects in _POLICY.findall(text)
        if comparable(ca) == issuer
        for pattern in re.findall(r'"([^"]*)"', subjects) or [subjects.strip("'")]
    ]
    return bool(Patterns((pattern, True) for pattern in globs).first(subject)) if globs else None
