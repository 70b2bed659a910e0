"""The plan for the pool as it is now, with what draining has cost and is expected to."""

from dataclasses import asdict
from typing import Any

from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.fragment import Settings
from kuntur.policy.drain.ledger import Course, Ledger
from kuntur.policy.drain.planner import plan
from kuntur.policy.drain.survey import Survey
from kuntur.policy.host import Host

_HOUR = 3600


def report(config: DrainConfig, host: Host, now: float) -> dict[str, Any]:
    """Changes nothing. The settings of this host's controller, if it has one, count over `config`."""
    in_force = host.folder / "drain.json"
    if in_force.exists():
        config = Settings.model_validate_json(in_force.read_bytes()).config
    settings = Settings.of(config, host)
    ledger = Ledger.load(settings.ledger)
    survey = Survey(settings.tools, ledger)
    snapshot = survey.take(now)
    decided = plan(snapshot, config, now)
    nodes = {node.name: node for node in snapshot.nodes}

    problems = [f"the queue of schedd {name} is unknown: {why}" for name, why in survey.troubles.items()]
    problems += [f"cannot reach {name}: {why}" for name, (_, why) in ledger.unreachable.items()]
    if deaf := [name for name, node in nodes.items() if not node.obeys and name not in ledger.unreachable]:
        problems.append(
            f"{len(deaf):,} of the nodes, such as {deaf[0]}, need `kuntur policy apply` with [drain]"
        )
    is_working = now - ledger.looked_at <= config.lease
    if not is_working:
        problems.append("no controller is at work on this host; the plan is what one would do")
    return {
        "working": is_working,
        "share": config.share,
        "cores": decided.cpus,
        "multicore_cores": sum(width.cpus * width.running for width in decided.widths),
        "widths": [asdict(width) for width in decided.widths],
        "nodes": [
            {
                "name": each.node,
                "action": each.action,
                "reason": each.reason,
                "in_force": nodes[each.node].reservation is not None,
                "free_cores": nodes[each.node].free_cpus,
                "expected_seconds": round(each.wait),
                "expected_idle_core_hours": each.idle / _HOUR,
                "idle_core_hours": ledger.courses.get(each.node, Course()).idle / _HOUR,
            }
            for each in decided.decisions
        ],
        "cost": {
            "expected_idle_core_hours": sum(each.idle for each in decided.decisions) / _HOUR,
            "idle_core_hours": ledger.idle / _HOUR,
            "since": ledger.since or None,
        },
        "problems": problems,
    }
