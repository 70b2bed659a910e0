"""The site's programs for AFS tokens, run as the user."""

import logging
import os
import pwd
import tempfile

from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError, output_of
from kuntur.policy.kerberos.config import KerberosConfig

log = logging.getLogger(__name__)


def run_hook(config: KerberosConfig, argv: tuple[str, ...], account: Account, ticket: bytes = b"") -> None:
    """A failure is logged, and stops nothing."""
    if not argv:
        return
    # The folder stays ours, so the user can put nothing in the file's place.
    with tempfile.TemporaryDirectory(prefix="kuntur-hook-") as folder:
        with open(f"{folder}/ticket", "xb") as copy:
            os.fchmod(copy.fileno(), 0o600)
            copy.write(ticket)
        os.chown(copy.name, account.uid, -1)
        os.chmod(folder, 0o711)
        env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": pwd.getpwuid(account.uid).pw_dir,
            "USER": account.name,
            "KRB5CCNAME": f"FILE:{copy.name}",
            **({"KRB5_CONFIG": str(config.krb5_conf)} if config.krb5_conf else {}),
        }
        try:
            output_of(argv, timeout=config.hook_timeout, env=env, prefix=account.prefix())
        except CommandError as error:
            log.warning("%s: the hook %s", account.name, error)
