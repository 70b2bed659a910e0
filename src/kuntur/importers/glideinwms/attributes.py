"""<attr> elements, as the keys that an entry, a frontend and a group have in common."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from kuntur.condor.expr import checked
from kuntur.condor.expr_syntax import conjuncts
from kuntur.condor.old_syntax import from_old
from kuntur.importers.glideinwms.documents import Node, whole_number
from kuntur.importers.glideinwms.report import Subject, Table

Attrs = dict[str, Node]

_START = re.compile(r"GLIDEIN_(Entry_|Custom_)?Start|GLIDECLIENT_(Group_)?Start")
_RANK = re.compile(r"GLIDEIN_(Entry_)?Rank|GLIDECLIENT_(Group_)?Rank")
_NEEDLESS = re.compile(
    r".*GLEXEC.*|CONDOR_(OS|ARCH|VERSION)|USE_(CCB|MATCH_AUTH)|SLOTS_LAYOUT|UPDATE_COLLECTOR_WITH_TCP"
    r"|CONTINUE_IF_NO_PROXY|GLIDEIN_(Retire_Time_Spread|Graceful_Shutdown|Monitoring_Enabled|DEBUG_.*)",
    re.IGNORECASE,
)
_WITHOUT_EFFECT = re.compile(
    r"GLIDE(IN|CLIENT)_(Entry_|Group_)?(Hold|PREEMPT)|GLIDEIN_(OVERLOAD_.*|BLACKHOLE_.*|NODES|MULTIGLIDEIN|DISK|GPUS"
    r"|Job_Max_Time|Max_(Idle|Tail)|CLAIM_WORKLIFE_DYNAMIC|.*CVMFS.*|SINGULARITY_.*|Resource_Slots|CPUS|MaxMemMBs)"
)
_KNOB = re.compile(r"RANK|[A-Z]+_DEBUG|MAX_[A-Z]+_LOG|(STARTD|STARTER|TCP)_[A-Z_]+|CLAIM_WORKLIFE")
_RENAMED_KNOBS = {
    "GLIDEIN_CLAIM_WORKLIFE": "CLAIM_WORKLIFE",
    "GLIDEIN_Expose_Grid_Env": "JOB_INHERITS_STARTER_ENVIRONMENT",
    "GLIDEIN_Use_PGroups": "USE_PROCESS_GROUPS",
}
_CONTAINERS = {word.upper(): word for word in ("never", "optional", "preferred", "required")}


def attrs_of(*owners: Node) -> Attrs:
    """A later owner's override an earlier one's."""
    attrs = {attr.need("name"): attr for owner in owners for attr in owner.all("attrs/attr")}
    for owner in owners:
        owner.one("attrs").dismiss()
    return attrs


def value_of(attr: Node) -> str | int:
    number = whole_number(attr.get("value")) if attr.get("type") == "int" else None
    return attr.get("value") if number is None else number


def text_of(attrs: Mapping[str, Node], name: str) -> str:
    return attrs[name].get("value").strip() if name in attrs else ""


def take(attrs: Attrs, name: str) -> str:
    return attrs.pop(name).get("value").strip() if name in attrs else ""


def is_advertised(attr: Node) -> bool:
    """Whether frontends find it among an entry's attributes."""
    return attr.flag("publish", True) and (attr.flag("const", True) or not attr.flag("parameter", True))


def clauses_of(text: str, what: str, subject: Subject) -> list[str]:
    """Of a ClassAd expression. One that cannot be read is false."""
    try:
        clauses = conjuncts(checked(from_old(text.strip() or "true")))
    except ValueError as error:
        subject.note(f"{what} {error}, so it is now false and admits no job: {text[:200]}")
        return ["false"]
    return [clause for clause in clauses if clause.lower() != "true"]


def take_start(attrs: Attrs, subject: Subject) -> list[str]:
    names = [name for name in attrs if _START.fullmatch(name)]
    return [clause for name in names for clause in clauses_of(take(attrs, name), name, subject)]


