"""Starting an operator's command with none of our privileges, and none of our secrets."""

import contextlib
import os
import pwd
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kuntur.core.accounts import Account, account_exists, provided_account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import format_duration
from kuntur.pilot.script import Result as Outcome
from kuntur.pilot.script import run_script
from kuntur.tasks.probes.formats import result_of
from kuntur.tasks.probes.reach import Reach, closed_to
from kuntur.tasks.probes.result import Result, Status

_LARGEST_FILE = 64  # MB; output is a file too, in memory
# By the last of these HTCondor knows a process whose parent has died.
_INHERITED = ("PATH", "TZ", "LANG", "LC_", "_CONDOR_ANCESTOR_")


def check_account(name: str | None, key: str, services: str) -> None:
    if name and not account_exists(name):
        raise BadInputError(f'{key}: there is no account "{name}" on this host')
    if name and os.getuid() != 0 and Account.named(name).uid != os.getuid():
        raise BadInputError(f"{key}: only root can run a command as another account")
    barred = {0, *([Account.named(services).uid] if account_exists(services) else [])}
    if name and os.getuid() == 0 and Account.named(name).uid in barred:
        raise BadInputError(f"{key}: {name} is root, or runs Kuntur's services; name another")


def account_for(name: str | None, default: str, key: str, services: str) -> Account:
    if os.getuid() != 0:
        return Account.current()
    account = Account.named(name) if name else provided_account(default, key)
    check_account(account.name, key, services)
    return account


@dataclass(frozen=True)
class Launcher:
    account: Account
    folder: Path  # to work in

    def environment(self, more: Mapping[str, object]) -> dict[str, str]:
        entry = pwd.getpwuid(self.account.uid)
        inherited = {key: value for key, value in os.environ.items() if key.startswith(_INHERITED)}
        own = {"PATH": os.defpath, "HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
        return own | inherited | {key: _text(value) for key, value in more.items()}

    def program(self, command: Sequence[str], environment: Mapping[str, str]) -> Path:
        if not (found := shutil.which(command[0], path=environment["PATH"])):
            cause = "it is not executable" if os.path.exists(command[0]) else "there is no such program"
            raise KunturError(f"cannot run {command[0]}: {cause}")
        return Path(found).absolute()

    @contextlib.contextmanager
    def words(
        self, command: Sequence[str], environment: Mapping[str, str], through: Sequence[str]
    ) -> Iterator[tuple[list[str], dict[str, str], Reach]]:
        """What to start, with which variables and descriptors. `through` is a program that starts it in turn."""
        program, prefix = self.program(command, environment), self.account.prefix()
        if prefix:  # found on our own PATH, not the command's: it still has our privileges
            prefix[0] = shutil.which(prefix[0]) or prefix[0]
        with Reach(self.account, self.folder) as reach:
            words, every = reach.command(program, command[1:]), dict(environment)
            for key, value in reach.variables.items():
                every[key] = os.pathsep.join(filter(None, (environment.get(key), value)))
            # Nor may it load the command's libraries.
            loader = [f"{key}={every.pop(key)}" for key in list(every) if key.startswith("LD_")]
            start = [*prefix, "/usr/bin/env", *loader, shutil.which(through[0]) or through[0], *through[1:]]
            yield [*start, *words], every, reach

    def run(
        self, command: Sequence[str], timeout: float, variables: Mapping[str, object], stdin: str = ""
    ) -> Outcome:
        environment, limit = self.environment(variables), f"--fsize={_LARGEST_FILE * 1024**2}:"
        folder = str(self.folder) if self.folder.is_dir() else "/"
        with self.words(command, environment, ["prlimit", limit, "--"]) as (argv, env, reach):
            outcome = run_script(
                argv, timeout=timeout, env=env, cwd=folder, stdin=stdin, files=[*reach.files]
            )
        return outcome._replace(
            stdout=reach.with_names(outcome.stdout), stderr=reach.with_names(outcome.stderr)
        )

    def check(self, command: Sequence[str], timeout: int, variables: Mapping[str, object]) -> Result:
        """Runs it as a probe."""
        outcome = self.run(command, timeout, variables)
        said = outcome.stdout + outcome.stderr
        if outcome.status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            return Result(
                Status.UNKNOWN, f"it wrote more than the limit of {_LARGEST_FILE} MB", outcome.stdout
            )
        result = (
            timed_out(timeout, said)
            if outcome.timed_out
            else result_of(outcome.status, outcome.stdout, outcome.stderr)
        )
        if self.account.uid == os.getuid() or "Permission denied" not in said:
            return result
        if result.status == Status.OK:
            return replace(result, details=f"{self.advice()}\n{result.details}")
        return replace(result, summary=f"{result.summary[:200]} ({self.advice()})")

    def closed_folder(self) -> Path | None:
        """The outermost that keeps the command from its own."""
        folder = self.folder.resolve()
        is_other = self.account.uid != os.getuid()
        return closed_to(self.account, [*reversed(folder.parents), folder]) if is_other else None

    def advice(self) -> str:
        name, closed = self.account.name, self.closed_folder()
        return (
            f"it runs as {name}{f', to which {closed} is closed' if closed else ''}; keep the files that it "
            f"reads and writes in a folder made with: install -d -o {name} /var/lib/{name}"
        )


def timed_out(timeout: int, output: str = "") -> Result:
    return Result(Status.CRITICAL, f"timed out after {format_duration(timeout)}", output)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
