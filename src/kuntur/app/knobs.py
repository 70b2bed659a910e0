"""The HTCondor configuration of an instance."""

from kuntur.app.instance import Instance
from kuntur.frontend.config import PoolConfig
from kuntur.pilot.knobs import ISOLATED, render, verbatim

_HEADER = "# Written by Kuntur at each start. Put changes under [condor.settings] in kuntur.toml.\n"


def daemon_config(instance: Instance) -> str:
    knobs = {
        **ISOLATED,
        **_places(instance),
        **_network(instance),
        **_security(instance),
        **_daemons(instance),
    }
    return _HEADER + render(knobs | _POOL) + render(instance.config.condor.settings)


def pool_client_config(instance: Instance, pool: PoolConfig) -> str:
    """The frontend's token and nothing else."""
    knobs = {
        **ISOLATED,
        **_places(instance),
        "COLLECTOR_HOST": verbatim(pool.collector),
        "SEC_TOKEN_DIRECTORY": verbatim(instance.layout.secrets) + "/pool-tokens/$(USERNAME)",
        # The pool's own policy decides these.
        "SEC_DEFAULT_AUTHENTICATION": "PREFERRED",
        "SEC_DEFAULT_ENCRYPTION": "OPTIONAL",
        "SEC_DEFAULT_INTEGRITY": "OPTIONAL",
    }
    return _HEADER + render(knobs)


def _places(instance: Instance) -> dict[str, object]:
    return {
        "RELEASE_DIR": verbatim(instance.runtime.root),
        "LIBEXEC": verbatim(instance.runtime.libexec),
        "LOCAL_DIR": verbatim(instance.layout.condor),
        "CONDOR_IDS": f"{instance.services_account.uid}.{instance.services_account.gid}",
        "LOCK": "$(LOCAL_DIR)/lock",
        "LOCAL_DISK_LOCK_DIR": "$(LOCK)",
    }


def _network(instance: Instance) -> dict[str, object]:
    forwarded = instance.public_address != instance.listen_address
    return {
        "NETWORK_HOSTNAME": instance.host,
        "NETWORK_INTERFACE": instance.listen_address,
        "BIND_ALL_INTERFACES": "false",
        "ENABLE_IPV6": "false",
        "TCP_FORWARDING_HOST": instance.public_address if forwarded else "",
        "PRIVATE_NETWORK_NAME": instance.domain if forwarded else "",
        "USE_SHARED_PORT": "true",
        "SHARED_PORT_PORT": instance.port,
        "COLLECTOR_HOST": f"{instance.listen_address}:{instance.port}",
    }


def _security(instance: Instance) -> dict[str, object]:
    secrets = verbatim(instance.layout.secrets)
    ours = f"{instance.services_account.name}@{instance.domain}, condor@family, condor@parent, condor@child"
    return {
        "TRUST_DOMAIN": instance.domain,
        "UID_DOMAIN": instance.domain,
        "FILESYSTEM_DOMAIN": instance.domain,
        "SEC_PASSWORD_DIRECTORY": f"{secrets}/keys",
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": f"{secrets}/keys/POOL",
        # HTCondor reads a token only for the account that owns the file.
        "SEC_TOKEN_DIRECTORY": f"{secrets}/tokens/$(USERNAME)",
        "SEC_ENABLE_TOKEN_REQUEST": "false",
        **dict.fromkeys(
            ("ALLOW_READ", "ALLOW_WRITE", "ALLOW_DAEMON", "ALLOW_NEGOTIATOR", "ALLOW_ADMINISTRATOR"), ours
        ),
        "ALLOW_ADVERTISE_STARTD": f"{ours}, {instance.pilot_identity}",
        # The right to advertise would otherwise bring the right to read every job and ad.
        "DENY_READ": instance.pilot_identity,
    }


def _daemons(instance: Instance) -> dict[str, object]:
    roles = [role.upper() for role in instance.config.roles]
    own = [
        "SHARED_PORT",
        "COLLECTOR",
        *(["NEGOTIATOR", "SCHEDD"] if instance.config.has_builtin_pool else []),
    ]
    # The log folder among its arguments marks a process as this instance's.
    mark = "-log '{}'".format(verbatim(instance.layout.logs).replace("'", "''").replace('"', '""'))
    return {
        "DAEMON_LIST": " ".join(["MASTER", *own, *roles]),
        **dict.fromkeys(roles, "$(LOCAL_DIR)/service"),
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
_POOL = {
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
