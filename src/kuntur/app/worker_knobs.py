"""The HTCondor configuration of an instance's worker, before the policy's."""

import re
import socket

from kuntur.app import knobs
from kuntur.app.instance import Instance
from kuntur.app.network import LOOPBACK
from kuntur.app.worker_roll import LOCAL
from kuntur.auth.expiry import claims_of
from kuntur.auth.idtokens import CLOUD_NODES
from kuntur.pilot.knobs import ISOLATED, log_mark, relayed, verbatim
from kuntur.policy.worker.config import WorkerConfig

_POOL = "submit-side@matchsession, collector-side@matchsession"


def own_domain(instance: Instance) -> str:
    return f"{instance.id}.worker.invalid"


def worker_knobs(instance: Instance, config: WorkerConfig, token: str) -> list[dict[str, object]]:
    """Each may extend a setting of an earlier one."""
    layout = instance.layout
    owners = ", ".join(f"{name}@{own_domain(instance)}" for name in ("root", instance.services_account.name))
    own = {
        **ISOLATED,
        **knobs.places(instance.runtime, layout.worker, instance.services_account),
        **knobs.daemons(["STARTD"], [], layout.worker_logs, layout.worker),
        # Its key is for its own host. The pool comes with sessions that the startd hands out.
        **knobs.security(layout.worker / "secrets", own_domain(instance), f"{owners}, {_POOL}"),
        **_SLOT,
        **_accounts(instance, config),
        "MASTER.COLLECTOR_HOST": "",
        "BIND_ALL_INTERFACES": "false",
        "ENABLE_IPV6": "false",
        "USE_SHARED_PORT": "false",
        # It would take a collector on its own host for family, and be refused.
        "SEC_USE_FAMILY_SESSION": "false",
    }
    if config.collector:
        return [own, *_remote(instance, config, config.collector, token)]
    local = {
        "COLLECTOR_HOST": f"{instance.listen_address}:{instance.port}",
        "NETWORK_HOSTNAME": instance.host,
        "NETWORK_INTERFACE": instance.listen_address,
        "STARTD_NAME": f"{LOCAL}@{instance.host}",
        "UPDATE_INTERVAL": 5,
    }
    return [own, local]


def _remote(instance: Instance, config: WorkerConfig, collector: str, token: str) -> list[dict[str, object]]:
    name = re.sub(r"[^\w.-]", "-", str(claims_of(token).get("sub", "")).partition("@")[0]) or "worker"
    is_relayed = collector.endswith(f"?sock={CLOUD_NODES}")
    host = socket.gethostname() + ".cloud-node.invalid" * is_relayed
    settings: dict[str, object] = {
        "COLLECTOR_HOST": collector,
        "NETWORK_INTERFACE": address_towards(collector),
        "MASTER.NETWORK_INTERFACE": LOOPBACK,
        "STARTD_NAME": f"{name}@{host}",
        "UPDATE_INTERVAL": 15,  # a collector that restarts has its ad again after two
        "ClassAdLifetime": 60,
        "STARTD_ATTRS": "ClassAdLifetime",
    }
    if config.port:
        settings |= {
            "USE_SHARED_PORT": "true",
            "MASTER.USE_SHARED_PORT": "true",
            "MASTER.NETWORK_INTERFACE": "$(NETWORK_INTERFACE)",
            "SHARED_PORT_PORT": config.port,
            "SHARED_PORT_ARGS": f'"{log_mark(instance.layout.worker_logs)}"',
            "DAEMON_LIST": "MASTER SHARED_PORT STARTD",
        }
    else:
        settings |= {
            "CCB_ADDRESS": "$(COLLECTOR_HOST)",
            "MASTER.CCB_ADDRESS": "",
            "CCB_RECONNECT_TIME": 5,
            "PRIVATE_NETWORK_NAME": instance.domain,  # so this host's own tools need no broker
        }
    return [settings, relayed(collector) if is_relayed else {}, {"CCB_ADDRESS": ""} if config.port else {}]


def address_towards(collector: str) -> str:
    """Of this host's addresses, the one that has a route there. HTCondor's own choice while there is none."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((re.split("[:?]", collector)[0], 9618))  # sends nothing
            return str(probe.getsockname()[0])
    except (OSError, UnicodeError):
        return "*"


def _accounts(instance: Instance, config: WorkerConfig) -> dict[str, object]:
    is_home = instance.config.is_shared and not config.collector
    shared = instance.domain if is_home else config.uid_domain
    own, service = own_domain(instance), instance.services_account.name
    barred = ",".join(["root", "condor", service, instance.config.accounts.gateway])
    return {
        "UID_DOMAIN": shared or own,
        "FILESYSTEM_DOMAIN": shared if is_home else own,  # elsewhere, files are always transferred
        "TRUST_UID_DOMAIN": "true",
        "STARTER_ALLOW_RUNAS_OWNER": bool(shared),
        "NOBODY_SLOT_USER": verbatim(instance.pilots_account.name),
        "START": f'stringListMember(TARGET.Owner, "{barred}") =!= true' if shared else "true",
    }


_SLOT = {
    "NUM_SLOTS_TYPE_1": 1,
    "SLOT_TYPE_1": "100%",
    "SLOT_TYPE_1_PARTITIONABLE": "true",
    # The planner packs jobs by what they ask for.
    "MODIFY_REQUEST_EXPR_REQUESTMEMORY": "quantize(RequestMemory, {1})",
    "STARTER_JOB_ENVIRONMENT": '"PATH=/usr/local/bin:/usr/bin:/bin"',
    "FILETRANSFER_PLUGINS": "$(LIBEXEC)/curl_plugin,$(LIBEXEC)/data_plugin",
    "RUNBENCHMARKS": "false",
    **dict.fromkeys(("JAVA", "DOCKER", "MOUNT_UNDER_SCRATCH", "CONSOLE_DEVICES"), ""),
}
