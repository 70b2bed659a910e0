"""What an HTCondor job's ad says of who sent it, and of the node that ran it."""

import re
from collections.abc import Mapping

from kuntur.accounting.attribution import vo_of
from kuntur.accounting.job import ALLOCATION, PAYLOAD, FlawError, Source, Traits
from kuntur.core.benchmarks import BENCHMARKS

# What the schedd must record of a job's machine.
MACHINE_ATTRIBUTES = ("ApelSpecs", "ApelScaling", "RalScaling")
PILOT_ATTRIBUTES = ("GLIDEIN_Entry_Name", "GLIDEIN_Site")


def _recorded(name: str) -> tuple[str, ...]:
    return f"MachineAttr{name}0", f"MATCH_EXP_JOB_{name}", f"MATCH_EXP_Machine{name}", f"MATCH_{name}"


_FACTS = {
    "account": ("Owner",),
    "queue": ("BatchQueue",),
    "dn": ("x509userproxysubject",),
    "fqan": ("x509UserProxyFirstFQAN",),
    "vo": ("x509UserProxyVOName",),
    # HTCondor-CE's router keeps the client's token under orig_.
    **{key.lower(): (f"orig_AuthToken{key}", f"AuthToken{key}") for key in ("Issuer", "Subject", "Groups")},
    "specs": _recorded("ApelSpecs"),
    "scaling": (*_recorded("ApelScaling"), *_recorded("RalScaling")),
    "entry": _recorded("GLIDEIN_Entry_Name"),
    "site": _recorded("GLIDEIN_Site"),
}
_KEYS = {name: key for key, names in _FACTS.items() for name in names}
NAMES = tuple(_KEYS)
_NOTHING = ("", "undefined", "error", "unknown")
_SPEC = re.compile(r"(\w+)'?\s*=\s*([^;\]]+)")
_GROUP = re.compile(r'[^\s,{}"]+')
_SI2K_IN_HEPSPEC = 250
_PILOTS_SLOT = re.compile(r"(?:^|@)(?:kuntur-[0-9a-f]+\.\d+|glidein_\d+(?:_\d+)?)@")


def text_of(value: bytes) -> str:
    text = value.decode(errors="replace").strip()
    return text[1:-1].replace('\\"', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


def given(value: bytes) -> str:
    """Empty if it is undefined, or the like."""
    return "" if (text := text_of(value)[:1000]).lower() in _NOTHING else text


def node_of(slot: bytes) -> tuple[str, bool | None]:
    """The host, and whether the slot was a pilot's. None if its name does not tell."""
    name = given(slot)
    is_nodes_own = name and name.count("@") < 2
    return name.rpartition("@")[2], True if _PILOTS_SLOT.search(name) else False if is_nodes_own else None


def traits_of(
    ad: Mapping[str, bytes],
    cores: int,
    nodes: int,
    in_pilot: bool | None,
    vos: Mapping[str, str],
    pool_vo: str,
) -> Traits:
    """`ad` is in the order of NAMES."""

    def fact(key: str) -> str:
        return facts.get(key, "")

    facts = {_KEYS[name]: text for name, value in [*ad.items()][::-1] if (text := given(value))}
    # Sites also set GLIDEIN_Site on their own nodes.
    is_payload = bool(in_pilot or fact("entry") or (in_pilot is None and fact("site")))
    # Any other token is the pool's own, and says no more than Owner.
    issuer = fact("issuer") if "://" in fact("issuer") else ""
    subject, groups = (fact("subject"), _GROUP.findall(fact("groups"))) if issuer else ("", [])
    try:
        shown = {"fqan": fact("fqan"), "vo": fact("vo"), "issuer": issuer, "subject": subject}
        vo, fqan = vo_of(vos, fact("account"), groups=groups, **shown)
    except FlawError:
        if not is_payload:
            raise
        vo = fqan = ""
    specs = {
        BENCHMARKS.get(name.lower(), name.lower()): _score(name, value, 10**6)
        for name, value in _SPEC.findall(fact("specs"))
    }
    hepspec = specs.get("hepspec") or specs.get("si2k", 0) / _SI2K_IN_HEPSPEC
    return Traits(
        Source.HTCONDOR.value,
        PAYLOAD if is_payload else ALLOCATION,
        fact("site") if is_payload else "",
        fact("entry"),
        fact("queue"),
        fact("account"),
        fact("dn") or subject,
        fqan,
        vo or pool_vo,
        cores,
        nodes,
        hepscore23=_score("HEPscore23", specs.get("hepscore23", 0), 1000),
        hepspec=_score("HEPSPEC", hepspec, 1000),
        scaling=_score("scaling factor", fact("scaling") or 0, 100),
    )


def _score(name: str, value: str | float, most: int) -> float:
    """0 is unknown."""
    try:
        score = float(str(value).strip('" '))
    except ValueError:
        return 0
    if not 0 <= score <= most:
        raise FlawError(f"a node's {name} of {score:g} is impossible")
    return score
