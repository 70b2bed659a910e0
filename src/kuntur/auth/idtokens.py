"""HTCondor's own tokens."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from joserfc import jws
from joserfc.errors import JoseError

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError

PILOT_RIGHTS = ("ADVERTISE_STARTD",)


@dataclass(frozen=True)
class Issuer:
    """Signs with the instance's key, which HTCondor reads only for the account that owns it."""

    tools: Tools
    key_owner: Account

    def token(self, identity: str, rights: Sequence[str] = (), lifetime: int = -1) -> str:
        limits = [word for right in rights for word in ("-authz", right)]
        arguments = ["-identity", identity, "-lifetime", str(lifetime), *limits]
        prefix = self.key_owner.prefix(as_service=True)
        return self.tools.run("condor_token_create", *arguments, prefix=prefix).strip()


def read_token(path: Path, *, for_pilots: bool = False) -> str:
    """The token in a file that a pool's admin issued."""
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig", errors="replace").splitlines()]
    except OSError as error:
        raise BadInputError(f"cannot read the token {path}: {error.strerror}") from None
    try:
        (token,) = [line for line in lines if line and not line.startswith("#")]
        claims = dict(json.loads(jws.extract_compact(token.encode()).payload))
    except (JoseError, ValueError, TypeError):
        raise BadInputError(f"{path} does not hold one HTCondor token") from None
    if claims.get("exp", float("inf")) < time.time():
        raise BadInputError(f"the token in {path} expired on {time.ctime(claims['exp'])}")
    rights = {scope.removeprefix("condor:/") for scope in claims.get("scope", "").split()}
    if for_pilots and not set(PILOT_RIGHTS) <= rights <= {*PILOT_RIGHTS, "ADVERTISE_MASTER", "READ"}:
        raise BadInputError(
            f"the token in {path} grants {', '.join(sorted(rights)) or 'every right'}, and any job can read its "
            "pilot's token; ask for one made with: condor_token_create -authz ADVERTISE_STARTD"
        )
    return token
