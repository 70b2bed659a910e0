"""The job router's routes and transforms, as the gateway's routes and queues."""

import re
from pathlib import Path
from typing import Any

from kuntur.condor.old_syntax import from_old
from kuntur.gateway.routes import names
from kuntur.gateway.routes.ads import variables_in
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.routes.statements import ASSIGNMENT, MACRO, Reader
from kuntur.importers.ce_route_list import Route, escaped, routes_in_order
from kuntur.importers.condor_config import CondorConfig, Lines
from kuntur.importers.draft import Draft, Origin, cause_of, free_name

STOCK_BEFORE = "Base Cleanup OrigRequests"
STOCK_AFTER = "WholeNode Cpus Gpus Memory Queue BatchRuntime CERequirements OnExitHold Env"

_STOCK = set(f"{STOCK_BEFORE} {STOCK_AFTER}".lower().split())
# The gateway does what the stock transforms do, but last. A site's transform after them needs their results.
_RESULTS = {
    "cpus": "EVALSET RequestCpus xcount ?: (RequestCpus > 1 ? RequestCpus : $(default_xcount:1))",
    "memory": "EVALSET RequestMemory maxMemory ?: $(default_maxMemory:2000)",
    "batchruntime": "EVALSET BatchRuntime (maxWallTime ?: $(default_maxWallTime:4320)) * 60",
}
_SETTINGS = {"name", "universe", "targetuniverse", "gridresource", "requirements", "maxjobs", "maxidlejobs"}
_SETTINGS |= {"default_pilot_job_env", "overrideroutingentry", "transform"}
_UNMATCHED = re.compile(
    r"(?i)(?:(?:eval)?set\s+)?(failureratethreshold|jobfailuretest|jobshouldbesandboxed|editjobinplace|sendidtokens"
    r"|(?:use)?sharedx509userproxy|default_cerequirements|minwalltime)\b"
)


def carry_routes(config: CondorConfig, draft: Draft) -> None:
    for route in routes_in_order(config, draft):
        try:
            kind, table = _Converter(config, draft, route).result()
        except ValueError as error:
            draft.note(
                route.origin,
                f"route {route.name} is left out, so a later one may take its jobs: {cause_of(error)}",
            )
            continue
        draft.table("gateway", "queues", kind)["kind"] = kind
        routes = draft.table("gateway", "routes")
        routes[free_name(route.name, routes)] = table


