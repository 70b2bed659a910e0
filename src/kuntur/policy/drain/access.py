"""How the controller is let in by a Kuntur worker, which holds none of its pool's keys.

The worker signs a pass with a key of its own, good for itself alone. It gives the pass only to its pool's
administrator, through HTCondor's remote administration.
"""

import os
import pwd
import secrets
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

from kuntur.auth.idtokens import SigningKey
from kuntur.condor.tools import Tools
from kuntur.core.commands import CommandError, output_of
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.drain.hook import HOOK
from kuntur.policy.host import Host

PASS_ATTRIBUTE = "KunturDrainByPass"
_DOMAIN, _TIMEOUT = "node.invalid", 20
_CONTROLLER = f"drain@{_DOMAIN}"


def prepare_worker(host: Host) -> str:
    """Writes the key and the pass. Returns the settings that every worker gets, with or without [drain]."""
    host.folder.mkdir(exist_ok=True)
    host.folder.chmod(0o755)
    key, pass_file = private_folder(host.folder / "drain-key") / "drain", host.folder / "drain.pass"
    if not key.exists():
        write_atomically(key, secrets.token_hex(32))
    token = SigningKey(key, _DOMAIN).token(_CONTROLLER, ["WRITE"])
    write_atomically(pass_file, token + "\n", owner=host.account.uid)
    return HOOK + render(
        {
            "KUNTUR_DRAIN_PASS_LOG": verbatim(pass_file),  # condor_fetchlog serves only settings so named
            PASS_ATTRIBUTE: "true",
            "STARTD_ATTRS": f"$(STARTD_ATTRS) {PASS_ATTRIBUTE}",
            "STARTD.TRUST_DOMAIN": _DOMAIN,
            "STARTD.SEC_PASSWORD_DIRECTORY": verbatim(key.parent),
            "STARTD.SEC_WRITE_AUTHENTICATION_METHODS": "IDTOKENS, $(SEC_DEFAULT_AUTHENTICATION_METHODS)",
            "ALLOW_WRITE": f"$(ALLOW_WRITE), {_CONTROLLER}",
        }
    )


class Messenger:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._passes: dict[str, str] = {}

    def send(self, name: str, address: str, update: str, *, by_pass: bool) -> None:
        """Raises CommandError."""
        argv = [self._tools.runtime.program("condor_update_machine_ad"), "-name", address]
        environment = self._tools.environment()
        if not by_pass:
            output_of(argv, timeout=_TIMEOUT, env=environment, stdin=update)
            return
        with tempfile.TemporaryDirectory(prefix="kuntur-drain-") as tokens:
            for token in self._own_tokens():  # for the broker, if the node is behind one
                shutil.copy(token, tokens)
            Path(tokens, "node.pass").touch(0o600)
            Path(tokens, "node.pass").write_text(self._pass(name))
            try:
                environment["_CONDOR_SEC_TOKEN_DIRECTORY"] = tokens
                output_of(argv, timeout=_TIMEOUT, env=environment, stdin=update)
            except CommandError:
                del self._passes[name]  # the node may have been set up anew
                raise

    def _pass(self, name: str) -> str:
        if name not in self._passes:
            self._passes[name] = self._tools.run("condor_fetchlog", "-startd", name, "KUNTUR_DRAIN_PASS")
        return self._passes[name]

    @cached_property
    def _token_folder(self) -> Path:
        try:
            return Path(self._tools.run("condor_config_val", "SEC_TOKEN_DIRECTORY").rstrip("\n"))
        except CommandError:  # not set
            return Path(pwd.getpwuid(os.getuid()).pw_dir, ".condor", "tokens.d")

    def _own_tokens(self) -> list[Path]:
        return [path for path in self._token_folder.glob("*") if path.is_file() and os.access(path, os.R_OK)]
