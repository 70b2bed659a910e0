"""Collectors for machines in clouds, which relay their slots to the pool's own.

Whoever may advertise a slot to a collector may replace or withdraw any other there. So these machines get none of that
right at the pool's. Their own holds each to names of its own, stamps its ads, and passes on no withdrawal.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from kuntur.app.instance import Instance
from kuntur.auth.idtokens import CLOUD_NODES, CLOUD_PILOTS, PILOT_RIGHTS, pilot_identity, worker_identity
from kuntur.core.accounts import Account
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import CLOUD_AD_LIFETIME, CLOUD_BROKER, UPDATE_MARK, Lines, log_mark, verbatim
from kuntur.policy.worker.cloud import opts_in

NODE_NAME = "NegotiatorMatchExprKunturNode"  # by its prefix, a schedd keeps it whatever the node says
_WHO = "splitUserName(AuthenticatedIdentity)[0]"
_STAMPS = f"""\
SET {UPDATE_MARK} false
EVALSET KunturIdentity AuthenticatedIdentity
EVALSET LastHeardFrom time()
SET ClassAdLifetime {CLOUD_AD_LIFETIME}
EVALSET Machine split(Name, "@")[size(split(Name, "@")) - 1]
DELETE /^(Offline|Absent|DedicatedScheduler)$/
"""
_NODES_STAMPS = f"""\
SET XBatch true
SET KunturWorker true
EVALSET {NODE_NAME} {_WHO}
DELETE /^(KunturPilot|KunturVO|GLIDEIN_Entry_Name)$/
RENAME Start KunturNodeStart
SET Start {opts_in("TARGET")} && MY.KunturNodeStart
RENAME Requirements KunturNodeRequirements
SET Requirements {opts_in("TARGET")} && MY.KunturNodeRequirements
"""


@dataclass(frozen=True)
class CloudCollector:
    socket: str
    members: str  # identities, with a *
    relay: (
        str  # its own identity at the pool's collector; no entry or node can have a name that starts with _
    )
    names: str  # a pattern for a startd's name, with {} for its identity's
    stamps: str


def cloud_collectors(instance: Instance) -> list[CloudCollector]:
    config, domain, found = instance.config, instance.domain, []
    if not config.has_builtin_pool:
        return []
    entries = config.factory.entries.values() if config.factory else ()
    if config.frontend and (
        config.frontend.factories or any(each.kind in ("ec2", "gce") for each in entries)
    ):
        members, relay = (pilot_identity(name, domain, cloud=True) for name in ("*", "_pilots"))
        stamps = f"{_STAMPS}EVALSET GLIDEIN_Entry_Name {_WHO}\n"
        found.append(
            CloudCollector(CLOUD_PILOTS, members, relay, "kuntur-[-_.a-z0-9]+@{}[.]cloud[.]invalid", stamps)
        )
    if config.network:
        members, names = worker_identity("*", domain, cloud=True), "{}@[-_.a-z0-9]+[.]cloud-node[.]invalid"
        found.append(
            CloudCollector(CLOUD_NODES, members, nodes_relay(domain), names, _STAMPS + _NODES_STAMPS)
        )
    return found


def nodes_relay(domain: str) -> str:
    return pilot_identity("_nodes", domain, cloud=True)


def broker_settings(instance: Instance, members: list[str]) -> tuple[str, dict[str, object]]:
    """A relay must keep out of the daemons' common session to have an identity, and so cannot broker for them."""
    own = {"ALLOW_ADVERTISE_STARTD": ", ".join(members), "COLLECTOR_REQUIREMENTS": "false"}
    return _daemon(instance, CLOUD_BROKER, own)


def relay_settings(instance: Instance, collector: CloudCollector) -> tuple[str, dict[str, object]]:
    """Its name, for the master, and its settings."""
    transform = collector.socket.replace("-", "_")
    before, after = collector.names.split("{}")
    texts = {
        "Name": f'"(slot[0-9_]+@)?(?i:{before})\\Q", {_WHO}, "\\E(?i:{after})"',
        "MyAddress": r'"<[^\x22]*>"',
        "MyType": '"(Machine|Slot|StartD)"',
    }
    own = {
        "ENABLE_CCB_SERVER": "false",
        "ALLOW_ADVERTISE_STARTD": collector.members,
        "COLLECTOR_REQUIREMENTS": " && ".join(_is_text(*each) for each in texts.items()),
        "IGNORE_INVALIDATE": "true",
        "CONDOR_VIEW_HOST": "$(COLLECTOR_HOST)",
        "UPDATE_VIEW_COLLECTOR_WITH_TCP": "true",
        "FORWARD_AD_TRANSFORM_NAMES": transform,
        # It would forward even the withdrawals that it ignores. The stamps overwrite the mark in one of those,
        # but not in an update, so a withdrawal is sent on empty.
        "COLLECTOR_FORWARD_PROJECTION": f'ifThenElse({UPDATE_MARK} =?= true, "", "{UPDATE_MARK}")',
        "SEC_USE_FAMILY_SESSION": "false",
        "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
        "SEC_TOKEN_DIRECTORY": verbatim(instance.layout.secrets / collector.socket),
    }
    name, settings = _daemon(instance, collector.socket, own)
    return name, settings | {f"FORWARD_AD_TRANSFORM_{transform}": Lines(collector.stamps)}


def _daemon(instance: Instance, socket: str, own: Mapping[str, object]) -> tuple[str, dict[str, object]]:
    name, logs = socket.upper().replace("-", "_"), instance.layout.logs
    common = {
        "COLLECTOR_LOG": verbatim(logs / f"CollectorLog.{socket}"),
        "COLLECTOR_ADDRESS_FILE": "",
        "COLLECTOR_UPDATE_INTERVAL": 86400,
    }
    return name, {
        name: "$(COLLECTOR)",
        f"{name}_ARGS": f'"-f -sock {socket} {log_mark(logs)}"',
        **{f"{name}.{key}": value for key, value in {**common, **own}.items()},
    }


def _is_text(attribute: str, pattern: str) -> str:
    """Its source must match, for an expression could give one value now and another later."""
    source = f"evalInEachContext(unparse({attribute}), {{TARGET}})[0]"
    return f'regexp(strcat("^\\x22", {pattern}, "\\x22$"), {source})'


def write_relay_token(instance: Instance, collector: CloudCollector) -> None:
    owner = (Account.current() if instance.config.is_shared else instance.services_account).uid
    folder = private_folder(instance.layout.secrets / collector.socket, owner)
    write_atomically(
        folder / "token", instance.issuer.token(collector.relay, PILOT_RIGHTS) + "\n", owner=owner
    )
