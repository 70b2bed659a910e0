"""Which names a CA may sign, by its .namespaces file (EUGridPMA) or else its .signing_policy (Globus)."""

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
    """`stems` name the files of the issuer, then of the CAs above it. A CA with no policy may sign any name."""
    for stem in stems:
        own = stem == stems[0]
        for suffix, verdict_of in ((".namespaces", _by_namespaces), (".signing_policy", _by_policy)):
            if not (file := stem.with_suffix(suffix)).exists():
                continue
            grounds.note(file)
            try:
                text = "\n".join(line for _, line in lines_of(file)).replace("\\\n", " ")
                verdict = verdict_of(text, comparable(issuer), subject, own)
            except (KunturError, re.error):
                raise NotAuthenticatedError(f"the site's {file.name}, for {issuer}, cannot be read") from None
            if verdict is not None:
                return verdict
    # A policy that says nothing of its own CA is a broken one.
    return not any(stems[0].with_suffix(suffix).exists() for suffix in (".namespaces", ".signing_policy"))


def _by_namespaces(text: str, issuer: str, subject: str, own: bool) -> bool | None:
    rules = [
        rule[1:] for rule in _NAMESPACE.findall(text) if (comparable(rule[0]) == issuer if rule[0] else own)
    ]
    escaped = "".join(char if char.isascii() else as_hex(char) for char in subject)
    forms = {subject, escaped, subject.replace("/emailAddress=", "/Email=")}
    fitting = {
        action.upper()
        for action, pattern in rules
        if any(re.fullmatch(pattern, form, re.IGNORECASE) for form in forms)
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
