"""The worker's part of an instance. It has a master of its own, which under root keeps root."""

import os
import secrets
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.knobs import HEADER
from kuntur.app.open_places import open_folder, open_place
from kuntur.app.policy_files import whole_policy
from kuntur.app.worker_knobs import own_domain, worker_knobs
from kuntur.app.worker_roll import LOCAL
from kuntur.auth.idtokens import PILOT_RIGHTS, SigningKey, read_token, worker_identity
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import render
from kuntur.policy.drain.access import worker_settings, write_pass
from kuntur.policy.host import Fragment, Host


def worker_host(instance: Instance) -> Host:
    """The worker, as the policy sees it."""
    folder = instance.layout.worker
    places = (folder / "policy", instance.worker_tools, instance.layout.worker_logs, folder / "lock")
    return Host(*places, frozenset({"STARTD"}), instance.services_account, os.getuid() == 0)


def worker_setup(instance: Instance) -> tuple[str, Fragment]:
    """Its token, and its whole configuration."""
    if (config := instance.config.worker) is None:
        raise BadInputError("the configuration has no [worker] section; add one")
    if config.collector and not config.token_file:
        raise BadInputError(
            "worker.token_file is missing; `kuntur worker join` takes one from the pool's admin"
        )
    identity = worker_identity(LOCAL, instance.domain)
    token = (
        read_token(config.token_file) if config.token_file else instance.issuer.token(identity, PILOT_RIGHTS)
    )
    own = Fragment(HEADER + "".join(map(render, worker_knobs(instance, config, token))))
    policy = whole_policy(instance.config, worker_host(instance))
    policy += Fragment(worker_settings(worker_host(instance)))
    return token, own + policy + Fragment(render(instance.config.condor.settings))


def write_worker_files(instance: Instance) -> tuple[str, ...]:
    """Returns the services that its master will run."""
    open_place(instance, "worker")
    folder = instance.layout.worker
    for name in ("log", "lock", "spool", "execute"):
        open_folder(folder / name, owner=instance.services_account.uid)
    token, setup = worker_setup(instance)
    _write_secrets(instance, token)
    setup.write_files()
    write_atomically(instance.worker_tools.config_file, setup.knobs, 0o644)
    return setup.services


def pool_token_file(instance: Instance) -> Path:
    return instance.layout.worker / "secrets/tokens" / Account.current().name / "pool"


def _write_secrets(instance: Instance, pool_token: str) -> None:
    folder, domain = instance.layout.worker / "secrets", own_domain(instance)
    for each in (folder, folder / "tokens"):
        open_folder(each, 0o711)
    if not (key := private_folder(folder / "keys") / "POOL").exists():
        write_atomically(key, secrets.token_hex(32))
    for account in {Account.current(), instance.services_account}:
        own = private_folder(folder / "tokens" / account.name, account.uid)
        token = SigningKey(key, domain).token(f"{account.name}@{domain}")
        write_atomically(own / "token", token + "\n", owner=account.uid)
    write_atomically(pool_token_file(instance), pool_token + "\n")
    write_pass(worker_host(instance), SigningKey(key, domain))


def worker_is_ready(instance: Instance) -> bool:
    """Another host's pool may be down, and the worker keeps trying; so it is ready without."""
    if instance.config.worker and instance.config.worker.collector:
        return (instance.layout.worker_logs / ".startd_address").exists()
    own = f'AuthenticatedIdentity == "{worker_identity(LOCAL, instance.domain)}"'
    return bool(instance.tools.ads("condor_status", constraint=own, attributes=["Name"]))
