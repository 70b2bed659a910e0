"""From a configuration to an instance on disk, ready to start."""

import os
import secrets
from functools import partial
from pathlib import Path
from typing import Any

from kuntur.app import knobs, network
from kuntur.app.catalog_role import write_catalog_files
from kuntur.app.config import Config
from kuntur.app.gateway_files import write_gateway_files
from kuntur.app.grid_knobs import grid_daemons, prepare_grid
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.open_places import open_folder, open_place, open_runtime
from kuntur.app.policy_files import whole_policy
from kuntur.app.pool_knobs import check_dropped_schedds, spools
from kuntur.app.processes import service_script
from kuntur.app.worker_files import write_worker_files
from kuntur.auth.idtokens import read_token
from kuntur.condor.debian import Progress
from kuntur.condor.runtime import find_runtime
from kuntur.core.accounts import Account, accounts_for, provided_account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.ports import free_port, is_free
from kuntur.core.waiting import wait_until
from kuntur.policy.host import Fragment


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
    keys = ["services", "pilots", *(["gateway", "guest"] if config.gateway else [])]
    services, pilots, *gateway_accounts = accounts_for(config.accounts, *keys)
    if previous and previous.services_account != services:
        was = previous.services_account.name
        raise BadInputError(
            f"{layout.root} and the jobs in it belong to {was}; use another --dir for {services.name}"
        )
    if previous and previous.config.is_shared != config.is_shared and previous.config.has_main_master:
        was = "a pool with" if previous.config.is_shared else "an instance without"
        raise BadInputError(f"{layout.root} holds {was} pool.users, and its jobs; use another --dir")
    if previous:
        check_dropped_schedds(previous, config)
    public, own = config.network.addresses() if config.network else (network.LOOPBACK, network.LOOPBACK)
    ports: dict[str, Any] = {key: getattr(config.network, key, None) or 0 for key in network.PORTS}
    for key in (key for key in network.PORTS if not ports[key]):
        kept = getattr(previous, key, 0)
        ports[key] = (
            kept
            if kept and kept not in ports.values()
            else free_port(own, {*ports.values(), *(getattr(previous, each, 0) for each in ports)})
        )
    return Instance(
        id=previous.id if previous else secrets.token_hex(4),
        folder=layout.root,
        config_file=config_file and config_file.absolute(),
        config=config,
        environment={name: os.environ[name] for name in ("SLURM_CONF",) if name in os.environ},
        runtime=open_runtime(runtime) if config.is_shared or config.worker else runtime,
        pilot_bundle=runtime.pilot_bundle() if config.factory else None,
        services_account=services,
        pilots_account=pilots,
        host=config.network.host if config.network else network.LOOPBACK,
        public_address=public,
        listen_address=own,
        vo_accounts=_vo_accounts(config, [services, pilots, *gateway_accounts]),
        **ports,
        dashboard_port=config.web.port or getattr(previous, "dashboard_port", 0),
        gateway_runtime=open_runtime(runtime) if config.gateway else None,
        gateway_accounts=tuple(gateway_accounts),
    )


def _vo_accounts(config: Config, others: list[Account]) -> dict[str, Account]:
    if os.getuid() != 0 or not config.factory:
        return {}
    found = {
        vo: provided_account(
            served.account or f"kuntur-vo-{vo.lower()}"[:32], f"factory.frontends.{vo}.account"
        )
        for vo, served in config.factory.frontends.items()
    }
    taken = {0, *(account.uid for account in others)}
    for vo, account in found.items():
        if account.uid in taken:
            raise BadInputError(
                f"factory.frontends.{vo}.account: {account.name} is root, or has another use; name another"
            )
        taken.add(account.uid)
    return found


