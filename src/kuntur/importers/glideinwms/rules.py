"""Each group's queries and expressions, as lists of clauses that must all be true."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from kuntur.condor.ads import Ad, Value
from kuntur.condor.expr import evaluate
from kuntur.condor.expr_bulk import TRUE, is_clock, truth
from kuntur.condor.expr_syntax import Reference, conjuncts, quoted_name, rewritten, scan
from kuntur.importers.draft import free_name
from kuntur.importers.glideinwms.attributes import (
    Attrs,
    attrs_of,
    clauses_of,
    expanded,
    take_start,
    text_of,
    value_of,
    with_expanded_values,
)
from kuntur.importers.glideinwms.documents import Node
from kuntur.importers.glideinwms.python_match import Translator, supplied
from kuntur.importers.glideinwms.report import Report, Subject

# What glideinWMS adds to a group's factory query, by the VO's GLIDEIN_Singularity_Use.
_CONTAINER_QUERIES = {
    "REQUIRED": 'GLIDEIN_SINGULARITY_REQUIRE =!= "NEVER" && GLIDEIN_SINGULARITY_REQUIRE =!= undefined',
    "NEVER": 'GLIDEIN_SINGULARITY_REQUIRE =!= "REQUIRED" && GLIDEIN_SINGULARITY_REQUIRE =!= "REQUIRED_GWMS"',
}
_OF_JOBS = re.compile(r"user|owner|acct.*|accountinggroup|request.*|projectname|.*desired_.*|x509userproxy.*")


@dataclass
class Rule:
    node: Node
    subject: Subject
    name: str
    enabled: bool
    attrs: Attrs  # its own
    query: list[str]  # over the job alone
    match: list[str]  # MY is the job and TARGET the entry; the frontend's clauses are among them
    start: list[str]  # its own; MY is the slot and TARGET the job
    entry_keys: list[str]  # as its Python spells them

    def selects(self, entry: Ad) -> bool:
        """Whether some job could match the entry."""
        return not self.objections(entry)

    def scouted_for(self, entry: Ad) -> str:
        """A clause that the entry fails for want of an attribute, if it fails none for another reason."""
        objections = self.objections(entry)
        unknown = all(set(entry_names(each)) - entry.keys() for each in objections)
        return objections[0] if objections and unknown else ""

    def objections(self, entry: Ad) -> list[str]:
        return [
            each for each in self.match if sides(each) <= {"target"} and truth(at_entry(each, entry)) != TRUE
        ]


@lru_cache(maxsize=4096)
def sides(clause: str) -> frozenset[str]:
    return frozenset(reference.scope for reference in scan(clause).references if not is_clock(reference))


@lru_cache(maxsize=4096)
def entry_names(clause: str) -> tuple[str, ...]:
    return tuple(each.name.lower() for each in scan(clause).references if each.scope == "target")


def at_entry(clause: str, entry: Ad) -> Value:
    """For an ad with folded names."""
    return _at_entry(clause, *map(entry.get, entry_names(clause)))


@lru_cache(maxsize=65536, typed=True)
def _at_entry(clause: str, *values: Value) -> Value:
    return evaluate(clause, {}, dict(zip(entry_names(clause), values, strict=True)))


def about_the_job(query: str) -> str:
    return _rescoped(query, lambda reference: f"MY.{quoted_name(reference.name)}")


def start_as_match(clause: str, job_names: set[str]) -> str:
    def swapped(reference: Reference) -> str:
        name, folded = quoted_name(reference.name), reference.name.lower()
        if reference.scope == "bare" and not folded.startswith("glidein_"):
            known = folded in job_names or _OF_JOBS.fullmatch(folded)
            return f"MY.{name}" if known else f"(TARGET.{name} ?: MY.{name})"
        return f"MY.{name}" if reference.scope == "target" else f"TARGET.{name}"

    return _rescoped(clause, swapped)


def _rescoped(clause: str, replacement: Callable[[Reference], str]) -> str:
    return rewritten(clause, lambda reference: "time()" if is_clock(reference) else replacement(reference))


def read_rules(frontend: Node, shared: Attrs, report: Report) -> list[Rule]:
    rules: dict[str, Rule] = {}
    for node in frontend.all("groups/group"):
        subject = report.about(node, "group", node.need("name"))
        name = free_name(subject.name, rules)
        rules[name] = _rule(name, frontend, node, shared, subject)
    return list(rules.values())


def _rule(name: str, frontend: Node, group: Node, shared: Attrs, subject: Subject) -> Rule:
    own = with_expanded_values(attrs_of(group), frontend, shared)
    attrs, whole = shared | own, subject.report.about(frontend)
    translator = Translator(
        _types("job", frontend, group),
        _types("factory", frontend, group),
        {key: value_of(attr) for key, attr in attrs.items()},
    )
    sources = {key.lower(): term.source for key, term in supplied(translator.entry_types).items()}

    def text(owner: Node, path: str, key: str) -> str:
        return expanded(owner.one(path).get(key), attrs, frontend.flag("enable_attribute_expansion", False))

    def about_the_entry(clause: str) -> str:
        return _rescoped(clause, lambda it: sources.get(it.name.lower(), f"TARGET.{quoted_name(it.name)}"))

    match = list(
        map(about_the_job, _query(text(frontend, "match/job", "query_expr"), "the job query", whole))
    )
    for owner, about in ((frontend, whole), (group, subject)):
        match += map(
            about_the_entry, _query(text(owner, "match/factory", "query_expr"), "the factory query", about)
        )
        match += conjuncts(translator.translate(text(owner, "match", "match_expr").strip() or "True"))
        if policy := owner.one("match").get("policy_file"):
            about.note(
                f"{policy} is Python that cannot be translated, so `match` is false until you write it"
            )
            match.append("false")
    containers = _CONTAINER_QUERIES.get(text_of(attrs, "GLIDEIN_Singularity_Use"), "")
    match += map(about_the_entry, clauses_of(containers, "", subject))
    for part in translator.untranslated:
        subject.note(
            f"a part of match_expr cannot be translated, and is now `error`, which no job meets: {part[:200]}"
        )
    for key in translator.undeclared:
        subject.note(f"match_expr never saw the job's {key}, which match_attrs lacks, and still does not")
    query = _query(text(group, "match/job", "query_expr"), "the job query", subject)
    start = clauses_of(text(group, "match", "start_expr"), "start_expr", subject) + take_start(own, subject)
    match = [clause for clause in dict.fromkeys(match) if clause != "true"]
    return Rule(
        group, subject, name, group.flag("enabled", True), own, query, match, start, translator.entry_keys
    )


def _types(side: str, frontend: Node, group: Node) -> dict[str, str]:
    rows = [row for owner in (group, frontend) for row in owner.all(f"match/{side}/match_attrs/match_attr")]
    return {row.need("name"): row.get("type", "string") for row in rows}


def _query(text: str, what: str, subject: Subject) -> list[str]:
    """A query has no TARGET."""
    kept = []
    for clause in clauses_of(text, what, subject):
        if "target" in sides(clause):
            plain = rewritten(
                clause, lambda each: "undefined" if each.scope == "target" else quoted_name(each.name)
            )
            if not scan(plain).references and not scan(plain).functions and evaluate(plain, {}) is True:
                subject.note(
                    f"{clause} is left out of {what}: it was always true, since a query has no TARGET"
                )
                continue
            clause = plain
        kept.append(clause)
    return kept
