"""The private schedd that holds the probes' cron jobs."""

import secrets
import shutil
from pathlib import Path

from kuntur.app import knobs
from kuntur.app.instance import Instance
from kuntur.app.private_schedd import FOLDERS, schedd_config
from kuntur.auth.idtokens import SigningKey
from kuntur.core.accounts import Account
from kuntur.core.files import private_folder, write_atomically

_SCHEDD = {
    "NETWORK_HOSTNAME": "127.0.0.1",
    "NETWORK_INTERFACE": "127.0.0.1",
    "SCHEDD_LOG": "$(LOGS)/ProbeScheddLog",
    "STARTER_LOCAL_LOG": "$(LOGS)/ProbeStarterLog",
    "STARTER_LOG": "$(STARTER_LOCAL_LOG)",
    "START_LOCAL_UNIVERSE": "true",
    "PERIODIC_EXPR_INTERVAL": 10,
    "QUEUE_CLEAN_INTERVAL": 3600,
    "MAX_JOB_QUEUE_LOG_ROTATIONS": 0,
    "CONDOR_FSYNC": "false",  # the queue is filled afresh at each start
}


def prepare_schedd(instance: Instance, folder: Path) -> Path:
    """Afresh, since probes.db says what is due. Returns its configuration."""
    account, domain = instance.services_account, f"probes.{instance.domain}"
    shutil.rmtree(folder, ignore_errors=True)
    for each in (folder, *(folder / name for name in (*FOLDERS, "keys", "tokens"))):
        private_folder(each, account.uid)
    # A key of its own: it never runs as root, and a shared pool's key is root's.
    key, owner = SigningKey(folder / "keys/POOL", domain), f"{account.name}@{domain}"
    write_atomically(key.file, secrets.token_hex(32), owner=account.uid)
    for user in {Account.current(), account}:
        tokens = private_folder(folder / "tokens" / user.name, user.uid)
        write_atomically(tokens / "token", key.token(owner) + "\n", owner=user.uid)
    text = schedd_config(instance, folder, knobs.security(folder, domain, owner) | _SCHEDD)
    write_atomically(folder / "condor_config", text, owner=account.uid)
    return folder / "condor_config"
