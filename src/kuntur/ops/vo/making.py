"""What a plan changes outside kuntur.toml. Each change leaves on `undo` what takes it back."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from kuntur.app.changes import Change, changes_for, put
from kuntur.app.config import Config
from kuntur.core.accounts import Account, account_exists
from kuntur.core.commands import CommandError, output_of
from kuntur.core.errors import KunturError
from kuntur.core.waiting import wait_until
from kuntur.ops.vo.placing import backend_of
from kuntur.ops.vo.plan import Plan
from kuntur.policy.host import File, Folder


class Undo(contextlib.ExitStack):
    """A step that cannot be taken back stops no other."""

    def __init__(self) -> None:
        super().__init__()
        self.left: list[str] = []

    def by(self, action: Callable[..., object], *arguments: object) -> None:
        def attempt() -> None:
            try:
                action(*arguments)
            except (KunturError, OSError) as error:
                self.left.append(str(error))

        self.callback(attempt)


def file_changes(plan: Plan, config: Config) -> tuple[Change, ...]:
    states: dict[Path, File | Folder | None] = {}
    service = config.accounts.gateway
    for file, text in plan.files.items():
        states |= {folder: Folder(0o755) for folder in reversed(file.parents) if not folder.exists()}
        # An empty one is a pool account's, which the service must be able to link to.
        states[file] = File(
            text, 0o644, Account.named(service).uid if not text and account_exists(service) else -1
        )
    return changes_for(states)


def make(plan: Plan, config: Config, vo: str, undo: Undo) -> None:
    lowest = max(config.gateway.lowest_uid if config.gateway else 0, 1000)
    for name in plan.new_accounts:
        options = ["--user-group", "--no-create-home", "--home-dir=/nonexistent", "--shell=/usr/sbin/nologin"]
        _as_root(
            "useradd",
            *options,
            f"--key=UID_MIN={lowest}",
            f"--key=UID_MAX={lowest + 59000}",
            f"--comment=VO {vo}",
            name,
        )
        undo.by(remove_account, name)
    for change in file_changes(plan, config):
        put(change.path, change.new)
        undo.by(put, change.path, change.old)
    if plan.slurm:
        slurm = backend_of(config.require_gateway().queues[plan.slurm.queue])
        for command, back in plan.slurm.commands:
            slurm.call("sacctmgr", "--immediate", *command)
            undo.by(slurm.call, "sacctmgr", "--immediate", *back)


def remove_account(name: str) -> None:
    if account_exists(name):
        _as_root("userdel", name)


def _as_root(program: str, *words: str) -> None:
    """Another program may hold the lock on the account files for a moment, or a process be about to end."""
    failures = []

    def worked() -> bool:
        try:
            output_of([f"/usr/sbin/{program}", *words], timeout=30)
        except CommandError as error:
            failures.append(error)
            return False
        return True

    if not wait_until(worked, 3):
        raise failures[-1]
