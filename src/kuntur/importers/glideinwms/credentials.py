"""The frontend's credentials, each for the entries where it was used before."""

import ast
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kuntur.condor.ads import Ad
from kuntur.core.errors import BadInputError
from kuntur.frontend.credentials import read_credential
from kuntur.importers.draft import free_name
from kuntur.importers.glideinwms.documents import Node
from kuntur.importers.glideinwms.groups import Group
from kuntur.importers.glideinwms.layout import Block
from kuntur.importers.glideinwms.report import Report, Table
from kuntur.importers.glideinwms.rules import Rule
from kuntur.importers.glideinwms.shipments import is_here

# By glideinWMS's type: Kuntur's kinds, and the attribute that names the file of each.
_KINDS = {
    "scitoken": {"token": "absfname"},
    "grid_proxy": {"proxy": "absfname"},
    "key_pair": {"access_key": "absfname", "secret_key": "keyabsfname"},
    "auth_file": {"auth_file": "absfname"},
}
_NO_SECRETS = ("issuer", "scope", "key_file", "key_id", "algorithm")


@dataclass(frozen=True)
class Credential:
    type: str
    domain: str
    files: tuple[tuple[str, str], ...]  # Kuntur's kind, and the path
    generator: str  # described
    title: str
    node: Node = field(compare=False)


def credentials_of(frontend: Node, rule: Rule) -> list[Credential]:
    """Those with which the group's pilots were submitted, in the order of their use."""
    found = []
    for node in (
        *rule.node.all("security/credentials/credential"),
        *frontend.all("security/credentials/credential"),
    ):
        context: Table = {}
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            context = dict(ast.literal_eval(node.get("context")))
        kind = node.get("type", "grid_proxy").partition("+")[0]
        plugin = node.get("generator") or (node.get("absfname") if kind in ("generator", "dynamic") else "")
        kind = str(context.get("type", kind)) if plugin else kind
        if kind not in _KINDS or node.get("purpose", "request") != "request":
            rule.subject.note(
                f"a credential of type {kind} for {node.get('purpose', 'request')} is left out", node
            )
            node.dismiss()
            continue
        facts = ", ".join(f"{key} {context[key]}" for key in _NO_SECRETS if key in context)
        files = tuple((ours, "" if plugin else node.need(name)) for ours, name in _KINDS[kind].items())
        title = Path(str(context.get("key_file") or plugin or files[0][1])).name.partition(".")[0]
        node.read.update(
            ("security_class", "remote_username", "vm_id", "vm_type")
        )  # see `access` and `sites`
        generator = plugin and f"{plugin}{facts and f' ({facts})'}"
        found.append(Credential(kind, node.get("trust_domain", "grid"), files, generator, title, node))
    return found


def _fits(credential: Credential, others: Sequence[Credential], entry: Ad, token_will_do: bool) -> bool:
    methods = str(entry["glidein_supportedauthenticationmethod"])
    lacks_proxy = not any(
        other.type == "grid_proxy" and other.domain == credential.domain for other in others
    )
    in_place_of_proxy = (
        credential.type == "scitoken" and "grid_proxy" in methods and token_will_do and lacks_proxy
    )
    return credential.domain == entry["glidein_trustdomain"] and (
        credential.type in methods or in_place_of_proxy
    )


def carry_credentials(
    groups: Sequence[Group],
    owned: Mapping[str, list[Credential]],
    entries: Mapping[str, Ad],
    token_will_do: bool,
    report: Report,
) -> list[Block]:
    """A group's own come first. Those of the groups whose sites it also uses follow."""
    selected = {
        group.rule.name: {name for name, ad in entries.items() if group.rule.selects(ad)} for group in groups
    }
    scouting = {group.rule.name for group in groups if any(map(group.rule.scouted_for, entries.values()))}
    first: list[Block] = []
    later: list[Block] = []
    names: list[str] = []
    for group in groups:
        if not owned[group.rule.name]:
            group.rule.subject.note(
                "has no credential, so gateways and clouds of its own get no pilots from it"
            )
    for credential in dict.fromkeys(each for group in groups for each in owned[group.rule.name]):
        owners = [group.rule.name for group in groups if credential in owned[group.rule.name]]
        lenders = {group.rule.name: {lender.name for lender in group.lenders} for group in groups}
        borrowers = [name for name in lenders if name not in owners and lenders[name] & set(owners)]
        used_at = [
            name
            for name, ad in entries.items()
            if any(
                name in selected[owner] and _fits(credential, owned[owner], ad, token_will_do)
                for owner in owners
            )
        ]
        if used_at and all(_is_ssh_key(credential, entries[name]) for name in used_at):
            continue
        could_stray = any(
            owner in scouting or selected[owner] - set(used_at) or lenders[owner] - set(owners)
            for owner in owners
        )
        subject = report.about(credential.node, "credential", credential.title)
        if problem := _problem(credential, [] if entries else [owned[owner] for owner in owners]):
            subject.note(f"commented out: {problem}")
        if could_stray or borrowers:
            subject.note("is only for the imported entries where it was used; add new ones to its `entries`")
        for blocks, holders, suffix in ((first, owners, ""), (later, borrowers, "-shared")):
            for kind, file in credential.files if holders else ():
                table: Table = {"kind": kind} | (
                    {"file": file} if file else {"generator": ["/path/to/program"]}
                )
                table |= {"groups": holders} if len(holders) < len(groups) else {}
                table |= {"entries": used_at} if could_stray or suffix else {}
                names.append(free_name(f"{credential.title}-{kind}{suffix}", names))
                comment = credential.generator and f"Was {credential.generator}."
                blocks.append(Block(("frontend", "credentials", names[-1]), table, comment, bool(problem)))
    return first + later


def _is_ssh_key(credential: Credential, entry: Ad) -> bool:
    return credential.type == "key_pair" and str(entry["glidein_gridtype"]).startswith("batch ")


def _problem(credential: Credential, unsorted: Sequence[list[Credential]]) -> str:
    """`unsorted` are the credentials of its groups, if there are no entries to tell them apart by."""
    if credential.generator:
        return "a generator is now a program that prints the credential, not a Python plug-in"
    if not all(is_here(file) for _, file in credential.files):
        return "its file cannot be read on this host"
    try:
        for _, file in credential.files:
            read_credential(Path(file))
    except BadInputError as error:
        return str(error)
    if credential.type == "key_pair" and unsorted:
        return "only EC2 takes it from a frontend; an entry that is reached by SSH has its own ssh_key"
    if any(len({(other.domain, other.type) for other in others}) > 1 for others in unsorted):
        return (
            "Kuntur does not choose by trust domain or method; list its `entries`, or import the factory too"
        )
    return ""
