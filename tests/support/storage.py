"""Session folders, and real storage to stage them from and to."""

import contextlib
import os
import pwd

from kuntur.auth.identity import Identity
from kuntur.gateway.deputy.client import Deputy
from kuntur.gateway.deputy.helper import Eligible
from kuntur.gateway.description import Description
from kuntur.gateway.job import Job

ACCOUNT = "nobody" if os.getuid() == 0 else pwd.getpwuid(os.getuid()).pw_name


def sample_job(executable="/bin/true", *arguments, owner="analyst", **described):
    identity = Identity("token", owner, "https://issuer.example")
    description = Description(executable, arguments, **described)
    return Job(os.urandom(8).hex(), "arc", identity, ACCOUNT, description, 0)


@contextlib.contextmanager
def running_deputy(folder):
    folder.mkdir(mode=0o755)
    deputy = Deputy(folder, Eligible(1000, ACCOUNT, ()))
    try:
        yield deputy
    finally:
        deputy.process.kill()
        deputy.process.wait()
