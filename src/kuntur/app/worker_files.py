"""The worker's part of an instance. It has a master of its own, which under root keeps root."""

import os

from kuntur.app.instance import Instance
from kuntur.app.knobs import HEADER
from kuntur.app.open_places import open_folder, open_place
from kuntur.app.policy_files import whole_policy
from kuntur.app.worker_knobs import worker_knobs
from kuntur.auth.idtokens import PILOT_RIGHTS, worker_identity
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import render
from kuntur.policy.host import Host


def worker_host(instance: Instance) -> Host:
    """The worker, as the policy sees it."""
    folder = instance.layout.worker
    places = (folder / "policy", instance.worker_tools, instance.layout.worker_logs, folder / "lock")
    return Host(*places, frozenset({"STARTD"}), instance.services_account, os.getuid() == 0)


def write_worker_files(instance: Instance) -> tuple[str, ...]:
    """Returns the services that its master will run."""
    open_place(instance, "worker")
    folder = instance.layout.worker
    for name in ("log", "lock", "spool", "execute"):
        open_folder(folder / name, owner=instance.services_account.uid)
    if instance.config.has_builtin_pool:  # questions about its jobs are answered as by a frontend
        private_folder(instance.layout.role("frontend"), instance.services_account.uid)
    token = instance.issuer.token(worker_identity("local", instance.domain), PILOT_RIGHTS)
    write_atomically(private_folder(folder / "tokens") / "pool", token + "\n")
    policy = whole_policy(instance.config, worker_host(instance))
    policy.write_files()
    settings = render(worker_knobs(instance)) + policy.knobs + render(instance.config.condor.settings)
    write_atomically(instance.worker_tools.config_file, HEADER + settings, 0o644)
    return policy.services


def worker_is_ready(instance: Instance) -> bool:
    """Raises KunturError if it never will be."""
    own = f'AuthenticatedIdentity == "{worker_identity("local", instance.domain)}"'
    return bool(instance.tools.ads("condor_status", constraint=own, attributes=["Name"]))
