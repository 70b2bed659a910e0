"""Whose a job is: its VO, from what it showed or from the configuration."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from kuntur.accounting.job import FlawError

_LHC_ISSUER = re.compile(r"https://(alice|atlas|cms|lhcb)-auth\.(?:web\.)?cern\.ch/?")
_BARE_GROUP = re.compile(r"[\w.-]+(/.*)?")


def vo_of(
    vos: Mapping[str, str],
    account: str,
    *,
    fqan: str = "",
    vo: str = "",
    issuer: str = "",
    subject: str = "",
    groups: Sequence[str] = (),
) -> tuple[str, str]:
    """The VO and the FQAN. `issuer`, `subject` and `groups` are a token's."""
    names = [f"{issuer},{subject}", issuer, issuer.rstrip("/"), f"{issuer}/"] if issuer else []
    mapped = (to for pattern, to in vos.items() for name in (*names, account) if fnmatchcase(name, pattern))
    group = next((each for each in groups if each.startswith("/")), "")
    if vo and not fqan:  # the server would take the VO from the group
        return vo, group if parts(group)[0] == vo else ""
    known = (lhc[1] for lhc in [_LHC_ISSUER.fullmatch(issuer)] if lhc)
    bare = (f"/{each}" for each in groups if _BARE_GROUP.fullmatch(each))
    found = fqan or next(mapped, "") or group or next(known, "") or next(bare, "")
    if issuer and not found:
        raise FlawError(f"its token names no VO; give {issuer} one in [accounting.vos]")
    return parts(found)[0], found if found.startswith("/") else ""


def parts(fqan: str) -> tuple[str, str, str]:
    """The VO, the group and the role, as APEL's server splits them."""
    if not fqan.startswith("/"):
        return fqan, "", ""
    pieces = [piece for piece in fqan.split(";")[0].split("/") if piece] or [""]
    at = next((n for n, piece in enumerate(pieces) if piece.lower().startswith("role=")), len(pieces))
    return pieces[0], "/" + "/".join(pieces[:at]), "".join(pieces[at : at + 1])
