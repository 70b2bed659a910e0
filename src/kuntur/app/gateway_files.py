"""The gateway's part of an instance on disk. Under root, accounts with no privilege must be able to reach it."""

import os
import secrets
import shutil
from pathlib import Path

from kuntur.app.gateway_knobs import gateway_config
from kuntur.app.instance import Instance
from kuntur.app.processes import service_script
from kuntur.auth.idtokens import SigningKey
from kuntur.condor.runtime import Runtime, fingerprint
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.core.files import built_once, private_folder, write_atomically
from kuntur.core.privilege import closed_ancestor
from kuntur.gateway.config import GatewayConfig

_OPEN_CACHE = Path("/var/cache/kuntur")


def open_runtime(runtime: Runtime) -> Runtime:
    """Root's own cache is closed to other accounts, so they get a copy."""
    if os.getuid() != 0 or not closed_ancestor(runtime.root / "bin"):
        return runtime

    def copy(result: Path, _: Path) -> None:
        shutil.copytree(runtime.root, result, symlinks=True)
        for path in (result, *result.rglob("*")):
            if not path.is_symlink():
                path.chmod(0o755)

    _open_folder(_OPEN_CACHE)
    name = f"{runtime.root.name}-{fingerprint(runtime.program('condor_master'))}"
    return Runtime(built_once(_OPEN_CACHE / name, copy))


def _open_folder(path: Path, mode: int = 0o755, owner: int = -1) -> None:
    path.mkdir(exist_ok=True)
    path.chmod(mode)
    os.chown(path, owner, -1)


def _place(instance: Instance) -> None:
    """In the instance's folder if other accounts can get there, or else outside with a link to it."""
    layout = instance.layout
    link = layout.role("gateway")
    if os.getuid() == 0 and not os.path.lexists(link) and closed_ancestor(layout.root):
        _open_folder(layout.outside.parent)
        link.symlink_to(f"{layout.outside}-{instance.id}")
    if os.getuid() == 0 and not link.is_symlink():
        layout.root.chmod(layout.root.stat().st_mode | 0o011)
    _open_folder(layout.gateway, 0o711 if os.getuid() == 0 else 0o700)
    if os.getuid() == 0 and (closed := closed_ancestor(layout.gateway)):
        raise BadInputError(f"jobs' accounts cannot reach {layout.gateway}, for {closed} is closed to them")


def write_gateway_files(instance: Instance, config: GatewayConfig) -> None:
    _place(instance)
    premises = instance.gateway_premises
    service, condor = premises.account.uid, premises.condor_account.uid
    private_folder(premises.state, service)
    _open_folder(premises.published, owner=service)
    _open_folder(premises.condor)
    for name in ("log", "spool", "lock"):
        _open_folder(premises.condor / name, owner=condor)
    if not premises.sessions.exists():
        _open_folder(premises.sessions, 0o711)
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
    _open_folder(folder, 0o711)
    _open_folder(folder / "tokens", 0o711)
    key = premises.signing_key
    private_folder(key.parent)
    if not key.exists():
        write_atomically(key, secrets.token_hex(32))
    for account in {Account.current(), premises.account}:
        token = SigningKey(key, premises.domain).token(f"{account.name}@{premises.domain}")
        own = private_folder(folder / "tokens" / account.name, account.uid)
        write_atomically(own / "token", token + "\n", owner=account.uid)
