"""An instance whose schedd for gateways and clouds is up, and back ends that use it as the factory's do."""

import itertools
import json

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.batch.backend import Batch, BusyError, Place, State, backend_class
from kuntur.batch.grid_queue import queue_of
from kuntur.core.accounts import Account
from kuntur.core.files import write_atomically
from kuntur.core.messages import Size
from support.grid import Grid, eventually

QUICK = """
[condor.settings]
GRIDMANAGER_JOB_PROBE_INTERVAL = 1
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 1
"""
_tags = (f"t{number}" for number in itertools.count())


def table(name, **keys):
    return f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def batch(script="true", count=1, size=Size(1, 1024, 1024), walltime=600, **credentials):  # noqa: B008
    return Batch(next(_tags), count, script, size, walltime, credentials)


def job_of(backend, job_id, condition):
    return eventually(lambda: next((j for j in backend.poll() if j.id == job_id and condition(j)), None))


def end_of(backend, job_id):
    return job_of(backend, job_id, lambda job: job.state == State.ENDED)


class Factory(Grid):
    def up(self):
        self("up")
        self.instance = Instance.load(Layout(self.state))
        self.queue = queue_of(self.instance.tools)
        eventually(self._answers)
        return self

    def _answers(self):
        try:
            return self.queue.ads("", 0) == []
        except BusyError:
            return False

    def backend(self, kind, account="astro", **options):
        place = Place(self.instance.id, self.state / "factory", Account(account, 0, 0), self.instance.tools)
        return backend_class(kind)(backend_class(kind).options_model(**options), place)

    def credential(self, name, text):
        """Closed to the services' account, as a VO's are."""
        write_atomically(self.folder / name, text, owner=self.instance.pilots_account.uid)
        return self.folder / name
