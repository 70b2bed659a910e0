"""How the controller is let in by a Kuntur worker, which holds none of its pool's keys.

The worker signs a pass with a key of its own, good for itself alone. It gives the pass only to its pool's
administrator, through HTCondor's remote administration.
"""

import os
import pwd
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

from kuntur.auth.idtokens import SigningKey
from kuntur.condor.tools import Tools
from kuntur.core.commands import CommandError, output_of
from kuntur.core.files import write_atomically
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.drain.hook import HOOK
from kuntur.policy.host import Host

PASS_ATTRIBUTE = "KunturDrainByPass"
_TIMEOUT = 20


def worker_settings(host: Host) -> str:
    """What every worker gets, with or without [drain]."""
    return HOOK + render(
        {
            # condor_fetchlog serves only the files of settings so named.
            "KUNTUR_DRAIN_PASS_LOG": verbatim(host.locks / "drain.pass"),
            PASS_ATTRIBUTE: "true",
            "STARTD_ATTRS": f"$(STARTD_ATTRS) {PASS_ATTRIBUTE}",
            "ALLOW_WRITE": "$(ALLOW_WRITE), drain@$(TRUST_DOMAIN)",
        }
    )


def write_pass(host: Host, key: SigningKey) -> None:
    """`key` is the worker's own."""
    token = key.token(f"drain@{key.domain}", ["WRITE"])
    write_atomically(host.locks / "drain.pass", token + "\n", owner=host.account.uid)


class Messenger:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._passes: dict[str, str] = {}

    def send(self, name: str, address: str, update: str, *, by_pass: bool) -> None:
        """Raises CommandError."""
        argv = [str(self._tools.runtime.program("condor_update_machine_ad")), "-name", address]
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
