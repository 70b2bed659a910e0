"""Whether a pool lets this host join, and if not, why. A startd that cannot only writes that in its log."""

import re
import socket
import tempfile
from pathlib import Path

from kuntur.app.worker_knobs import address_towards
from kuntur.auth.expiry import claims_of
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.pilot.knobs import ISOLATED, render, verbatim

_PATIENCE = 10


def require_welcome(runtime: Runtime, collector: str, token: str) -> None:
    claims = claims_of(token)
    rights = str(claims.get("scope", "")).replace("condor:/", "").split()
    if rights and not {"ADVERTISE_STARTD", "DAEMON"} & set(rights):
        raise BadInputError(
            f"the token grants only {', '.join(rights)}; ask for one made with: "
            "condor_token_create -authz ADVERTISE_STARTD"
        )
    _require_reach(collector)
    with tempfile.TemporaryDirectory() as name:
        write_atomically(private_folder(Path(name, "tokens")) / "pool", token + "\n")
        settings = {
            "COLLECTOR_HOST": collector,
            "NETWORK_INTERFACE": address_towards(collector),
            "SEC_TOKEN_DIRECTORY": f"{verbatim(name)}/tokens",
            "SEC_TOKEN_POOL_SIGNING_KEY_FILE": f"{verbatim(name)}/none",
            "SEC_PASSWORD_DIRECTORY": f"{verbatim(name)}/none",
        }
        Path(name, "config").write_text(render(ISOLATED | settings))
        try:
            tools = Tools(runtime, Path(name, "config"), 3 * _PATIENCE)
            tools.run("condor_ping", "-type", "collector", "-verbose", "ADVERTISE_STARTD")
        except KunturError as error:
            raise KunturError(_explained(str(error), collector, claims)) from None


def _require_reach(collector: str) -> None:
    host, _, port = collector.partition("?")[0].partition(":")
    try:
        socket.create_connection((host, int(port or 9618)), _PATIENCE).close()
    except (socket.gaierror, UnicodeError):
        raise KunturError(f'cannot reach {collector}: the name "{host}" does not resolve here') from None
    except OSError as error:
        advice = "Is the pool up, with this address under [network], and its port open to this host?"
        raise KunturError(f"cannot reach {collector}: {error.strerror or 'no answer'}. {advice}") from None


def _explained(complaint: str, collector: str, claims: dict[str, object]) -> str:
    if "DENIED" in complaint:
        cause = f"{collector} knows the token, but its ALLOW_ADVERTISE_STARTD leaves out {claims.get('sub')}"
    elif re.search("AUTHENTICATE|SECMAN:2010", complaint):
        cause = (
            f"{collector} refused the token, which {claims.get('iss')} issued. It has been revoked, "
            "or is another pool's, or this host's clock is wrong"
        )
    else:
        cause = f"no collector answers at {collector}"
    return f"{cause}.\n  {complaint}"