def carry_attrs(attrs: Attrs, subject: Subject, matched_on: Collection[str] = ()) -> Table:
    """`matched_on` are the folded names that rules read, which are kept whatever they are."""
    attrs = dict(attrs)
    table = _containers(attrs)
    ranks = [take(attrs, name) for name in list(attrs) if _RANK.fullmatch(name)]
    if ranks := [rank for rank in ranks if whole_number(rank) is None]:  # a constant ranks nothing
        table["settings"] = {"RANK": " + ".join(f"({rank})" for rank in ranks)}
    for name, attr in attrs.items():
        if _NEEDLESS.fullmatch(name) and name.lower() not in matched_on:
            subject.note("left out, for Kuntur's pilots do not need it:", attr, name)
            continue
        if _WITHOUT_EFFECT.fullmatch(name) and name != "GLIDEIN_SINGULARITY_REQUIRE":
            subject.note("kept for scripts and rules, but Kuntur does not act on it:", attr, name)
        for key, (spelled, value) in _places(name, attr, subject).items():
            table.setdefault(key, {})[spelled] = value
    return table


def _places(name: str, attr: Node, subject: Subject) -> dict[str, tuple[str, object]]:
    value: object = value_of(attr)
    in_slot, in_job = attr.flag("glidein_publish", False), attr.flag("job_publish", False)
    if name in _RENAMED_KNOBS or ((in_slot or in_job) and _KNOB.fullmatch(name)):
        return {"settings": (_RENAMED_KNOBS.get(name, name), value)}
    places: dict[str, tuple[str, object]] = {"environment": (name, value)} if in_job else {}
    if in_slot and attr.get("type") == "expr":
        text = attr.get("value").strip()
        plain = {"true": True, "false": False}.get(text.lower(), whole_number(text))
        places["expressions" if plain is None else "attrs"] = name, text if plain is None else plain
    elif in_slot or (subject.noun == "entry" and is_advertised(attr)):
        places["attrs"] = name, value
    if subject.noun == "entry" and not attr.flag("const", True):
        subject.note(f"a frontend can no longer override {name}", attr)
    return places or {"parameters": (name, value)}


def _containers(attrs: Attrs) -> Table:
    table: Table = {}
    wish = take(attrs, "GLIDEIN_Singularity_Use") or text_of(attrs, "GLIDEIN_SINGULARITY_REQUIRE")
    if policy := _CONTAINERS.get(wish.upper().removesuffix("_GWMS")):
        table["containers"] = policy
    binds = ",".join(take(attrs, f"GLIDEIN_SINGULARITY_BINDPATH{end}") for end in ("", "_DEFAULT"))
    if paths := [bind.strip() for bind in binds.split(",") if bind.strip()]:
        table["container_binds"] = paths
    if restrictions := take(attrs, "SINGULARITY_IMAGE_RESTRICTIONS"):
        table["container_folders"] = ["/cvmfs" if "cvmfs" in restrictions.lower() else "/"]
    if image := re.search(r"(?:^|,)\s*default:([^,]+)", text_of(attrs, "SINGULARITY_IMAGES_DICT")):
        table["container_image"] = image[1].strip()
    if (folder := take(attrs, "SINGULARITY_BIN")).startswith("/"):
        table["apptainer"] = f"{folder.rstrip('/')}/singularity"
    return table


def with_expanded_values(attrs: Attrs, root: Node, outer: Attrs | None = None) -> Attrs:
    if not root.flag("enable_attribute_expansion", False):
        return attrs
    known = (outer or {}) | attrs
    return {
        name: replace(attr, values=attr.values | {"value": expanded(attr.get("value"), known, True)})
        for name, attr in attrs.items()
    }


def expanded(text: str, attrs: Mapping[str, Node], plain_too: bool) -> str:
    """$$(NAME) is an attribute's value as a literal, and $(NAME) its bare text."""

    def replacement(found: re.Match[str]) -> str:
        if found[2] not in attrs or not (found[1] or plain_too):
            return found[0]
        value = value_of(attrs[found[2]])
        return '"{}"'.format(value.replace('"', '\\"')) if found[1] and isinstance(value, str) else str(value)

    for _ in range(5):  # values may name further attributes
        text = re.sub(r"\$(\$?)\((\w+)\)", replacement, text) if len(text) < 10_000 else text
    return text
