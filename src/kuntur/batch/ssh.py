"""Running a batch system's commands on a login host."""

import atexit
import hashlib
import os
import pwd
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from kuntur.batch.backend import Batch, Options, Place
from kuntur.batch.kinds import shaped
from kuntur.core.commands import CommandError, CommandTimeoutError
from kuntur.core.section import ConfigPath
from kuntur.pilot.script import Result, run_script

# The only shell code that the far side gets; any login shell passes it on unchanged. It reads a mark, the command's
# input and its words, one a line, and runs nothing unless all have come. The marks set the command's output apart
# from what the login prints, and show that it is complete.
_RECEIVER = (
    "sh -c 'read -r mark && IFS= read -r input || exit; while IFS= read -r word || exit; do case $word in .) break;; "
    '=*) word=${word#=}.;; *) word=$(printf %b. "${word#+}");; esac; set -- "$@" "${word%.}"; done; '
    'echo $mark; echo $mark >&2; printf %b "$input" | "$@"; echo $mark$?; echo $mark >&2\''
)
_LOGIN_SHELL = ("sh", "-c", 'exec "${SHELL:-sh}" -l')
_FROM_THE_LOGIN = re.compile(
    r"^(PATH|LD_LIBRARY_PATH|HOME|USER|SLURM_CONF|SLURM_CONF_SERVER|CONDOR_CONFIG)=(.*)$", re.MULTILINE
)
_ALWAYS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "LogLevel": "ERROR",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "RemoteCommand": "none",
}
# After these, nothing can have run.
_NOT_LOGGED_IN = {
    r"Host key verification failed": "; log in once by hand to check and record its key, or set ssh_known_hosts",
    r"Permission denied \(": "; load a key into your agent, or set ssh_key",
    r"ssh: (Could not resolve|connect to host)|kex_exchange_identification|during banner exchange": "",
}
_NOT_FOUND = 127


class SshOptions(Options):
    """A `slurm` or `htcondor` entry with `ssh` runs the batch system's commands on that host."""

    ssh: Annotated[str, shaped(r"(\w[\w.@-]*@)?\w[\w.-]*", '"user@login.example.org"')] | None = None
    """`user@host`, or a `Host` of your ssh configuration. The entry's other paths are then that host's."""
    ssh_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: that of your ssh configuration, or 22."""
    ssh_key: ConfigPath | None = None
    """A private key without a passphrase. Default: your ssh configuration's keys, and your agent's."""
    ssh_known_hosts: ConfigPath | None = None
    """The file that holds the host's public key. Default: your own. An unknown or changed key is refused."""
    ssh_jump: Annotated[str, shaped(r"(\w[\w.-]*@)?\w[\w.-]*(:\d+)?", '"user@host:port"')] | None = None
    """A host to go through, as `user@host:port`, with the same key and known hosts."""
    ssh_modules: tuple[Annotated[str, shaped(r"\w[\w./+-]*", '"slurm/24.05"')], ...] = ()
    """Environment modules to load after logging in, such as `["slurm"]`."""

    @model_validator(mode="after")
    def _has_a_host(self) -> Self:
        keys = [key for key in SshOptions.model_fields if key.startswith("ssh_") and getattr(self, key)]
        if keys and not self.ssh:
            raise ValueError(f'{keys[0]} needs ssh, such as ssh = "user@login.example.org"')
        return self

    def require_local(self, batch: Batch) -> None:
        if self.ssh and batch.folder:
            raise CommandError("a gateway's queue cannot use ssh: its jobs run as their own accounts")


