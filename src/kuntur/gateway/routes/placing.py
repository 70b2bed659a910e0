"""What an edited ad means: the queue, the resources, and what the batch job gets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr import ERROR, literal
from kuntur.condor.expr_syntax import Reference, quoted_name, rewritten
from kuntur.gateway.description import Description, RefusalError, Resources
from kuntur.gateway.job import Placement
from kuntur.gateway.routes import names
from kuntur.gateway.routes.ads import amount, variables_in
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.routes.editing import Edited
from kuntur.gateway.routes.evaluation import is_true

# These become the placement's resources and environment, from which a back end writes its own attributes.
_CONSUMED = {*names.REQUESTS, names.PROJECT, "environment"}
_LIVE = {"requestcpus", "requestmemory", "requestdisk", "requestgpus"}


def placement(
    name: str, route: RouteConfig, job: Description, ad: Ad, edited: Edited, queues: Sequence[str]
) -> Placement:
    """Raises RefusalError if the job names a queue that is not there."""
    queue, batch_queue = _queues(route.queue, job.resources.queue, edited, queues)
    environment = {}
    if "environment" in edited.changed and isinstance(text := edited.value("environment"), str):
        environment = {k: v for k, v in variables_in(text).items() if job.environment.get(k) != v}
    resources = _resources(job.resources, edited, batch_queue)
    return Placement(name, queue, resources, _attributes(ad, edited), environment | route.environment)


def _latest(edited: Edited, choices: Any) -> str | None:
    """Of the names for one request, the one that was edited last."""
    return next((name for name in reversed(edited.changed) if name in choices), None)


def _name(edited: Edited, attribute: str | None) -> str | None:
    value = edited.value(attribute) if attribute in edited.changed else None
    return value if isinstance(value, str) and value and value.isprintable() else None


def _queues(
    fixed: str | None, asked: str | None, edited: Edited, queues: Sequence[str]
) -> tuple[str, str | None]:
    """The gateway's queue, and the batch system's own if the route names one."""
    edit = _latest(edited, names.QUEUE)
    chosen = _name(edited, edit)
    if edit and not (chosen and asked in queues):
        asked = None
    if fixed or not asked:
        chosen = chosen or _name(edited, "default_queue")
    queue = fixed or (chosen if chosen in queues else asked) or next(iter(queues), "")
    if queue not in queues:
        raise RefusalError(f'there is no queue "{queue[:100]}"; choose from {", ".join(queues) or "nothing"}')
    return queue, None if chosen == queue else chosen


def _resources(asked: Resources, edited: Edited, batch_queue: str | None) -> Resources:
    changes: dict[str, Any] = {"queue": batch_queue, "project": _name(edited, names.PROJECT)}
    if edit := _latest(edited, names.WHOLE_NODE):
        changes["whole_node"] = is_true(edited.value(edit))
    for field, (units, default) in names.NUMBERS.items():
        value = getattr(asked, field)
        if edit := _latest(edited, units):
            found = amount(edited.value(edit), units[edit]) if edit in edited.values else 0
            value = value if found is None else found
        if not value and default in edited.changed:
            value = amount(edited.value(default), next(iter(units.values())))
        changes[field] = value or None
    if asked.cpus_per_node and asked.cpus_per_node >= (changes["cpus"] or 1):
        changes["cpus_per_node"] = None
    return replace(asked, **changes)


def _attributes(ad: Ad, edited: Edited) -> dict[str, Value]:
    attributes: dict[str, Value] = {}
    for name, value in edited.values.items():
        if name not in edited.changed:
            if names.passes(name, value):
                attributes[edited.spelling[name]] = value
        elif isinstance(value, Expr):
            if name not in _CONSUMED or name in _LIVE:
                attributes[edited.spelling[name]] = _self_contained(value, edited)
        elif name not in _CONSUMED and value is not None:
            attributes[edited.spelling[name]] = value
    twins = ("orig_x509", "orig_AuthToken", "Kuntur")
    return attributes | {name: value for name, value in ad.items() if name.startswith(twins)}


def _self_contained(expression: Expr, edited: Edited) -> Expr:
    """With values in place of the names that only the gateway's ad has."""

    def written_out(reference: Reference) -> str:
        name = reference.name.lower()
        ours = name in names.REQUESTS or name == "runtimeenvironments" or names.IDENTITY.match(name)
        if reference.scope == "target" or not ours or name in _LIVE:
            scope = "" if reference.scope == "bare" else f"{reference.scope.upper()}."
            return scope + quoted_name(reference.name)
        value = edited.value(name)
        return literal(value) if value is None or isinstance(value, str) else f"({literal(value)})"

    try:
        return Expr(rewritten(expression.text, written_out))
    except ValueError:
        return ERROR
