"""ARC's queues. They need routes only for rules of access, or for HTCondor's requirements."""

import shlex
from typing import Any

from kuntur.condor.expr import checked, literal
from kuntur.condor.old_syntax import from_old
from kuntur.core.errors import BadInputError
from kuntur.importers.arc_conf import ArcConf
from kuntur.importers.arc_facts import carry_facts
from kuntur.importers.arc_groups import Groups
from kuntur.importers.draft import Draft, Origin, free_name

_KINDS = {"fork": "local", "slurm": "slurm", "condor": "htcondor"}


def carry_queues(conf: ArcConf, groups: Groups, draft: Draft) -> None:
    if not (lrms := conf.one("lrms", "lrms", "common")):
        raise BadInputError(f"{conf.start.file}: names no batch system, as in [lrms] lrms = slurm")
    system, *default = lrms.value.split()
    if not (kind := _KINDS.get(system.lower(), "")):
        draft.note(lrms.origin, f'Kuntur has no back end for {system}; kind = "slurm" stands in its place')
    names = sorted(conf.named("queue"), key=lambda name: name not in default) or default
    queues = draft.table("gateway", "queues")
    routes: dict[str, dict[str, Any]] = {}
    needed = False
    for name in names or ["grid"]:
        key, block = free_name(name, queues), f"queue:{name}"
        queues[key] = {"kind": kind or "slurm"} | (
            {"partition": name} if names and kind in ("slurm", "") else {}
        )
        _queue(conf, draft, block, key)
        carry_facts(conf, draft, block, "gateway", "queues", key, "describe")
        asked = f"remote_queue =?= {literal(name)}" + ("" if routes else " || remote_queue is undefined")
        allowed = _allowed(conf, groups, block)
        edits = _condor_attributes(conf, block) if kind == "htcondor" else {}
        routes[key] = {"requirements": f"({asked}) && ({allowed})" if allowed else asked, "queue": key}
        routes[key] |= {"set": edits} if edits else {}
        needed = needed or bool(allowed or edits) or key != name
    if needed:
        draft.table("gateway")["routes"] = routes
    _limits(conf, draft)


def _limits(conf: ArcConf, draft: Draft) -> None:
    if not (option := conf.one("maxjobs", "arex")):
        return
    unfinished, in_batch, *others = [*option.value.split(), "-1"]
    queues = list(draft.table("gateway", "queues"))
    if unfinished != "-1":
        draft.put(option.origin, "gateway", "max_jobs", value=unfinished)
    for name in queues if in_batch != "-1" else ():
        draft.put(option.origin, "gateway", "queues", name, "max_jobs", value=in_batch)
    if set(others) - {"-1"} or (in_batch != "-1" and len(queues) > 1):
        draft.note(option.origin, "only the first two limits are carried over, the second for each queue")


def _queue(conf: ArcConf, draft: Draft, block: str, name: str) -> None:
    path = "gateway", "queues", name
    for key, target in (
        ("defaultmemory", "default_memory"),
        ("maxwalltime", "max_walltime"),
        ("maxslotsperjob", "max_cpus"),
        ("scratchdir", "scratch"),
    ):
        if option := conf.one(key, block, "lrms", "infosys/cluster", "arex"):
            draft.put(option.origin, *path, target, value=option.value)
    kind, shared = draft.table(*path)["kind"], conf.one("shared_filesystem", "arex")
    if kind == "htcondor":
        draft.table(*path)["shared_filesystem"] = not shared or shared.value.lower() == "yes"
    elif shared and shared.value.lower() != "yes":
        draft.note(shared.origin, "Slurm's nodes must see the session directory")
    if kind == "slurm":
        options = [conf.all(each, "slurm_requirements") for each in (block, "lrms")]
        if chosen := options[0] or options[1]:
            words = [word for option in chosen for word in shell_words(option.origin, option.value, draft)]
            draft.put(chosen[0].origin, *path, "sbatch_args", value=words)


def _allowed(conf: ArcConf, groups: Groups, block: str) -> str:
    """An expression, unless the queue is open to all."""
    allowed = ""
    for rule in reversed(conf.all(block, "allowaccess", "denyaccess")):
        for name in rule.words():
            denying = rule.key == "denyaccess"
            members = groups.expression(groups.get(rule.origin, name), denying=denying)
            if denying:
                allowed = f"!{members} && ({allowed or 'false'})"
            else:
                allowed = f"{members} || {allowed}" if allowed else members
    return allowed


def _condor_attributes(conf: ArcConf, block: str) -> dict[str, dict[str, str]]:
    found = {}
    for key, attribute in (("condor_requirements", "Requirements"), ("condor_rank", "Rank")):
        if option := conf.one(key, block, "lrms"):
            try:
                found[attribute] = {"expr": checked(from_old(option.value))}
            except ValueError as error:
                raise BadInputError(f"{option.origin}: {key} {error}") from None
    return found


def shell_words(origin: Origin, text: str, draft: Draft) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        draft.note(origin, f"not carried over: {str(error).lower()}")
        return []