class Login:
    """All calls to one host share a connection."""

    def __init__(self, options: SshOptions, place: Place) -> None:
        self._options = options
        self._folder = place.folder if place.instance else None  # a check has none, and shares nothing
        self._environment: dict[str, str] = {}
        self._words = _ssh_words(options, shared=self._folder is not None)

    @property
    def environment(self) -> dict[str, str]:
        """What a batch system's commands need of a login shell's. That is slow to start, so it is asked once."""
        if not self._environment:
            modules = " ".join(self._options.ssh_modules)
            script = "module load $KUNTUR_MODULES || exit 1\n" * bool(modules) + "echo; env\n"
            result = self._run(["env", f"KUNTUR_MODULES={modules}", *_LOGIN_SHELL], script)
            if result.status or "PATH" not in (found := dict(_FROM_THE_LOGIN.findall(result.stdout))):
                raise CommandError(f"the login shell at {self._options.ssh} failed: {result.complaint}")
            self._environment = found
        return self._environment

    def output_of(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, object],
        stdin: str = "",
        prefix: Sequence[str] = (),
        silence_is_success: bool = False,
    ) -> str:
        """As the function of that name. Values in `env` that are None are left to the login."""
        variables = [f"{name}={value}" for name, value in (*self.environment.items(), *env.items()) if value]
        limit = ["timeout", "-s", "KILL", str(self._options.timeout + 5)]  # so that none pile up there
        result = self._run([*limit, "env", "-i", *variables, *prefix, *argv], stdin)
        name, host = Path(argv[0]).name, self._options.ssh
        if result.status == _NOT_FOUND:
            self._environment = {}
            raise CommandError(
                f"{host} has no {argv[0]} after a login; name the modules to load in ssh_modules"
            )
        if result.status != 0 and (result.stderr or not silence_is_success):
            raise CommandError(f"{name} failed at {host}: {result.complaint}")
        return result.stdout

    def _run(self, argv: Sequence[str], stdin: str) -> Result:
        mark, host = f"kuntur-{secrets.token_hex(8)}-", self._options.ssh
        words = [f"={word}" if _escaped(word) == word else f"+{_escaped(word)}" for word in argv]
        result = self._ssh([], [_RECEIVER], "\n".join([mark, _escaped(stdin), *words, ".", ""]))
        if whole := re.search(rf"{mark}\n(.*){mark}(\d+)\n", result.stdout, re.DOTALL):
            return Result(int(whole[2]), whole[1], [*result.stderr.split(f"{mark}\n"), ""][1])
        if result.timed_out:
            raise CommandTimeoutError(f"{host} did not answer within {self._options.timeout} s")
        advice = next((text for said, text in _NOT_LOGGED_IN.items() if re.search(said, result.stderr)), None)
        if mark not in result.stdout and (advice is not None or not result.started):
            raise CommandError(f"cannot log in to {host}: {result.complaint.rstrip('.')}{advice or ''}")
        said = result._replace(stdout="", stderr=result.stderr.replace(mark, "")).complaint
        raise CommandTimeoutError(f"the connection to {host} was cut: {said}")

    def _ssh(self, flags: Sequence[str], command: Sequence[str], stdin: str = "") -> Result:
        if self._folder and command:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _shared.add(self)
        return run_script(
            [*self._words, *flags, "--", str(self._options.ssh), *command],
            timeout=self._options.timeout,
            env=os.environ | {"SHELL": "/bin/sh", "LC_ALL": "C"},
            cwd=str(self._folder) if self._folder else None,  # a socket's full path may be too long
            stdin=stdin,
        )

    def close(self) -> None:
        """The connection ends once the calls on it have."""
        _shared.discard(self)
        self._ssh(["-O", "stop"], [])


_shared: set[Login] = set()


@atexit.register
def close_all() -> None:
    for login in list(_shared):
        login.close()


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def _ssh_words(options: SshOptions, *, shared: bool) -> list[str]:
    settings = [*_ALWAYS.items(), ("ConnectTimeout", str(min(options.timeout, 20)))]
    keys, known_hosts, words = [options.ssh_key], options.ssh_known_hosts, ["ssh", "-T"]
    # ssh looks in its account's home. Root's services have none, and use root's.
    if (own := Path.home() / ".ssh").parent != Path(pwd.getpwuid(os.getuid()).pw_dir):
        words += ["-F", str(own / "config")] if os.path.exists(own / "config") else []
        known_hosts = known_hosts or (own / "known_hosts" if os.path.exists(own / "known_hosts") else None)
        keys = keys if options.ssh_key else [key for key in own.glob("id_*") if not key.suffix]
    settings += [("IdentityFile", _file(key)) for key in keys if key]
    settings += [("IdentitiesOnly", "yes")] if options.ssh_key else []
    settings += [("UserKnownHostsFile", _file(known_hosts))] if known_hosts else []
    words += [f"-o{name}={value}" for name, value in settings]
    if options.ssh_jump:  # ProxyJump would use none of the settings above
        hop = shlex.join([*words, "-oControlPath=none"]).replace("%", "%%")
        words.append(f"-oProxyCommand={hop} -W %h:%p ssh://{options.ssh_jump}")
    words += ["-oClearAllForwardings=yes", *([f"-p{options.ssh_port}"] if options.ssh_port else [])]
    if shared:
        name = hashlib.sha256(repr([options.ssh, words, os.getuid()]).encode()).hexdigest()[:16]
        words += ["-oControlMaster=auto", "-oControlPersist=60", f"-oControlPath=ssh-{name}"]
    return words


def _file(path: Path) -> str:
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", str(path)).replace("%", "%%"))
