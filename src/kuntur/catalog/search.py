"""Picking resources from a catalog."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kuntur.catalog.model import Listing, Resource
from kuntur.condor.ads import Expr, Value
from kuntur.condor.expr_literals import ERROR, literal
from kuntur.condor.old_syntax import from_old
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown

Offered = tuple[Listing, Resource]

# What a constraint sees. It is made afresh from plain values, so no expression of a site's is ever evaluated.
ATTRIBUTES: dict[str, Callable[[Listing, Resource], Value]] = {
    "Site": lambda site, _: site.site,
    "OSG_Resource": lambda site, _: site.resource,
    "OSG_ResourceGroup": lambda site, _: site.group,
    "OSG_BatchSystems": lambda site, _: site.batch_systems,
    "grid_resource": lambda site, _: site.doors[0],
    "Absent": lambda site, _: site.absent,
    "Draining": lambda site, _: site.draining,
    "LastHeardFrom": lambda site, _: site.heard,
    "Name": lambda _, each: each.name,
    "Queue": lambda _, each: each.queue,
    "CPUs": lambda _, each: each.cpus or None,
    "Memory": lambda _, each: each.memory or None,
    "GPUs": lambda _, each: each.gpus,
    "MaxWallTime": lambda _, each: each.walltime // 60 or None,
    "AllowedVOs": lambda _, each: Expr(f"{{{', '.join(map(literal, each.vos))}}}"),
    "TotalCPUs": lambda _, each: each.total_cpus or None,
    "WholeNode": lambda _, each: each.whole_node,
    "Closed": lambda _, each: each.closed,
    "OS": lambda _, each: each.os,
    "IsPilotEntry": lambda _, each: each.is_pilot,
    "MaxPilots": lambda _, each: each.max_pilots or None,
    "VOTag": lambda _, each: each.vo_tag,
}
_BY_FOLDED = {name.lower(): value for name, value in ATTRIBUTES.items()}


@dataclass(frozen=True)
class Needs:
    """A job's. A size that the site does not give meets no need."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    walltime: int = 0
    vo: str = ""

    def are_met_by(self, resource: Resource) -> bool:
        return (
            self.cpus <= resource.cpus
            and self.memory <= resource.memory
            and self.gpus <= resource.gpus
            and self.walltime <= (resource.walltime or self.walltime)
            and (not self.vo or resource.welcomes(self.vo))
        )


class Constraint:
    def __init__(self, text: str, commands: Iterable[str] = ()) -> None:
        """`commands` are what else a single word may have been meant to be."""
        from kuntur.condor.expr import checked, references  # the bindings are slow to import

        try:
            self._text = checked(from_old(text.strip()))
        except ValueError as error:
            raise BadInputError(f"the constraint {error}") from None
        for each in references(self._text):
            if each.name.lower() not in _BY_FOLDED:
                words = [*ATTRIBUTES, *(commands if text.isidentifier() else ())]
                advice = "" if text.isidentifier() else " (text needs double quotes)"
                raise BadInputError(
                    f"the constraint has the {unknown('attribute', each.name, words)}{advice}"
                )
            if each.scope not in ("bare", "my"):
                raise BadInputError(f'the constraint is about one resource; write "{each.name}" on its own')
        self._names = [*dict.fromkeys(each.name.lower() for each in references(self._text))]

    def filter(self, offered: list[Offered]) -> list[Offered]:
        from kuntur.condor.expr import evaluate

        keys = [tuple(_BY_FOLDED[name](*each) for name in self._names) for each in offered]
        verdicts: dict[tuple[Value, ...], Value] = {}
        for key in dict.fromkeys(keys):
            try:
                verdicts[key] = evaluate(self._text, dict(zip(self._names, key, strict=True)))
            except ValueError:  # a list of VOs beyond the limits of an expression
                verdicts[key] = None
        values = [value for value in verdicts.values() if value is not None]
        if values and not any(isinstance(value, bool) for value in values):
            what = "an error; it may compare a number with text" if values[0] == ERROR else literal(values[0])
            raise BadInputError(f"the constraint must be true or false, but is {what}")
        return [each for each, key in zip(offered, keys, strict=True) if verdicts[key] is True]


def search(sites: Iterable[Listing], needs: Needs, constraint: Constraint | None = None) -> list[Offered]:
    offered = [(site, each) for site in sites for each in site.resources if needs.are_met_by(each)]
    return constraint.filter(offered) if constraint else offered
