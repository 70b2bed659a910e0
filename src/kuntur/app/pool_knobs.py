"""What the [pool] section adds: more schedds, and the host's other users."""

from pathlib import Path

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.condor.queue_log import holds_jobs
from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import log_mark, quoted_word, verbatim
from kuntur.policy.host import JOBS_OWN_SCHEDD


def spools(instance: Instance) -> dict[int, Path]:
    """By the schedd's number."""
    count = len(instance.schedd_names)
    return {n: instance.layout.condor / f"spool{n if n > 1 else ''}" for n in range(1, count + 1)}


def check_dropped_schedds(previous: Instance, config: Config) -> None:
    """Their jobs would be lost from sight."""
    for number, spool in list(spools(previous).items())[config.pool.schedds if config.pool else 1 :]:
        if holds_jobs(spool / "job_queue.log"):
            raise BadInputError(
                f"pool.schedds: {previous.schedd_names[number - 1]} still has jobs; "
                f"keep at least {number} schedds until they are done or removed"
            )


def tools_of_jobs(instance: Instance) -> str:
    return JOBS_OWN_SCHEDD if len(instance.schedd_names) > 1 else ""


def more_schedds(instance: Instance) -> tuple[list[str], dict[str, object]]:
    """Their names, for the master, and their settings."""
    names, settings = [], dict[str, object]()
    for number, spool in list(spools(instance).items())[1:]:
        name = f"SCHEDD{number}"
        names.append(name)
        own = {
            "SCHEDD_NAME": instance.schedd_names[number - 1],
            "SPOOL": verbatim(spool),
            "SCHEDD_LOG": f"$(LOG)/SchedLog{number}",
            "SCHEDD_ADDRESS_FILE": verbatim(spool / ".schedd_address"),
            "SCHEDD_DAEMON_AD_FILE": verbatim(spool / ".schedd_classad"),
        }
        settings |= {
            "SCHEDD_NAME": instance.schedd_names[0],
            # By this the tools of a local-universe job find the schedd that runs it.
            "JOB_INHERITS_STARTER_ENVIRONMENT": "_CONDOR_SPOOL",
            name: "$(SCHEDD)",
            f"{name}_ARGS": f'"-f -local-name {name} {log_mark(instance.layout.logs)}"',
            # Its shadows have no local name, and keep spooled files where it does.
            f"{name}_ENVIRONMENT": f'"_CONDOR_SPOOL={quoted_word(spool)}"',
        }
        settings |= {f"{name}.{key}": value for key, value in own.items()}
    return names, settings


def sharing(instance: Instance) -> dict[str, object]:
    """Users prove who they are by a file on this host. They may read, and write to a schedd and the credd."""
    if not (instance.config.pool and instance.config.pool.users):
        return {}
    domain, accounts = instance.domain, instance.config.accounts
    users = ", ".join(f"{user}@{domain}" for user in instance.config.pool.users)
    # These run outsiders' code, or parse their input.
    theirs = [accounts.pilots, accounts.gateway, accounts.guest, "kuntur-vo-*", "kuntur-daemon"]
    theirs += [account.name for account in instance.vo_accounts.values()]
    barred = ", ".join(f"{name}@{domain}" for name in theirs)
    return {
        "SEC_DEFAULT_AUTHENTICATION_METHODS": "IDTOKENS, FS",
        "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS, FS",
        "TRUST_UID_DOMAIN": "true",
        "ALLOW_READ": f"$(ALLOW_READ), {users}",
        "DENY_READ": f"$(DENY_READ), {barred}",
        "DENY_WRITE": barred,
        **{f"{daemon}.ALLOW_WRITE": f"$(ALLOW_ADMINISTRATOR), {users}" for daemon in ("SCHEDD", "CREDD")},
        "QUEUE_SUPER_USERS": f"root, {instance.services_account.name}",
    }