class _Converter:
    def __init__(self, config: CondorConfig, draft: Draft, route: Route) -> None:
        self._config, self._draft = config, draft
        self._settings: dict[str, str] = {}
        before, after = (self._transforms(when) if route.transformed else [] for when in ("PRE", "POST"))
        lines = [*before, *route.lines, *after]
        self._macros = {
            found[2].lower()
            for _, line in lines
            if (found := re.match(r"(?i)(evalmacro\s+)?(\w+)(?(1)|\s*=)", line))
        }
        self._macros |= names.DEFAULTS.difference(config.knobs)
        self._lines = [(at, self._expanded(at, line)) for at, line in lines if not self._is_setting(at, line)]

    def _transforms(self, when: str) -> Lines:
        lines: Lines = []
        results: list[str] = []
        for name in self._config.words(f"JOB_ROUTER_{when}_ROUTE_TRANSFORM_NAMES"):
            knob = self._config.get(f"JOB_ROUTER_TRANSFORM_{name}")
            if name.lower() in _STOCK and (not knob or knob.is_stock):
                results += filter(None, [_RESULTS.get(name.lower())])
            elif not knob:
                raise ValueError(f"its transform {name} is defined nowhere")
            else:
                body = [(at, line) for at, line in escaped(knob.lines) if not re.match(r"(?i)name\s", line)]
                tests = [(at, line) for at, line in body if re.match(r"(?i)requirements\s+(?!=)", line)]
                lines += [(knob.origin, line) for line in results]
                lines += [(at, f"if {line.split(None, 1)[1]}") for at, line in tests]
                lines += [each for each in body if each not in tests] + [(at, "endif") for at, _ in tests]
                results = []
        return lines

    def _is_setting(self, origin: Origin, line: str) -> bool:
        """Takes what is about the route, and not an edit of the job."""
        if unmatched := _UNMATCHED.match(line):
            self._draft.note(origin, f"{unmatched[1]} is not carried over")
            return True
        setting = re.fullmatch(r"(?i)(?:set\s+(?=gridresource|default_pilot))?(\w+)\b\s*=?\s*(.*)", line)
        if not setting or setting[1].lower() not in _SETTINGS:
            return False
        self._settings[setting[1].lower()] = setting[2]
        self._macros.discard(setting[1].lower())
        if setting[1].lower() == "requirements" and MACRO.search(line):
            self._draft.note(origin, "the macro is expanded here; the router did not, and skipped the route")
        if setting[1].lower() == "requirements" and ASSIGNMENT.fullmatch(line):
            self._draft.note(origin, 'this is now the requirement; with its "=", the router ignored it')
        if setting[1].lower() == "transform" and setting[2]:
            self._draft.note(origin, "the arguments of TRANSFORM are not carried over")
        return True

    def _expanded(self, origin: Origin, line: str) -> str:
        line = MACRO.sub(lambda use: self._settings.get(use[1].lower(), use[0]), line)
        asked = re.fullmatch(r"(?i)((?:el)?if)\s+(!\s*)?defined\s+(\w+)", line)
        if asked and asked[3].lower() not in self._macros and self._config.text(asked[3]):
            return f"{asked[1]} {'false' if asked[2] else 'true'}"
        return self._config.expanded(origin, line, list(self._macros))

    def _setting(self, name: str, knob: str = "") -> str:
        text = self._settings.get(name, f"$({knob})" if knob else "")
        own = {found[1].lower(): found[2] for _, line in self._lines if (found := ASSIGNMENT.fullmatch(line))}
        for _ in range(10):
            text = MACRO.sub(
                lambda use: own.get(use[1].lower(), self._settings.get(use[1].lower(), use[0])), text
            )
        return self._config.expanded(Origin(Path("a route"), 0), text).strip()

    def _kind(self) -> str:
        universe = (self._setting("universe") or self._setting("targetuniverse") or "grid").lower()
        target = self._setting("gridresource").strip('"').lower().split()
        if universe in ("9", "grid") and target in (["batch", "slurm"], ["slurm"]):
            return "slurm"
        if kind := {"5": "htcondor", "vanilla": "htcondor", "12": "local", "local": "local"}.get(universe):
            return kind
        raise ValueError(f'Kuntur has no back end for "{" ".join(target) or f"universe {universe}"}"')

    def result(self) -> tuple[str, dict[str, Any]]:
        kind, config = self._kind(), self._config
        clauses = [self._setting("requirements")]
        knobs = [f"SUBMIT_REQUIREMENT_{name}" for name in config.words("SUBMIT_REQUIREMENT_NAMES")]
        for name in (*knobs, "JOB_ROUTER_SOURCE_JOB_CONSTRAINT"):
            if (
                (knob := config.get(name))
                and not knob.is_stock
                and config.text(f"{name}_IS_WARNING").lower() != "true"
            ):
                clauses.append(from_old(config.text(name)).replace("\n", " "))
        clauses = [clause for clause in clauses if clause]
        table: dict[str, Any] = {"queue": kind}
        if clauses:
            table["requirements"] = " && ".join(f"({each})" if len(clauses) > 1 else each for each in clauses)
        for key, name, default in (("max_jobs", "maxjobs", "JOBS"), ("max_idle", "maxidlejobs", "IDLE_JOBS")):
            if not re.fullmatch(
                r"-?\d+", limit := self._setting(name, f"JOB_ROUTER_DEFAULT_MAX_{default}_PER_ROUTE")
            ):
                raise ValueError(f'its limit "{limit}" is not a number')
            if int(limit) >= 0:
                table[key] = int(limit)
        usual = {"default_maxMemory": "2000", "default_maxWallTime": config.text("ROUTED_JOB_MAX_TIME")}
        usual |= {
            name: config.text(name)
            for name in (*usual, "default_xcount", "default_queue")
            if config.text(name)
        }
        edits = self._edits()
        said = {
            found[1].lower() for line in edits if (found := re.match(r"(?i)(?:\w*set\s+)(default_\w+)", line))
        }
        said |= {found[1].lower() for line in edits if (found := ASSIGNMENT.fullmatch(line))}
        first = [f"{name} = {value}" for name, value in usual.items() if name.lower() not in said]
        table["edits"] = [*first, *(["COPY queue batch_queue"] if kind == "slurm" else []), *edits]
        texts = config.text("CONDORCE_PILOT_JOB_ENV"), self._setting("default_pilot_job_env")
        if environment := variables_in(" ".join(text.removeprefix('"').removesuffix('"') for text in texts)):
            table["environment"] = environment
        RouteConfig.model_validate(table)
        return kind, table

    def _edits(self) -> list[str]:
        """With a condition that cannot be read goes the rest of its "if"."""
        reader, edits = Reader(), []
        skipping = 0  # how many "endif" are still to come
        for origin, line in self._lines:
            verb = (line.split() or [""])[0].lower()
            if skipping:
                skipping += (verb == "if") - (verb == "endif")
                if skipping:
                    continue
            try:
                reader.read(line)
            except ValueError as error:
                branch = verb in ("if", "elif")
                self._draft.note(
                    origin,
                    f"this {'condition, with all under it,' if branch else 'edit'} is not carried over: it {error}",
                )
                if not branch:
                    continue
                skipping, line = 1, f"{verb} false"
            edits.append(line)
        return edits
