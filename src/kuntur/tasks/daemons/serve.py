"""A daemon's supervisor. condor_master runs: serve CHARGE NAME -log FOLDER"""

import os
import sys
from pathlib import Path

from kuntur.core.service import log_to, service_process
from kuntur.tasks.daemons.charge import FAST_STOP, Charge
from kuntur.tasks.daemons.supervisor import Supervisor


def _serve(charge_file: str, name: str, _: str, logs: str) -> None:
    log_to(Path(logs, f"{name}.log"))
    charge = Charge.model_validate_json(Path(charge_file).read_bytes())
    config = charge.config
    # The supervisor acts first, and the master only if that is stuck too. A heartbeat goes every fifth of this time.
    silence = max(config.start_timeout, config.hang_timeout) + config.stop_timeout + 4 * FAST_STOP
    os.environ["_CONDOR_KUNTUR_HEARTBEAT_TIMEOUT"] = str(min(silence * 5 // 4 + 1, 2**30))
    from kuntur.condor.heartbeat import Heartbeat

    os._exit(Supervisor(charge, Heartbeat()).run())


if __name__ == "__main__":
    service_process(lambda: _serve(*sys.argv[1:5]))
