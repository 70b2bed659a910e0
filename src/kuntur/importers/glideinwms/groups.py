"""Groups in an order, and with rules, under which a job keeps its sites.

glideinWMS counts a job in every group whose query it meets, and Kuntur only in the first. So narrow groups come
first, and each takes over the sites of later groups for those of its jobs that they would have counted.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kuntur.condor.ads import Ad
from kuntur.condor.expr_bulk import ERROR, truth
from kuntur.condor.expr_syntax import IDENTITIES, outline, scan
from kuntur.condor.old_syntax import to_old
from kuntur.importers.glideinwms.layout import expression
from kuntur.importers.glideinwms.logic import all_of, clause, tight
from kuntur.importers.glideinwms.overlap import can_all_hold, implies
from kuntur.importers.glideinwms.report import Table
from kuntur.importers.glideinwms.rules import (
    Rule,
    about_the_job,
    at_entry,
    entry_names,
    sides,
    start_as_match,
)


class Group(NamedTuple):
    rule: Rule
    lenders: list[Rule]  # whose sites it also uses
    table: Table


def common_match(rules: Sequence[Rule]) -> list[str]:
    return [each for each in rules[0].match if all(each in rule.match for rule in rules)] if rules else []


def arranged(
    rules: Sequence[Rule], entries: Sequence[Ad], may_lend: Callable[[Rule, Rule], bool]
) -> list[Group]:
    queries = {rule.name: list(map(about_the_job, rule.query)) for rule in rules}
    job_names = {each.name.lower() for rule in rules for text in rule.query for each in scan(text).references}
    active = [rule for rule in rules if rule.enabled]

    def breadth(rule: Rule) -> tuple[int, int]:
        own, others = queries[rule.name], [queries[other.name] for other in active]
        within = sum(all(implies(other, each) for each in own) for other in others)
        return within, sum(can_all_hold([*own, *other]) for other in others)

    def needs_a_pilot(start: str) -> bool:
        return not all(name.startswith("glidein_") for name in entry_names(start_as_match(start, job_names)))

    def conditions(rule: Rule, kept: Sequence[str]) -> list[str]:
        return [start_as_match(each, job_names) for each in rule.start if each not in kept]

    order, common, groups = sorted(active, key=breadth), common_match(rules), []
    for place, rule in enumerate(order):
        # The rest of its `start` moves into the alternative for its own sites, so as not to bind at the others.
        start = list(filter(needs_a_pilot, rule.start))
        query, lenders = queries[rule.name], []
        branches = {rule.name: _branch(query, [], conditions(rule, start), rule, common)}
        for later in order[place + 1 :]:
            theirs = conditions(later, start)
            if not can_all_hold(
                [*query, *queries[later.name], *(it for it in theirs if sides(it) <= {"my"})]
            ):
                continue
            branch = _branch(query, queries[later.name], theirs, later, common)
            if any(set(other) <= set(branch) for other in branches.values()):
                continue
            if may_lend(later, rule):
                branches[later.name] = branch
                lenders.append(later)
            else:
                rule.subject.note(
                    f"its jobs lose the sites of group {later.name}, which has other credentials; "
                    "import the factory's entries too to keep them"
                )
        if lenders:
            rule.subject.note(
                "its jobs also met later groups' queries, so its `match` adds their sites; "
                "its own max_pilots, scripts, attributes and `start` hold there too"
            )
            groups.append(Group(rule, lenders, _table(rule, _alternatives(branches, entries), start)))
        else:
            groups.append(_alone(rule, common))
    return groups + [_alone(rule, common) for rule in rules if not rule.enabled]


def _alone(rule: Rule, common: Sequence[str]) -> Group:
    return Group(
        rule, [], _table(rule, expression([each for each in rule.match if each not in common]), rule.start)
    )


def _table(rule: Rule, match: str, start: Sequence[str]) -> Table:
    table = {"query": expression(rule.query), "match": match, "start": expression(start)}
    return {key: text for key, text in table.items() if text}


def _branch(
    known: list[str], query: list[str], start: list[str], rule: Rule, common: Sequence[str]
) -> list[str]:
    """What it takes, beyond what is known of the job, to use this group's sites."""
    clauses = [each for each in query if not implies(known, each)]
    for each in start:
        if not implies([*known, *query], each):
            clauses.append(each if sides(each) <= {"my"} else _never_an_error(each))
    return list(dict.fromkeys(clauses + [each for each in rule.match if each not in common]))


def _alternatives(branches: dict[str, list[str]], entries: Sequence[Ad]) -> str:
    shared = [
        each for each in next(iter(branches.values())) if all(each in other for other in branches.values())
    ]
    lines = []
    for name, branch in branches.items():
        rest = [each for each in branch if each not in shared]
        # An error in one alternative would hide those after it.
        clauses = [_never_an_error(each) if _may_fail(each, entries) else each for each in rest] or ["true"]
        text = " &&\n     ".join(to_old(clause(each)) for each in clauses)
        lines.append(f"    // as in group {name}\n    ({text})")
    return "".join(f"{to_old(clause(each))} &&\n" for each in shared) + "(\n" + " ||\n".join(lines) + "\n)"


def _may_fail(text: str, entries: Sequence[Ad]) -> bool:
    if sides(text) <= {"target"}:
        return any(truth(at_entry(text, entry)) == ERROR for entry in ({}, *entries))
    if "target" in sides(text):  # translated from Python, with guards
        return any(token.text == "error" for token in scan(text).tokens)
    return outline(text).operator not in (*IDENTITIES, "isundefined", "isstring")


def _never_an_error(text: str) -> str:
    # A number other than zero counts as true, but is not identical to it.
    is_boolean = outline(text).operator not in ("", "?", "ifthenelse", "int", "real", "size")
    return f"{tight(text if is_boolean else all_of([text, '!false']))} =?= true"
