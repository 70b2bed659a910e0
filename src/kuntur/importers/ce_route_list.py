"""Which routes the job router would use, and in what order."""

import re
from pathlib import Path
from typing import NamedTuple

from kuntur.condor.old_syntax import from_old
from kuntur.importers.ce_old_routes import OldAd, ads_in, as_lines, text_of
from kuntur.importers.condor_config import CondorConfig, Lines, joined
from kuntur.importers.draft import Draft, Origin, lines_of


class Route(NamedTuple):
    origin: Origin
    name: str
    lines: Lines
    transformed: bool  # whether the transforms before and after routes apply to it


def _old_ads(config: CondorConfig, name: str) -> list[tuple[Origin, OldAd]]:
    knob = config.get(name)
    return (
        ads_in([(at, part) for at, line in knob.lines for part in config.expanded(at, line).split("\n")])
        if knob
        else []
    )


def _old_routes(config: CondorConfig, draft: Draft) -> dict[str, Route]:
    switch = config.text("JOB_ROUTER_USE_DEPRECATED_ROUTER_ENTRIES").lower()
    if switch == "false":
        return {}
    file = config.text("JOB_ROUTER_ENTRIES_FILE")
    ads = ads_in(list(joined(lines_of(Path(file))))) if file else []
    ads += _old_ads(config, "JOB_ROUTER_ENTRIES")
    if ads and not switch:
        draft.note(
            ads[0][0], "routes in the old syntax are carried over, though HTCondor 23.9 and later skip them"
        )
    defaults = _old_ads(config, "JOB_ROUTER_DEFAULTS") if ads else []
    routes: dict[str, Route] = {}
    for number, (origin, ad) in enumerate(ads):
        ad = {name: each for _, base in defaults for name, each in base.items()} | ad
        name = text_of(ad, "name") or text_of(ad, "gridresource") or f"entries:{number}"
        route = Route(origin, name, as_lines(ad), False)
        if earlier := routes.get(name.lower()):
            loser, route = (
                (route, earlier) if text_of(ad, "overrideroutingentry") == "False" else (earlier, route)
            )
            draft.note(loser.origin, f"route {name} gives way to the one of the same name at {route.origin}")
        routes[name.lower()] = route
    return routes


def routes_in_order(config: CondorConfig, draft: Draft) -> list[Route]:
    routes = _old_routes(config, draft)
    listed = config.words("JOB_ROUTER_ROUTE_NAMES")
    for name in listed:
        if (knob := config.get(f"JOB_ROUTER_ROUTE_{name}")) and knob.lines:
            if earlier := routes.get(name.lower()):
                draft.note(
                    earlier.origin, f"route {name} gives way to the one of the same name at {knob.origin}"
                )
            old = _old_ads(config, knob.name) if knob.text.startswith(("[", "/*")) else None
            routes[name.lower()] = Route(
                knob.origin, name, as_lines(old[0][1]) if old else escaped(knob.lines), True
            )
        elif name.lower() not in routes and (listing := config.get("JOB_ROUTER_ROUTE_NAMES")):
            draft.note(listing.origin, f"route {name} is defined nowhere")
    if not listed:
        for route in list(routes.values())[1:2]:
            draft.note(route.origin, "the routes had no fixed order, and are now tried as they are written")
        return list(routes.values())
    chosen = [routes.pop(name.lower()) for name in listed if name.lower() in routes]
    for route in routes.values():
        draft.note(route.origin, f"route {route.name} is left out: JOB_ROUTER_ROUTE_NAMES does not list it")
    return chosen


def escaped(lines: Lines) -> Lines:
    """In configuration files a backslash in a string is an ordinary character."""
    return [
        (at, line if re.match(r"(?i)(copy|rename|delete)\s", line) else from_old(line)) for at, line in lines
    ]
