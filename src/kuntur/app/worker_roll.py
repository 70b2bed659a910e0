"""The workers that the built-in pool's admin has issued tokens to."""

import json
import re

from kuntur.app.instance import Instance
from kuntur.auth.idtokens import CLOUD_NODES, PILOT_RIGHTS, worker_identity
from kuntur.core.errors import BadInputError
from kuntur.core.files import write_atomically

LOCAL = "local"  # the name of the worker on the pool's own host
_COLLECTOR = "# collector: "


def invited(instance: Instance) -> dict[str, bool]:
    """By name, whether it is a cloud node."""
    file = instance.layout.secrets / "workers.json"
    return dict(json.loads(file.read_bytes())["cloud"]) if file.exists() else {}


def save_roll(instance: Instance, roll: dict[str, bool]) -> None:
    write_atomically(instance.layout.secrets / "workers.json", json.dumps({"format": 1, "cloud": roll}))


def invitation(instance: Instance, name: str, *, cloud: bool, lifetime: int | None) -> str:
    """A token file as HTCondor reads it, with the pool's address in a comment."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,62}", name) or name == LOCAL or name.startswith("kuntur-"):
        raise BadInputError(
            f'"{name}" cannot name a worker: use up to 63 letters, digits, "_", "-" and ".", '
            f'and neither "{LOCAL}" nor a name that starts with "kuntur-"'
        )
    roll = invited(instance)
    if roll.get(name, cloud) != cloud:
        was = "a trusted worker" if cloud else "a cloud node"
        raise BadInputError(f"{name} is {was}; revoke it first, or choose another name")
    save_roll(instance, roll | {name: cloud})
    token = instance.issuer.token(worker_identity(name, instance.domain, cloud=cloud), PILOT_RIGHTS, lifetime)
    return f"{_COLLECTOR}{instance.host}:{instance.port}{f'?sock={CLOUD_NODES}' * cloud}\n{token}\n"


def collector_in(invitation_text: str) -> str | None:
    found = re.search(rf"^\W*{_COLLECTOR}(\S+)", invitation_text, re.MULTILINE)
    return found[1] if found else None
