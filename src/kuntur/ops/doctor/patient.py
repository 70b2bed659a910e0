"""What the checks look at: the file as it is now, and the instance if there is one."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.condor.runtime import Runtime, cache_folder
from kuntur.core.accounts import Account, account_exists


@dataclass
class Patient:
    config: Config
    file: Path | None
    layout: Layout
    instance: Instance | None
    is_running: bool
    timeout: int  # for each call to something else

    @cached_property
    def runtime(self) -> Runtime | None:
        """Unlike `find_runtime`, it fetches none."""
        condor, instance = self.config.condor, self.instance
        if condor.path:
            return Runtime(condor.path)
        if instance and instance.config.condor == condor and instance.runtime.root.exists():
            return instance.runtime
        if condor.tarball:
            return None
        if installed := shutil.which("condor_master", path=f"{os.environ.get('PATH', '')}:/usr/sbin"):
            return Runtime(Path(installed).resolve().parent.parent)
        kept = (each for each in cache_folder().glob("htcondor-*") if each.is_dir() and not each.suffix)
        return next(map(Runtime, kept), None)

    def account(self, name: str) -> Account:
        """Oneself, for an ordinary user, or where Kuntur has yet to create it."""
        return Account.named(name) if os.getuid() == 0 and account_exists(name) else Account.current()
