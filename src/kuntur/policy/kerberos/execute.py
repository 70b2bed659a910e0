"""A worker's monitor. It holds only its host's key, and fetches the tickets of those whose jobs it runs."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property
from pathlib import Path

import psutil

from kuntur.core.errors import KunturError
from kuntur.policy.kerberos.desk import ask
from kuntur.policy.kerberos.gss import Credential, GssError
from kuntur.policy.kerberos.monitor import Holder, Monitor

_LOGIN = threading.Lock()


class ExecuteMonitor(Monitor):
    """USER.cred is only a sign that a job has come: its content is sealed to the submit hosts."""

    @cached_property
    def _principal(self) -> str:
        machine = self.tools.run("condor_config_val", "FULL_HOSTNAME").strip().lower()
        return f"host/{machine}@{self.config.realm}"

    @cached_property
    def _execute_folders(self) -> set[Path]:
        return set(map(Path, self.settings_like("EXECUTE").values()))

    def refresh(self, holder: Holder) -> bool:
        if holder.ends and not holder.is_due:
            return False
        worker = self._login()
        # All at once, so that a host that is down delays nobody.
        hosts, refusals = self.config.submit_hosts, []
        callers = ThreadPoolExecutor(len(hosts))
        calls = {callers.submit(ask, self.config, host, worker, holder.user): host for host in hosts}
        callers.shutdown(wait=False)
        for call in as_completed(calls):
            if not call.exception():
                self.publish(holder, call.result())
                return True
            refusals.append(f"{calls[call]}: {call.exception()}")
        raise KunturError(f"no ticket from {'; '.join(sorted(refusals))}")

    def _login(self) -> Credential:
        principal, keytab = self._principal, self.config.worker_keytab
        try:
            with _LOGIN:
                return Credential.of_client(principal, client_keytab=f"FILE:{keytab}", ccache="MEMORY:worker")
        except GssError as error:
            raise KunturError(f"cannot log in as {principal} with {keytab}: {error}") from None

    def users_with_jobs(self) -> set[str]:
        """The owners of the sandboxes and, as a sandbox may be mounted out of sight, of the master's processes."""
        owners = set()
        for folder in self._execute_folders:
            for sandbox in folder.glob("dir_*"):
                with contextlib.suppress(OSError):
                    owners.add(sandbox.lstat().st_uid)
                    owners.add((sandbox / "scratch").lstat().st_uid)  # in later HTCondors
        hooks = set(psutil.Process().children(recursive=True))
        for process in set(psutil.Process(os.getppid()).children(recursive=True)) - hooks:
            with contextlib.suppress(psutil.Error):
                owners.add(process.uids().real)
        users = set()
        for user in list(self.holders):
            with contextlib.suppress(KunturError):
                if self.account(user).uid in owners:
                    users.add(user)
        return users
