"""The HTCondor configuration of an instance."""

from pathlib import Path

from kuntur.app.accounting_role import accounting_knobs
from kuntur.app.catalog_role import catalog_daemons
from kuntur.app.daemons_role import prepare_daemons
from kuntur.app.instance import Instance
from kuntur.app.joining import joining
from kuntur.app.network import LOOPBACK
from kuntur.app.pool_knobs import more_schedds, sharing, tools_of_jobs
from kuntur.app.probes_role import prepare_probes
from kuntur.app.vo_knobs import vo_collectors
from kuntur.app.web_role import prepare_web
from kuntur.condor.runtime import Runtime
from kuntur.core.accounts import Account
from kuntur.frontend.config import PoolConfig
from kuntur.pilot.knobs import ISOLATED, log_mark, render, verbatim

_FAMILY = "condor@family, condor@parent, condor@child"
HEADER = "# Written by Kuntur at each start. Put changes under [condor.settings] in kuntur.toml.\n"
# Then the master has only its services to talk to.
NO_COLLECTOR = {
    "COLLECTOR_HOST": "",
    "USE_SHARED_PORT": "false",
    "NETWORK_INTERFACE": LOOPBACK,
    "TCP_FORWARDING_HOST": "",
}


def daemon_config(instance: Instance, more_daemons: list[str], more: dict[str, object], policy: str) -> str:
    layout, config, account = instance.layout, instance.config, instance.services_account
    owners = ", ".join(f"{name}@{instance.domain}" for name in (account.name, *["root"] * config.is_shared))
    ours = f"{owners}, {_FAMILY}"
    own = ["SHARED_PORT", "COLLECTOR"] * config.has_collector + [
        "NEGOTIATOR",
        "SCHEDD",
    ] * config.has_builtin_pool
    parts = [
        joining(instance, ours),
        vo_collectors(instance, ours),
        catalog_daemons(instance, ours),
        more_schedds(instance),
        prepare_probes(instance, ours),
        prepare_daemons(instance, ours),
        prepare_web(instance),
        (more_daemons, more),
    ]
    own += [name for names, _ in parts for name in names]
    knobs = {
        **ISOLATED,
        **places(instance.runtime, layout.condor, account),
        **network(instance, instance.port),
        **security(layout.secrets, instance.domain, owners),
        **daemons(own, config.main_services, layout.logs, layout.condor / "service"),
        **POOL,
        **({} if config.has_collector else NO_COLLECTOR),
    }
    # Each may extend a setting of an earlier one.
    layers = [knobs, *(settings for _, settings in parts), sharing(instance), accounting_knobs(instance)]
    own_text = "".join(map(render, layers)) + tools_of_jobs(instance)
    return HEADER + own_text + policy + render(config.condor.settings)


def link_config(instance: Instance, factory: str) -> str:
    """The frontend's token for that factory and nothing else."""
    knobs = {
        **ISOLATED,
        **places(instance.runtime, instance.layout.condor, instance.services_account),
        "SEC_TOKEN_DIRECTORY": f"{verbatim(instance.layout.secrets)}/factory-{factory}/$(USERNAME)",
        "QUERY_TIMEOUT": 20,
    }
    return HEADER + render(knobs)


def pool_client_config(instance: Instance, pool: PoolConfig) -> str:
    """The frontend's token and nothing else."""
    knobs = {
        **ISOLATED,
        **places(instance.runtime, instance.layout.condor, instance.services_account),
        "COLLECTOR_HOST": verbatim(pool.collector),
        "SEC_TOKEN_DIRECTORY": verbatim(instance.layout.secrets) + "/pool-tokens/$(USERNAME)",
        # The pool's own policy decides these.
        "SEC_DEFAULT_AUTHENTICATION": "PREFERRED",
        "SEC_DEFAULT_ENCRYPTION": "OPTIONAL",
        "SEC_DEFAULT_INTEGRITY": "OPTIONAL",
    }
    return HEADER + render(knobs)


