"""One of the policy's services. condor_master runs: serve MODULE SETTINGS ACCOUNT LOCKS NAME -log FOLDER"""

import importlib
import os
import pwd
import sys
from pathlib import Path

from kuntur.condor.heartbeat import Heartbeat
from kuntur.core.privilege import become, keep_imports_in_reach
from kuntur.core.service import Alarm, log_to, run_service, service_process


def _serve(module: str, settings: str, account: str, locks: str, name: str, _: str, logs: str) -> None:
    make_role, text = importlib.import_module(module).role, Path(settings).read_text()
    if os.getuid() == 0:
        keep_imports_in_reach()
        become(pwd.getpwnam(account))
    log_to(Path(logs, f"{name}.log"))
    alarm = Alarm()
    role = make_role(text, alarm)
    run_service(role, alarm, Heartbeat(), Path(locks, f"{name}.ready").touch)
    if hasattr(role, "close"):
        role.close()


if __name__ == "__main__":
    service_process(lambda: _serve(*sys.argv[1:8]))
