"""The web service. condor_master runs: serve FOLDER web -log LOGS"""

import sys
from pathlib import Path

from kuntur.app.layout import Layout
from kuntur.app.serve import serve_role
from kuntur.core.service import service_process
from kuntur.web.service import Web

if __name__ == "__main__":
    service_process(lambda: serve_role("web", Layout(Path(sys.argv[1])), lambda instance, _: Web(instance)))
