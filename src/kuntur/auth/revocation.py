"""Identities whose tokens, up to some moment, no longer count."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from kuntur.condor.expr_literals import literal
from kuntur.core.files import write_atomically


def revoked(file: Path) -> dict[str, int]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def revoke(file: Path, identity: str) -> int:
    """Returns once a new token would be later than the last one revoked."""
    moment = int(time.time())
    write_atomically(file, json.dumps(revoked(file) | {identity: moment}))
    time.sleep(max(moment + 1 - time.time(), 0))
    return moment


def revocation_expression(identities: Mapping[str, int]) -> str:
    """For SEC_TOKEN_REVOCATION_EXPR."""
    return " || ".join(f"(sub == {literal(name)} && iat <= {moment})" for name, moment in identities.items())
