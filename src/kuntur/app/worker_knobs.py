"""The HTCondor configuration of an instance's worker, before the policy's."""

from kuntur.app import knobs
from kuntur.app.instance import Instance
from kuntur.pilot.knobs import ISOLATED, verbatim

_PEERS = "submit-side@matchsession, collector-side@matchsession, condor@parent, condor@child, condor@family"


def worker_knobs(instance: Instance) -> dict[str, object]:
    layout, account = instance.layout, instance.services_account
    domain = instance.domain if instance.config.is_shared else f"{instance.id}.worker.invalid"
    admins = f"root@{domain}, {account.name}@{domain}, {_PEERS}"
    barred = {"root", account.name, instance.config.accounts.gateway}
    return {
        **ISOLATED,
        **knobs.places(instance.runtime, layout.worker, account),
        **knobs.daemons(["STARTD"], [], layout.worker_logs, layout.worker),
        "COLLECTOR_HOST": f"{instance.listen_address}:{instance.port}",
        "MASTER.COLLECTOR_HOST": "",
        "NETWORK_HOSTNAME": instance.host,
        "NETWORK_INTERFACE": instance.listen_address,
        "BIND_ALL_INTERFACES": "false",
        "ENABLE_IPV6": "false",
        "USE_SHARED_PORT": "false",
        "STARTD_NAME": f"local@{instance.host}",
        "UPDATE_INTERVAL": 10,
        # It would take a collector on its own host for family, and be refused.
        "SEC_USE_FAMILY_SESSION": "false",
        "SEC_TOKEN_DIRECTORY": "$(LOCAL_DIR)/tokens",
        "SEC_TOKEN_SYSTEM_DIRECTORY": "$(SEC_TOKEN_DIRECTORY)",
        "SEC_PASSWORD_DIRECTORY": "$(LOCAL_DIR)/keys",
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": "$(SEC_PASSWORD_DIRECTORY)/POOL",
        # This host's admin proves who they are by a file.
        "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
        "TOOL.SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS, FS",
        **{f"ALLOW_{level}": admins for level in ("READ", "WRITE", "DAEMON", "ADMINISTRATOR")},
        "UID_DOMAIN": domain,
        "FILESYSTEM_DOMAIN": domain,
        "TRUST_UID_DOMAIN": "true",
        "NOBODY_SLOT_USER": verbatim(instance.pilots_account.name),
        "STARTER_ALLOW_RUNAS_OWNER": instance.config.is_shared,
        "START": f'!stringListMember(TARGET.Owner, "{",".join(sorted(barred))}")'
        if instance.config.is_shared
        else "true",
        "STARTER_JOB_ENVIRONMENT": '"PATH=/usr/local/bin:/usr/bin:/bin"',
        "NUM_SLOTS_TYPE_1": 1,
        "SLOT_TYPE_1": "100%",
        "SLOT_TYPE_1_PARTITIONABLE": "true",
        "MODIFY_REQUEST_EXPR_REQUESTMEMORY": "quantize(RequestMemory, {1})",
        "FILETRANSFER_PLUGINS": "$(LIBEXEC)/curl_plugin,$(LIBEXEC)/data_plugin",
        "RUNBENCHMARKS": "false",
        **dict.fromkeys(("BENCHMARKS_JOBLIST", "JAVA", "MOUNT_UNDER_SCRATCH", "CONSOLE_DEVICES"), ""),
    }
