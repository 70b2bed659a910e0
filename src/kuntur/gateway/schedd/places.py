"""The files through which the schedd and the service meet."""

from functools import cached_property
from pathlib import Path

from kuntur.gateway.premises import GatewayPremises


class Places:
    def __init__(self, premises: GatewayPremises) -> None:
        # Written by whoever starts the instance.
        self.map = premises.condor / "clients.map"
        self.plugin = premises.condor / "map-token.py"
        self.schedd_only = premises.condor / "schedd.config"
        self.token = premises.folder / "secrets/tokens" / premises.account.name / "queue"
        # Written by the schedd.
        self.spool = premises.condor / "spool"
        self.queue_log = self.spool / "job_queue.log"
        self.security_log = premises.condor / "security/SecurityLog"
        # Written by the service.
        self.certificates_map = premises.published / "certificates.map"
        self.key_cache = premises.published / "scitokens/scitokens_cpp.sqllite"
        self.socket = premises.published / "tokens.socket"
        self.register = premises.state / "schedd-clients.json"

    def spool_of(self, cluster: int, proc: int) -> Path:
        """By HTCondor's rule, for a job's Iwd is its client's to edit."""
        return self.spool / f"{cluster % 10000}/{proc % 10000}/cluster{cluster}.proc{proc}.subproc0"

    @cached_property
    def log_mark(self) -> str:
        """It starts each line that the schedd logs. Clients do not know it, so cannot make up a line."""
        return self.schedd_only.read_text().split('"')[1].split()[0]
