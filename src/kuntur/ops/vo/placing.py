"""Planning where a VO's jobs go, its share there, and where its name is listed."""

import os
import re
from pathlib import Path
from typing import Any

from kuntur.app.config import Config
from kuntur.batch.backend import Place, backend_class
from kuntur.batch.discovery import SURVEYORS
from kuntur.condor.expr import literal
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.core.units import plural
from kuntur.gateway.config import GatewayConfig, QueueConfig
from kuntur.gateway.description import Description
from kuntur.gateway.routes.router import Router
from kuntur.ops.vo.plan import Plan, SlurmShare, Wish
from kuntur.policy.rules.config import format_share

_ROUTES = ("gateway", "routes")


def backend_of(queue: QueueConfig) -> Any:
    return backend_class(queue.kind)(queue.options, Place("", Path(), Account.current()))


def plan_placing(plan: Plan, wish: Wish, config: Config) -> None:
    gateway, vo = config.require_gateway(), wish.name
    if wish.queue and wish.queue not in gateway.queues:
        raise BadInputError(f"--queue: {unknown('queue', wish.queue, gateway.queues)}")
    takers = [name for name in gateway.routes if _queue_by(gateway, {name: gateway.routes[name]}, plan)]
    is_own = vo in gateway.routes
    if is_own and (vo not in takers or literal(vo).lower() not in gateway.routes[vo].requirements.lower()):
        raise BadInputError(f"gateway.routes.{vo} is not a route for that VO's jobs alone; rename it")
    usual = _queue_by(gateway, {vo: gateway.routes[vo]} if is_own else gateway.routes, plan)
    queue = wish.queue or usual or next(iter(gateway.queues))
    project, most = _share(plan, wish, config, queue)
    if wish.queue or project or most or not usual:
        _route(plan, wish, gateway, takers, queue, project, most)
    elif takers:
        plan.say("route", f"the route {takers[0]} takes its jobs, to the queue {queue}")
    else:
        plan.say("route", f"its jobs go to the queue that they name, or else to {queue}")
    _list(plan, wish, config, queue)


def _queue_by(gateway: GatewayConfig, routes: dict[str, Any], plan: Plan) -> str | None:
    """Where these routes send a plain job of the VO's."""
    router, job = Router(routes, list(gateway.queues)), Description("/bin/true")
    placements = (router.place(job, client, plan.accounts[0], {}, {}).placement for client in plan.clients)
    return next((each.queue for each in placements if each), None)


def _route(
    plan: Plan,
    wish: Wish,
    gateway: GatewayConfig,
    takers: list[str],
    queue: str,
    project: str | None,
    most: int | None,
) -> None:
    """It comes last, and the routes that took the VO's jobs let them pass. Else those would take its overflow."""
    vo, routes = wish.name, gateway.routes
    others = f"KunturVO =!= {literal(vo)}"
    for name in (name for name in takers if name != vo):
        was = routes[name].requirements
        plan.set((*_ROUTES, name), requirements=others if was == "true" else f"({was}) && {others}")
    if not routes:
        plan.set((*_ROUTES, "rest" if vo == "others" else "others"), requirements=others)
    if vo not in routes:
        mine, kept = f"KunturVO =?= {literal(vo)}", {}
        if takers:  # the site's rules hold for this VO too
            kept = routes[takers[0]].model_dump(mode="json", exclude_defaults=True)
            mine += f" && ({kept.pop('requirements')})" if "requirements" in kept else ""
        plan.set((*_ROUTES, vo), requirements=mine)
        for key, value in kept.items():
            plan.set((*_ROUTES, vo, key), **value) if isinstance(value, dict) else plan.set(
                (*_ROUTES, vo), **{key: value}
            )
    plan.set((*_ROUTES, vo), queue=queue, max_jobs=most)
    plan.set((*_ROUTES, vo, "set"), BatchProject=project)
    copied = f", with the edits of the route {takers[0]}" if takers and vo not in routes else ""
    plan.say("route", f"the route {vo} sends its jobs to the queue {queue}{copied}")
    special = [
        name for name, each in routes.items() if name not in takers and "KunturVO" not in each.requirements
    ]
    charge = [f"if KunturVO =?= {literal(vo)}", f"SET BatchProject {literal(project)}", "endif"]
    for name in special:
        edits = [*routes[name].edits]
        if project and routes[name].queue in (queue, None):
            at = edits.index(charge[0]) if charge[0] in edits else len(edits)
            plan.set((*_ROUTES, name), edits=[*edits[:at], *charge, *edits[at + len(charge) :]])
        limit = ", outside its limit" if most else ""
        plan.say("route", f"those of its jobs that fit the route {name} still go that way{limit}")


