"""The gateway's part of an instance on disk. Under root, accounts with no privilege must be able to reach it."""

import secrets

from kuntur.app.gateway_knobs import gateway_config
from kuntur.app.instance import Instance
from kuntur.app.open_places import open_folder, open_place
from kuntur.app.processes import service_script
from kuntur.auth.idtokens import SigningKey
from kuntur.core.accounts import Account
from kuntur.core.files import private_folder, write_atomically
from kuntur.gateway.config import GatewayConfig


def write_gateway_files(instance: Instance, config: GatewayConfig) -> None:
    open_place(instance, "gateway")
    premises = instance.gateway_premises
    service, condor = premises.account.uid, premises.condor_account.uid
    private_folder(premises.state, service)
    open_folder(premises.published, owner=service)
    open_folder(premises.condor)
    for name in ("log", "spool", "lock"):
        open_folder(premises.condor / name, owner=condor)
    if not premises.sessions.exists():
        open_folder(premises.sessions, 0o711)
    premises.trial.ensure(premises.audiences[0])
    write_atomically(premises.tools.config_file, gateway_config(instance, config), 0o644)
    write_atomically(premises.folder / "service", service_script(instance.layout, premises.folder), 0o755)
    _hand_out_tokens(instance)
    if "condor" in config.doors:
        from kuntur.gateway.schedd.setup import prepare_door

        prepare_door(config, premises, premises.trial)


def _hand_out_tokens(instance: Instance) -> None:
    premises = instance.gateway_premises
    folder = premises.folder / "secrets"
    open_folder(folder, 0o711)
    open_folder(folder / "tokens", 0o711)
    key = premises.signing_key
    private_folder(key.parent)
    if not key.exists():
        write_atomically(key, secrets.token_hex(32))
    for account in {Account.current(), premises.account}:
        token = SigningKey(key, premises.domain).token(f"{account.name}@{premises.domain}")
        own = private_folder(folder / "tokens" / account.name, account.uid)
        write_atomically(own / "token", token + "\n", owner=account.uid)