def places(runtime: Runtime, folder: Path, account: Account) -> dict[str, object]:
    return {
        "RELEASE_DIR": verbatim(runtime.root),
        "LIBEXEC": verbatim(runtime.libexec),
        "LOCAL_DIR": verbatim(folder),
        "CONDOR_IDS": f"{account.uid}.{account.gid}",
        "LOCK": "$(LOCAL_DIR)/lock",
        "LOCAL_DISK_LOCK_DIR": "$(LOCK)",
    }


def network(instance: Instance, port: int) -> dict[str, object]:
    forwarded = instance.public_address != instance.listen_address
    return {
        "NETWORK_HOSTNAME": instance.host,
        "NETWORK_INTERFACE": instance.listen_address,
        "BIND_ALL_INTERFACES": "false",
        "ENABLE_IPV6": "false",
        "TCP_FORWARDING_HOST": instance.public_address if forwarded else "",
        "PRIVATE_NETWORK_NAME": instance.domain if forwarded else "",
        "USE_SHARED_PORT": "true",
        "SHARED_PORT_PORT": port,
        "COLLECTOR_HOST": f"{instance.listen_address}:{port}",
    }


def security(folder: Path, domain: str, owners: str) -> dict[str, object]:
    secrets, ours = verbatim(folder), f"{owners}, {_FAMILY}"
    return {
        "TRUST_DOMAIN": domain,
        "UID_DOMAIN": domain,
        "FILESYSTEM_DOMAIN": domain,
        "SEC_PASSWORD_DIRECTORY": f"{secrets}/keys",
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": f"{secrets}/keys/POOL",
        # HTCondor reads a token only for the account that owns the file.
        "SEC_TOKEN_DIRECTORY": f"{secrets}/tokens/$(USERNAME)",
        "SEC_ENABLE_TOKEN_REQUEST": "false",
        **dict.fromkeys(
            ("ALLOW_READ", "ALLOW_WRITE", "ALLOW_DAEMON", "ALLOW_NEGOTIATOR", "ALLOW_ADMINISTRATOR"), ours
        ),
    }


def daemons(own: list[str], services: list[str], logs: Path, script: Path) -> dict[str, object]:
    roles, mark = [role.upper() for role in services], log_mark(logs)
    return {
        "DAEMON_LIST": " ".join(["MASTER", *own, *roles]),
        **dict.fromkeys(roles, verbatim(script)),
        **{f"{daemon}_ARGS": f'"{mark}"' for daemon in own},
        **{f"{role}_ARGS": f'"{role.lower()} {mark}"' for role in roles},
        "MASTER_BACKOFF_CONSTANT": 1,
        "MASTER_BACKOFF_FACTOR": 1.3,
        "MASTER_BACKOFF_CEILING": 60,
        "MASTER_RECOVER_FACTOR": 60,
        "MASTER_CHECK_NEW_EXEC_INTERVAL": 0,
        "KUNTUR_HEARTBEAT_TIMEOUT": 120,
        "SHUTDOWN_FAST_TIMEOUT": 20,
        "ENABLE_KERNEL_TUNING": "false",
        "DISCARD_SESSION_KEYRING_ON_STARTUP": "false",
    }


# HTCondor's defaults suit a pool whose machines stay put. Here a new slot or job should be matched at once.
POOL = {
    "NEGOTIATOR_INTERVAL": 2,
    "NEGOTIATOR_MIN_INTERVAL": 1,
    "NEGOTIATOR_CYCLE_DELAY": 1,
    "NEGOTIATOR_CONSIDER_PREEMPTION": "false",
    "SCHEDD_INTERVAL": 10,
    "SCHEDD_MIN_INTERVAL": 1,
    "SCHEDD_ADDRESS_FILE": "$(SPOOL)/.schedd_address",
    "CLASSAD_LIFETIME": 30,
    "MASTER_UPDATE_INTERVAL": 10,
    "NEGOTIATOR_UPDATE_INTERVAL": 10,
    "COLLECTOR_UPDATE_INTERVAL": 10,
    "COLLECTOR_QUERY_WORKERS": 0,
    "SHADOW_WORKLIFE": 0,  # one shadow, one job: a shadow is known by the job in its arguments
    "RECONNECT_BACKOFF_CEILING": 15,
    "MAX_DEFAULT_LOG": "10 Mb",
}