def _share(plan: Plan, wish: Wish, config: Config, name: str) -> tuple[str | None, int | None]:
    """The project to charge, and the route's limit."""
    queue, share, most = config.require_gateway().queues[name], wish.share, wish.max_jobs
    project = wish.project or re.sub(r"\W", "_", wish.name.lower())[:40]
    if wish.project and not re.fullmatch(r"\w[\w.-]*", wish.project, re.ASCII):
        raise BadInputError('--project: use letters, digits, "_", "-" and "."')
    if most:
        plan.say("share", f"at most {plural(most, 'job')} at once")
    if queue.kind == "htcondor" and config.policy and (share or wish.project or config.policy.groups):
        _group(plan, config, project, share)
        return project, most
    if (
        queue.kind == "slurm"
        and (share or wish.project)
        and _slurm_account(plan, name, queue, project, share)
    ):
        return project, most
    if wish.project:
        plan.say("share", f"its jobs are charged to {project}")
    if share and queue.kind == "htcondor" and wish.project:
        plan.say(
            "share",
            f"for the pool's admin: add it to GROUP_NAMES, with GROUP_QUOTA_DYNAMIC_{project} = {share:g}",
        )
    elif share and not most:
        if queue.kind not in SURVEYORS:
            raise BadInputError(
                f"the size of the queue {name} is not known; give --max-jobs in place of --share"
            )
        cores = sum(SURVEYORS[queue.kind](backend_of(queue)).cores.values())
        places, noun = (queue.max_jobs, "place") if queue.max_jobs else (cores, "core")
        most = max(round(share * places), 1)
        plan.say(
            "share", f"at most {plural(most, 'job')} at once: {format_share(share)} of {plural(places, noun)}"
        )
    elif not (most or wish.project):
        plan.say("share", "as it is; --share or --max-jobs sets one")
    return wish.project, most


def _group(plan: Plan, config: Config, group: str, share: float | None) -> None:
    assert config.policy
    groups = config.policy.groups
    members = [*dict.fromkeys([*(groups[group].members if group in groups else ()), *plan.accounts])]
    if not groups:  # once there is a group, a user who is in none cannot submit
        plan.set(("policy", "groups", "rest" if group == "others" else "others"), members=["*"])
    plan.set(("policy", "groups", *group.split(".")), share=share and format_share(share), members=members)
    quota = f", with a quota of {format_share(share)}" if share else ""
    plan.say("share", f"the accounting group {group}{quota}")
    if not config.has_builtin_pool:
        plan.say("share", "an existing pool gets that group from `kuntur policy apply`")


def _slurm_account(plan: Plan, name: str, queue: QueueConfig, account: str, share: float | None) -> bool:
    """Whether this Slurm keeps accounts, and root is here to make one."""
    slurm = backend_of(queue)
    if os.getuid() != 0 or "accounting_storage/slurmdbd" not in (
        settings := slurm.call("scontrol", "show", "config")
    ):
        return False
    cluster = "cluster=" + re.findall(r"^ClusterName\s*=\s*(\S+)", settings, re.MULTILINE)[0]
    listing = slurm.call(
        "sacctmgr", "-nP", "show", "association", cluster, "format=Account,User,ParentName,Share"
    )
    rows, account = [line.split("|") for line in listing.splitlines()], account.lower()
    own = next((row for row in rows if row[:2] == [account, ""]), None)
    parent = own[2] if own else "root"
    siblings = (row for row in rows if row is not own and (row[0] if row[1] else row[2]) == parent)
    others = sum(int(row[3]) for row in siblings if row[3].isdigit())
    weight = max(round(others * share / max(1 - share, 0.001)), 1) if share else 1
    commands, which = [], [f"name={account}", cluster]
    if not own:
        commands.append((["add", "account", *which, f"fairshare={weight}"], ["delete", "account", *which]))
    elif share and own[3] != str(weight):
        change = ["modify", "account", "where", *which, "set"]
        commands.append(([*change, f"fairshare={weight}"], [*change, f"fairshare={own[3]}"]))
    if users := [each for each in plan.accounts if [account, each.lower()] not in (row[:2] for row in rows)]:
        who = ["user", f"name={','.join(users)}", f"account={account}", cluster]
        commands.append((["add", *who], ["delete", *who]))
    plan.slurm = SlurmShare(name, commands)
    part = f", with {weight:,} of {weight + others:,} shares: {format_share(weight / (weight + others))}"
    plan.say("share", f"the Slurm account {account}{part * bool(share)}")
    return True


def _list(plan: Plan, wish: Wish, config: Config, queue: str) -> None:
    """An empty list welcomes all, and must stay so."""
    gateway, vo = config.require_gateway(), wish.name
    own, common = gateway.queues[queue].describe.vos, gateway.describe.vos
    table, listed = (("queues", queue), own) if own is not None else ((), common)
    if listed and vo.lower() not in map(str.lower, listed):
        plan.set(("gateway", *table, "describe"), vos=[*listed, vo])
    plan.say("catalog", f"the queue {queue} is published as open to {vo}")
    if config.accounting and os.getuid() == 0:
        stem = plan.accounts[0].rstrip("0123456789")
        plan.set(
            ("accounting", "vos"), **{plan.accounts[0] if len(plan.accounts) == 1 else f"{stem}[0-9]*": vo}
        )
    if config.accounting:
        plan.say("catalog", f"its jobs are accounted to {vo}")