def with_free_ports(instance: Instance) -> Instance:
    """On loopback, a port that another program took while the instance was down is replaced."""
    for key, port in instance.ports.items():
        if not wait_until(partial(is_free, instance.listen_address, port), 2):
            if instance.config.network:
                raise KunturError(
                    f"port {port} on {instance.listen_address} is in use; free it, or set network.{key}"
                )
            other = free_port(instance.listen_address, set(instance.ports.values()))
            instance = instance.model_copy(update={key: other})
    web, port, taken = instance.config.web, instance.dashboard_port, set(instance.ports.values())
    if instance.config.has_web and not (
        port and port not in taken and wait_until(partial(is_free, web.listen, port), 2)
    ):
        if web.port:
            raise KunturError(f"port {port} on {web.listen} is in use; free it, or set another web.port")
        instance = instance.model_copy(update={"dashboard_port": free_port(web.listen, taken)})
    return instance


def write_files(instance: Instance) -> Instance:
    """Returns it with the services that the policy adds."""
    layout, config, owner = instance.layout, instance.config, instance.services_account.uid
    if config.is_shared:
        open_place(instance, "condor")
    for folder in (layout.condor, layout.logs, layout.condor / "lock", *spools(instance).values()):
        if config.is_shared:
            open_folder(folder, owner=0 if folder == layout.condor else owner)
        else:
            private_folder(folder, owner)
    for folder in (layout.secrets, layout.secrets / "keys", *map(layout.role, config.main_services)):
        private_folder(folder, owner)
    write_atomically(layout.record, instance.model_dump_json(indent=2))
    if config.gateway:
        write_gateway_files(instance, config.gateway)
    policy = whole_policy(config, instance.pool_host) if config.has_builtin_pool else Fragment()
    if config.has_main_master:
        _write_main_files(instance, policy)
    workers = write_worker_files(instance) if config.worker else ()
    write_catalog_files(instance)
    instance = instance.model_copy(update={"policy_services": policy.services, "worker_services": workers})
    write_atomically(layout.record, instance.model_dump_json(indent=2))
    return instance


def _write_main_files(instance: Instance, policy: Fragment) -> None:
    layout, account, shared = instance.layout, instance.services_account, instance.config.is_shared
    owner = account.uid
    if not layout.signing_key.exists():
        write_atomically(layout.signing_key, secrets.token_hex(32), owner=0 if shared else owner)
    prepare_grid(instance)
    policy.write_files()
    settings = knobs.daemon_config(instance, *grid_daemons(instance), policy.knobs)
    write_atomically(layout.condor_config, settings, 0o644 if shared else 0o600)
    # A shared pool's master is root, which runs nothing that the services' account could rewrite.
    script = service_script(
        layout, layout.condor if shared else layout.logs, account.prefix(as_service=True) * shared
    )
    write_atomically(layout.condor / "service", script, 0o755, 0 if shared else owner)
    _hand_out(instance, "tokens", instance.issuer.token(f"{account.name}@{instance.domain}"))
    if shared:  # or else root's jobs would be the services' account's, and run as that
        token = instance.issuer.token(f"root@{instance.domain}")
        write_atomically(layout.secrets / "tokens/root/token", token + "\n")
    if instance.config.frontend and (pool := instance.config.frontend.pool):
        write_atomically(layout.pool_config, knobs.pool_client_config(instance, pool))
        _hand_out(instance, "pool-tokens", read_token(pool.token_file))
    for name, link in instance.config.frontend.factories.items() if instance.config.frontend else ():
        config_file = instance.frontend_premises.link_config(name)
        private_folder(config_file.parent, owner)
        write_atomically(config_file, knobs.link_config(instance, name), owner=owner)
        _hand_out(instance, f"factory-{name}", read_token(link.token_file))


def _hand_out(instance: Instance, folder: str, token: str) -> None:
    private_folder(instance.layout.secrets / folder, instance.services_account.uid)
    for account in {Account.current(), instance.services_account}:
        own = private_folder(instance.layout.secrets / folder / account.name, account.uid)
        write_atomically(own / "token", token + "\n", owner=account.uid)
