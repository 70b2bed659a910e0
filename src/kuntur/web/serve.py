"""The web service. condor_master runs: serve FOLDER web -log LOGS"""

import sys
from pathlib import Path

from kuntur.app.layout import Layout
from kuntur.condor.heartbeat import Heartbeat
from kuntur.core.service import Alarm, log_to, run_service, service_process
from kuntur.web.service import Web


def _serve(layout: Layout) -> None:
    log_to(layout.log_of("web"))
    run_service(Web(layout), Alarm(), Heartbeat(), layout.ready_file("web").touch)


if __name__ == "__main__":
    service_process(lambda: _serve(Layout(Path(sys.argv[1]))))
