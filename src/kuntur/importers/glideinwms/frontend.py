"""The frontend and its groups."""

import re
from collections.abc import Mapping

from kuntur.condor.ads import Ad
from kuntur.condor.expr_literals import literal
from kuntur.core.errors import BadInputError
from kuntur.frontend.config import FrontendConfig, GroupConfig
from kuntur.importers.draft import free_name
from kuntur.importers.glideinwms import attributes
from kuntur.importers.glideinwms.attributes import attrs_of, carry_attrs, clauses_of, take, text_of
from kuntur.importers.glideinwms.credentials import carry_credentials, credentials_of
from kuntur.importers.glideinwms.documents import Node, whole_number
from kuntur.importers.glideinwms.entries import Vo
from kuntur.importers.glideinwms.groups import Group, arranged, common_match
from kuntur.importers.glideinwms.layout import Block, Off, exact_duration, expression, in_force
from kuntur.importers.glideinwms.logic import any_of
from kuntur.importers.glideinwms.report import Report, Subject, Table
from kuntur.importers.glideinwms.rules import entry_names, read_rules
from kuntur.importers.glideinwms.shipments import carry_files

_UNLIMITED = 100_000  # glideinWMS's default for the pilots of a frontend or a group


class Frontend:
    def __init__(self, node: Node, report: Report) -> None:
        self.node, self.report, self.subject = node, report, report.about(node)
        self.name = node.one("security").get("security_name") or node.need("frontend_name")
        self.attrs = attributes.with_expanded_values(attrs_of(node), node)
        self.rules = read_rules(node, self.attrs, report)
        self.active = [rule for rule in self.rules if rule.enabled]
        if not self.rules:
            raise BadInputError(f"{node.origin}: the frontend has no <group>")
        self.credentials = {rule.name: credentials_of(node, rule) for rule in self.rules}
        self.reads = {name for rule in self.rules for clause in rule.match for name in entry_names(clause)}

    def security_classes(self) -> list[str]:
        return [
            each.node.get("security_class", "frontend")
            for owned in self.credentials.values()
            for each in owned
        ]

    def wishes(self, has_factory_alone: bool) -> Vo:
        """Settings that Kuntur keeps with entries move there, unless other frontends use those entries too."""
        vo = Vo(
            {*self.reads, "glidein_trustdomain"},
            [each.node for owned in self.credentials.values() for each in owned],
        )
        if not has_factory_alone:
            vo.reads = {*vo.reads, *Vo().reads}
            return vo
        vo.longest_job = whole_number(take(self.attrs, "GLIDEIN_Job_Max_Time")) or 0
        lifetimes = [rule.node.one("config/idle_glideins_lifetime") for rule in self.active]
        if len({each.values.get("max") for each in lifetimes}) == 1:
            vo.queue_timeout = max(each.number("max", 0) for each in lifetimes)
        return vo

    def blocks(self, entries: Mapping[str, Ad], closed: list[str]) -> list[Block]:
        """`entries` are those imported with it, with folded names, and `closed` those that it may not use."""
        self._keep_to_trust_domains(entries)
        owned = self.credentials
        groups = arranged(
            self.rules, list(entries.values()), lambda a, b: bool(entries) or owned[a.name] == owned[b.name]
        )
        token_will_do = text_of(self.attrs, "CONTINUE_IF_NO_PROXY").lower() == "true"
        credentials = carry_credentials(groups, owned, entries, token_will_do, self.report)
        blocks = [Block(("frontend",), self._table(closed)), *self._pool(), *self._factories()]
        blocks += [*map(self._group, groups), *credentials]
        self.node.get("frontend_name")
        self.subject.note_the_rest(self.node)
        return blocks

    def _keep_to_trust_domains(self, entries: Mapping[str, Ad]) -> None:
        for rule in self.rules:
            domains = dict.fromkeys(each.domain for each in self.credentials[rule.name])
            if domains and (
                not entries or any(ad["glidein_trustdomain"] not in domains for ad in entries.values())
            ):
                rule.match.append(
                    any_of(f"TARGET.GLIDEIN_TrustDomain =?= {literal(name)}" for name in domains)
                )

    def _table(self, closed: list[str]) -> Table:
        match, attrs = common_match(self.rules), dict(self.attrs)
        if closed:
            match.append(f"!stringListMember(TARGET.GLIDEIN_Entry_Name, {literal(','.join(closed))})")
        expanding = self.node.flag("enable_attribute_expansion", False)
        text = attributes.expanded(self.node.one("match").get("start_expr"), attrs, expanding)
        start = clauses_of(text, "start_expr", self.subject) + attributes.take_start(attrs, self.subject)
        table: Table = {
            "vo": free_name(self.name, ()),
            "match": expression(match),
            "start": expression(start),
        }
        table = {key: text for key, text in table.items() if text} | _most_pilots(self.node)
        if (availability := self.node.one("high_availability")).flag("enabled", False):
            table["standby"] = True
        availability.dismiss()
        if idle := whole_number(take(attrs, "GLIDEIN_Max_Idle")):
            table["idle_timeout"] = exact_duration(idle)
        if self.node.one("security").get("idtoken_lifetime"):
            self.subject.note(
                "idtoken_lifetime is left out, for Kuntur renews pilots' tokens; see token_lifetime"
            )
        table |= carry_attrs(attrs, self.subject) | carry_files(self.node, self.subject)
        return _trimmed(table, FrontendConfig, self.subject)

    def _group(self, group: Group) -> Block:
        rule, table = group.rule, group.table | _most_pilots(group.rule.node)
        if not rule.enabled:
            rule.subject.note("was disabled, so it comes last and has max_pilots = 0")
            table["max_pilots"] = 0
        elif (warm := rule.node.one("config/running_glideins_per_entry").number("min", 0)) > 0:
            rule.subject.note(
                "min_pilots is commented out: it was for each of the group's entries, and is now for all"
            )
            table["min_pilots"] = Off(warm)
        own = _schedds(self.node, rule.node)
        if (
            rule.enabled
            and "ALL" not in own
            and any(_schedds(self.node, other.node) - own for other in self.active)
        ):
            rule.subject.note(
                "now counts the jobs of all the pool's schedds, not only of its own; narrow its `query`"
            )
        credentials = [each.node for each in self.credentials[rule.name]]
        if any(each.get("project_id") for each in credentials) or rule.node.all(
            "security/parameters/parameter"
        ):
            values = [
                f"{row.get('name')} {row.get('value')}"
                for row in rule.node.all("security/parameters/parameter")
            ]
            values += [
                f"project_id {each.get('project_id')}" for each in credentials if each.get("project_id")
            ]
            rule.subject.note(f"{'; '.join(values)} is left out; set it on the group's entries, as `project`")
            rule.node.one("security/parameters").dismiss()
        table |= carry_attrs(rule.attrs, rule.subject) | carry_files(rule.node, rule.subject)
        rule.subject.note_the_rest(rule.node)
        return Block(("frontend", "groups", rule.name), _trimmed(table, GroupConfig, rule.subject))

    def _pool(self) -> list[Block]:
        collectors = [
            each for each in self.node.all("collectors/collector") if not each.flag("secondary", False)
        ]
        if not collectors:
            return []
        table: Table = {"collector": collectors[0].need("node"), "token_file": "pool.token"}
        key = self.node.one("security").get("idtoken_keyname") or "FRONTEND"
        table["signing_key_file"] = f"/var/lib/gwms-frontend/passwords.d/{key}"
        schedds = _schedds(self.node, *(rule.node for rule in self.active))
        table |= {} if "ALL" in schedds else {"schedds": sorted(schedds)}
        self.subject.note(
            "[frontend.pool] is commented out until you have a token for it; till then Kuntur serves a pool of its own",
            collectors[0],
        )
        if others := [
            each.get("node") for path in ("collectors/collector", "ccbs/ccb") for each in self.node.all(path)
        ][1:]:
            self.subject.note(
                f"pilots use one collector, also as their broker, and not {', '.join(others)}", collectors[0]
            )
        self.node.one("collectors").dismiss()
        self.node.one("ccbs").dismiss()
        return [
            Block(("frontend", "pool"), table, "The pool's admin makes pool.token, which may READ.", off=True)
        ]

    def _factories(self) -> list[Block]:
        blocks: dict[str, Block] = {}
        for owner in (self.node, *(rule.node for rule in self.active)):
            for collector in owner.all("match/factory/collectors/collector"):
                address = collector.need("node")
                name = free_name(re.split(r"[:?]", address)[0], ())
                table = {"collector": address, "token_file": f"{name}.token"}
                comment = "Replace this with what `kuntur vo invite` prints at that factory."
                blocks[name] = Block(("frontend", "factories", name), table, comment, off=True)
                scope = "" if owner is self.node else ", and then it serves all groups"
                text = f"commented out until it runs Kuntur and invites this frontend{scope}"
                self.report.add(collector.origin, text, "collector", address)
                collector.dismiss()
        return list(blocks.values())


def _schedds(*owners: Node) -> set[str]:
    rows = [row for owner in owners for row in owner.all("match/job/schedds/schedd")]
    for row in rows:
        row.dismiss()
    return {row.need("fullname") for row in rows}


def _most_pilots(owner: Node) -> Table:
    most = owner.one("config/running_glideins_total").number("max", _UNLIMITED)
    return {} if most == _UNLIMITED else {"max_pilots": most}


def _trimmed(table: Table, model: type[FrontendConfig | GroupConfig], subject: Subject) -> Table:
    vital = ("query", "match", "start", "max_pilots")
    if cause := subject.trim(
        table, lambda each: model.model_validate(in_force(each), context={"folder": "."}), vital
    ):
        raise BadInputError(f"{subject.origin}: cannot import this {subject.noun or 'frontend'}: {cause}")
    return table
