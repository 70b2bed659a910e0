"""From a configuration to an instance on disk, ready to start."""

import os
import secrets
import shlex
import sys
from functools import partial
from pathlib import Path

from kuntur.app import knobs, network
from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.processes import SERVICE_MODULE
from kuntur.auth.idtokens import read_token
from kuntur.condor.debian import Progress
from kuntur.condor.runtime import find_runtime
from kuntur.core.accounts import Account, accounts_for
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.ports import free_port, is_free
from kuntur.core.waiting import wait_until


def claim_folder(root: Path) -> None:
    """Refuse one in which someone else could swap our files."""
    if not str(root).isprintable() or "$(" in str(root):
        raise BadInputError(
            f"HTCondor cannot work in a folder with control characters or $( in its name: {root}"
        )
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadInputError(f"cannot use {root} for the instance: {error.strerror}") from None
    if root.stat().st_uid != os.getuid():
        raise BadInputError(f"{root} belongs to another account; name a folder of your own with --dir")
    if root.stat().st_mode & 0o002:
        raise BadInputError(f"anyone may write to {root}; name a folder of your own with --dir")


def design(layout: Layout, config: Config, config_file: Path | None, progress: Progress) -> Instance:
    """All that can be settled, and can fail, while the old instance still runs."""
    previous = Instance.load(layout)
    runtime = find_runtime(config.condor, progress)
    services, pilots = accounts_for(config.accounts)
    if previous and previous.services_account != services:
        was = previous.services_account.name
        raise BadInputError(
            f"{layout.root} and the jobs in it belong to {was}; use another --dir for {services.name}"
        )
    public, own = config.network.addresses() if config.network else (network.LOOPBACK, network.LOOPBACK)
    named, named_web = (config.network.port, config.network.web_port) if config.network else (None, None)
    kept = previous.port if previous and previous.port != named_web else None
    port = named or kept or free_port(own, {named_web or 0})
    web_port = named_web or (previous and previous.web_port)
    return Instance(
        id=previous.id if previous else secrets.token_hex(4),
        folder=layout.root,
        config_file=config_file and config_file.absolute(),
        config=config,
        environment={name: os.environ[name] for name in ("SLURM_CONF",) if name in os.environ},
        runtime=runtime,
        pilot_bundle=runtime.pilot_bundle(),
        services_account=services,
        pilots_account=pilots,
        host=config.network.host if config.network else network.LOOPBACK,
        public_address=public,
        listen_address=own,
        port=port,
        web_port=web_port if web_port and web_port != port else free_port(own, {port}),
    )


def with_free_ports(instance: Instance) -> Instance:
    """On loopback, a port that another program took while the instance was down is replaced."""
    for key in ("port", "web_port"):
        port = getattr(instance, key)
        if not wait_until(partial(is_free, instance.listen_address, port), 2):
            if instance.config.network:
                raise KunturError(
                    f"port {port} on {instance.listen_address} is in use; free it, or set network.{key}"
                )
            other = free_port(instance.listen_address, {instance.port, instance.web_port})
            instance = instance.model_copy(update={key: other})
    return instance


def write_files(instance: Instance) -> None:
    layout, owner = instance.layout, instance.services_account.uid
    folders = [layout.condor, layout.logs, layout.condor / "spool", layout.condor / "lock", layout.secrets]
    for folder in (*folders, layout.secrets / "keys", *map(layout.role, instance.config.roles)):
        private_folder(folder, owner)
    write_atomically(layout.record, instance.model_dump_json(indent=2))
    write_atomically(layout.condor_config, knobs.daemon_config(instance))
    # The master would start Python under its bare name, and Python would then miss its environment.
    serve = shlex.join([sys.executable, "-P", "-m", SERVICE_MODULE])
    write_atomically(
        layout.condor / "service", f'#!/bin/sh\nexec {serve} "$@" 2>>"$3/$1.stderr"\n', 0o700, owner
    )
    key = layout.secrets / "keys/POOL"
    if not key.exists():
        write_atomically(key, secrets.token_hex(32), owner=owner)
    _hand_out(
        instance, "tokens", instance.issuer.token(f"{instance.services_account.name}@{instance.domain}")
    )
    if instance.config.frontend and (pool := instance.config.frontend.pool):
        write_atomically(layout.pool_config, knobs.pool_client_config(instance, pool))
        _hand_out(instance, "pool-tokens", read_token(pool.token_file))


def _hand_out(instance: Instance, folder: str, token: str) -> None:
    private_folder(instance.layout.secrets / folder, instance.services_account.uid)
    for account in {Account.current(), instance.services_account}:
        own = private_folder(instance.layout.secrets / folder / account.name, account.uid)
        write_atomically(own / "token", token + "\n", owner=account.uid)
