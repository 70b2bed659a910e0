"""One role of an instance as a service. condor_master runs: serve ROLE -log FOLDER"""

import logging
import logging.handlers
import os
import sys
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.condor.heartbeat import Heartbeat
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm, Role, run_service


def _role(name: str, instance: Instance, alarm: Alarm) -> Role:
    # Each service loads its own role only.
    if name == "factory" and instance.config.factory:
        from kuntur.factory.service import Factory

        return Factory(instance.config.factory, instance.factory_premises, instance.pilot_bundle, alarm)
    if name == "frontend" and instance.config.frontend:
        from kuntur.frontend.service import Frontend

        return Frontend(instance.config.frontend, instance.frontend_premises, alarm)
    raise KunturError(f"the instance has no role {name}")


def main() -> None:
    name, _, logs = sys.argv[1:]
    layout = Layout(Path(logs).parent.parent)
    log_file = logging.handlers.RotatingFileHandler(layout.log_of(name), maxBytes=10 * 1024**2, backupCount=1)
    logging.basicConfig(
        handlers=[log_file], level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s"
    )
    os.umask(0o077)
    try:
        instance = Instance.load(layout)
        if instance is None:
            raise KunturError(f"{layout.record} is missing")
        alarm = Alarm()
        run_service(_role(name, instance, alarm), alarm, Heartbeat(), layout.ready_file(name).touch)
    except Exception as error:
        logging.error("%s", error, exc_info=not isinstance(error, KunturError))
        sys.exit(1)


if __name__ == "__main__":
    main()
